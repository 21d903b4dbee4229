"""Watches every script from outside, and checks the invariants after each."""

import json
from collections import defaultdict
from dataclasses import dataclass, field

from wavegraph.model.rows import ENDED


@dataclass
class Start:
    """One successful claim."""

    uid: str
    task_id: int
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
        uid = arguments.get("uid")
        before = self._states.get(uid)
        reply = run()
        if uid and name not in ("read", "load"):
            self._check(uid)
        elif name in ("sweep", "renew"):
            for each, state in list(self._states.items()):
                if state["holds"] or state["timers"]:
                    self._check(each)
        if follow := getattr(self, f"_after_{name}", None):
            follow(reply, before, self._states.get(uid), **arguments)
        return reply

    def effect(self, token, step):
        self.require(step not in self.starts[token].journal, "a journalled step ran again")

    def stopped(self, token):
        if token in self.starts:
            self.starts[token].stays.clear()

    def _after_commit(self, reply, before, after, read_revision, **_):
        if before and after and before["revision"] != after["revision"]:
            self.commits += 1
            self.require(before["revision"] == read_revision, "a stale commit was stored")

    def _after_record_error(self, reply, before, after, reason, **_):
        self.broken.append(f"a coordinator met an error: {reason}")

    def _after_claim(self, reply, before, after, uid, task_id, token, **_):
        if reply is None:
            return
        order = json.loads(reply[4])
        if token not in self.starts or after["facts"] > before["facts"]:
            earlier = self.starts.get(self._holders.get((uid, task_id)))
            self.require(not earlier or self._is_out(earlier), "a ticket was claimed under a live lease")
            self.starts[token] = Start(uid, task_id, order["identity"], {*self._journals[order["identity"]]}, 0)
            self._holders[uid, task_id] = token
            self._enter(token, "-", order.get("quota"))
        self.starts[token].heard = self._database.time

    def _after_acquire(self, reply, before, after, token, call, quota, **_):
        if reply and call not in self.starts[token].stays:
            self._enter(token, call, quota)

    def _after_release(self, reply, before, after, call, **_):
        for start in self.starts.values():
            start.stays.pop(call, None)

    def _after_report(self, reply, before, after, uid, task_id, token, number, is_outcome, fact, **_):
        start = self.starts[token]
        if is_outcome:
            start.stays.clear()
        if not after or after["facts"] == before["facts"]:
            return
        self.require(self._holders[uid, task_id] == token, "a replaced token was heard")
        self.require(number not in start.reports, "a report was stored twice")
        self.require((uid, task_id) not in self._finished, "a ticket was heard after its outcome")
        start.reports.add(number)
        start.heard = self._database.time
        if is_outcome:
            self._finished.add((uid, task_id))
        elif (fact := json.loads(fact))["type"] == "journalled":
            self._journals[start.identity].add(fact["name"])

    def _after_renew(self, reply, before, after, verdicts, **_):
        for token, verdict in verdicts.items():
            if verdict != "alive":
                self.starts[token].heard = 0
            elif token not in reply:
                self.starts[token].heard = self._database.time

    def _after_delete(self, reply, before, after, uid, **_):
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
