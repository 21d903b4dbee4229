"""Watches every script from outside, and checks the invariants after each."""

import json
from collections import defaultdict
from dataclasses import dataclass, field

from wavegraph.model.rows import ENDED


@dataclass
class Start:
    """One successful claim."""

    uid: str
    ticket: int
    identity: str
    journal: set[str]
    """The steps that Redis had acknowledged by then."""
    heard: float
    reports: set[int] = field(default_factory=set)
    stays: dict[str, str] = field(default_factory=dict)
    """Call to the quota that it is inside."""


class Auditor:
    def __init__(self, database, lease):
        self.broken = []
        """Noted and not raised, since the product would catch the exception."""
        self.starts = {}
        self.commits = 0
        self._database, self._lease = database, lease
        self._holders = {}
        self._finished = set()
        self._journals = defaultdict(set)
        self._windows = defaultdict(list)
        self._states = {}

    def require(self, condition, invariant):
        if not condition:
            self.broken.append(invariant)

    def watch(self, name, arguments, run):
        """Returns the script's reply."""
        uid = arguments[0]
        before = self._states.get(uid)
        reply = run()
        if name in ("submit", "request", "migrate", "commit", "claim", "report", "charge", "blame", "delete"):
            self._check(uid)
        elif name in ("sweep", "renew"):
            for each, state in list(self._states.items()):
                if state["holds"] or state["timers"]:
                    self._check(each)
        if follow := getattr(self, f"_after_{name}", None):
            follow(reply, before, self._states.get(uid), *arguments)
        return reply

    def effect(self, token, step):
        self.require(step not in self.starts[token].journal, "a journalled step ran again")

    def stopped(self, token):
        if token in self.starts:
            self.starts[token].stays.clear()

    def _after_commit(self, reply, before, after, uid, read, *_):
        if before and after and before["revision"] != after["revision"]:
            self.commits += 1
            self.require(before["revision"] == read, "a stale commit was stored")

    def _after_blame(self, reply, before, after, uid, operation, fault, *_):
        self.broken.append(f"a coordinator met an error: {fault}")

    def _after_claim(self, reply, before, after, uid, ticket, token, *_):
        if reply is None:
            return
        order = json.loads(reply[3])
        if token not in self.starts or after["facts"] > before["facts"]:
            earlier = self.starts.get(self._holders.get((uid, ticket)))
            self.require(not earlier or self._is_out(earlier), "a ticket was claimed under a live lease")
            self.starts[token] = Start(uid, ticket, order["identity"], {*self._journals[order["identity"]]}, 0)
            self._holders[uid, ticket] = token
            self._enter(token, "-", order.get("quota"))
        self.starts[token].heard = self._database.time

    def _after_charge(self, reply, before, after, uid, ticket, token, lease, call, quota):
        start = self.starts[token]
        if not quota:
            start.stays.pop(call, None)
        elif reply and call not in start.stays:
            self._enter(token, call, json.loads(quota))

    def _after_report(self, reply, before, after, uid, ticket, token, worker, lease, number, is_outcome, _, fact, *__):
        start = self.starts[token]
        if is_outcome:
            start.stays.clear()
        if not after or after["facts"] == before["facts"]:
            return
        self.require(self._holders[uid, ticket] == token, "a replaced token was heard")
        self.require(number not in start.reports, "a report was stored twice")
        self.require((uid, ticket) not in self._finished, "a ticket was heard after its outcome")
        start.reports.add(number)
        start.heard = self._database.time
        if is_outcome:
            self._finished.add((uid, ticket))
        elif (fact := json.loads(fact))["type"] == "journalled":
            self._journals[start.identity].add(fact["name"])

    def _after_renew(self, reply, before, after, worker, lease, verdicts):
        for token, verdict in verdicts.items():
            if verdict != "alive":
                self.starts[token].heard = 0
            elif token not in reply:
                self.starts[token].heard = self._database.time

    def _after_delete(self, reply, before, after, uid, *_):
        for start in self.starts.values():
            if start.uid == uid and not after:
                start.stays.clear()

    def _is_out(self, start):
        return start.heard + self._lease <= self._database.time + 1e-5

    def _enter(self, token, call, quota):
        if not quota:
            return
        key, now = quota["key"], self._database.time
        inside = sum([*start.stays.values()].count(key) for start in self.starts.values() if not self._is_out(start))
        self.require(inside < (quota.get("concurrent") or 1e9), "a limit on concurrency was exceeded")
        recent = [time for time in self._windows[key] if time > now - quota.get("period", 0) + 1e-5]
        self.require(len(recent) < (quota.get("starts") or 1e9), "a rate was exceeded")
        self._windows[key] = [*recent, now]
        self.starts[token].stays[call] = key

    def _check(self, uid):
        state = self._read(uid)
        before = self._states.pop(uid, None)
        if state is None:
            return
        self._states[uid] = state
        require, holds = self.require, state["holds"]
        require(not state["fault"], f"a run was given up: {state['fault']}")
        require(state["due"] or not state["inbox"], "a run with unread facts is not due")
        require(not state["unwatched"], "nothing watches a ticket")
        require(state["seq"] == state["events"], "the events have a gap")
        require(not before or state["events"] >= before["events"], "an event vanished")
        if state["status"] == "running":
            require(state["inbox"] or holds or state["timers"], "a running run waits for nothing")
        elif not state["inbox"]:
            require(set(holds) <= {"stopping"}, "a run at rest has a ticket out")
            require(bool(state["questions"]) == (state["status"] == "paused"), "questions do not fit the status")
        if state["status"] in ENDED:
            require(not state["timers"] and not state["private"], "an ended run has kept a timer or a private value")

    def _read(self, uid):
        text = self._database.redis.eval(_STATE, 0, self._database.key(""), uid)
        return text and json.loads(text)


_STATE = """
local prefix, uid = ARGV[1], ARGV[2]
local run = prefix .. 'run:' .. uid
local status, revision, consumed, fault = unpack(redis.call('HMGET', run, 'status', 'revision', 'consumed', 'fault'))
if not status then return false end
local inbox, last = redis.call('LLEN', run .. ':inbox'), redis.call('LINDEX', run .. ':events', -1)
local holds, unwatched, stored = {}, false, redis.call('HGETALL', run .. ':holds')
for i = 1, #stored, 2 do
  local hold, member = cjson.decode(stored[i + 1]), uid .. ' ' .. stored[i]
  local watched
  if hold.state == 'sent' then
    watched = redis.call('ZSCORE', prefix .. 'sent:' .. hold.line, member)
      and redis.call('SISMEMBER', prefix .. 'lines', hold.line) == 1
  elseif hold.state == 'parked' then
    watched = redis.call('ZSCORE', prefix .. 'limit:parked:' .. hold.quota.key, member .. ' -')
  elseif hold.state == 'lapsed' then
    watched = inbox > 0
  else
    watched = redis.call('ZSCORE', prefix .. 'leases', member)
  end
  holds[#holds + 1], unwatched = hold.state, unwatched or not watched
end
return cjson.encode({
  status = status, revision = revision, fault = fault, inbox = inbox, facts = consumed + inbox, holds = holds,
  unwatched = unwatched, due = redis.call('ZSCORE', prefix .. 'due', uid),
  events = redis.call('LLEN', run .. ':events'), seq = last and cjson.decode(last).seq or 0,
  timers = redis.call('SCARD', run .. ':timers'), questions = redis.call('SCARD', run .. ':questions'),
  private = redis.call('EXISTS', run .. ':private') == 1})
"""
