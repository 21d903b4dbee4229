"""Watches every script from outside, and checks the invariants after each."""

import json
from collections import Counter, defaultdict
from copy import deepcopy
from dataclasses import dataclass, field

from tests.simulation.releases import FEATURES, Release, has_later_field, lasting_rows
from tests.simulation.timers import TimerAudit
from wavegraph.model.rows import ENDED

ON_PURPOSE = "the simulation has broken it"
"""The reason for a quarantine that is one of the faults."""

_DURABLE = ("submit", "request", "claim", "report", "commit")
"""The writes that no failover may undo once they are acknowledged."""


@dataclass
class Start:
    """One successful claim."""

    uid: str
    task_id: int
    identity: str
    journal: set[str]
    """The steps, and the ids of sent Celery tasks, that Redis had acknowledged by then."""
    claimed: float
    renewed: float = 0
    reports: set[int] = field(default_factory=set)
    permits: dict[str, str] = field(default_factory=dict)
    """The quota key of each permit that it has acquired, by call."""


def _supports(release, state):
    return {*(state["features"] or "").split()} <= {*FEATURES[release]}


class Auditor:
    def __init__(self, database, lease):
        self.broken = []
        """Noted and not raised, since the product would catch the exception."""
        self.starts = {}
        self.commits = 0
        self.happened = Counter()
        self.timers = TimerAudit(self.require)
        self._rows_with_later_field = set()
        self._state_script = database.redis.script_load(_STATE)
        self._database, self._lease = database, lease
        self._tokens = {}
        self._finished = set()
        self._journals = defaultdict(set)
        self._nested = defaultdict(set)
        """By run, the identities of the visits inside its subgraphs and maps."""
        self._windows = defaultdict(list)
        self._states = {}
        self._paused = set()
        self._acknowledged = {}
        """Each run's numbers of facts and events when a durable write was last acknowledged since the snapshot."""

    def require(self, condition, invariant):
        if not condition:
            self.broken.append(invariant)

    def watch(self, name, arguments, run, release):
        """Run a script for a process of that release, and return its reply."""
        uid = arguments.get("uid")
        before = self._states.get(uid)
        reply = run()
        if uid and name not in ("read", "load"):
            self._check(uid)
        elif name in ("sweep", "renew"):
            for each, state in list(self._states.items()):
                if state["task_states"] or state["timers"]:
                    self._check(each)
        elif name in ("send_signal", "match_signals"):
            for each in list(self._states):
                self._check(each)
        if follow := getattr(self, f"_after_{name}", None):
            follow(reply, before, self._states.get(uid), **arguments | {"release": release})
        return reply

    def acknowledged(self, name, uid):
        """The caller of that script has got its reply."""
        if name in _DURABLE and (state := self._states.get(uid)):
            self._acknowledged[uid] = name, state["facts"], state["events"]

    def snapshot(self):
        """A copy of all that it knows of Redis."""
        self._acknowledged.clear()
        return deepcopy(vars(self), {id(each): each for each in self._shared()})

    def _shared(self):
        """What a snapshot does not copy, because it outlives a failover or never changes."""
        return self, self._database, self.broken, self.happened, self._acknowledged, self.timers.deadlines

    def roll_back(self, snapshot):
        """Redis has gone back to the moment of the snapshot."""
        vars(self).update(snapshot, commits=self.commits)
        for uid, (name, facts, events) in self._acknowledged.items():
            state = self._read(uid)
            is_kept = state and state["facts"] >= facts and state["events"] >= events
            self.require(is_kept, f"a failover lost an acknowledged {name}")

    def effect(self, token, step):
        self.require(step not in self.starts[token].journal, "a journalled step ran again")

    def stopped(self, token):
        if token in self.starts:
            self.starts[token].permits.clear()

    def _after_commit(self, reply, before, after, uid, read_revision, fields, events, opened_questions, release, **kw):
        if before and after and before["revision"] != after["revision"]:
            self.timers.note_part(uid, events, kw["timers"], is_last=kw["facts_used"] > 0)
            self.commits += 1
            self.require(before["revision"] == read_revision, "a stale commit was stored")
            self._committed(events)
            self._note_collision(uid, events)
            self._check_release(after, release, "advanced")
            # A question that is asked again gets a new row under its old name.
            self._rows_with_later_field -= {(uid, f"question/{question}") for question in opened_questions}
            self._check_later_fields(uid, fields, release)
            if release is not Release.PREVIOUS:
                works = (json.loads(text) for name, text in fields.items() if name.startswith("work/"))
                is_upgraded = all("type" in work["failure"] for work in works if "failure" in work)
                self.require(is_upgraded, "a failure of format 1 was written back without its type")

    def _committed(self, events):
        self.timers.committed(events)

    def _note_collision(self, uid, events):
        """A retry runs a subgraph or map that has collided from its start, without the journals of the nodes inside."""
        for event in map(json.loads, events):
            if event["type"] == "graph_end" and " wrote " in event["errors"].get("_graph", ""):
                for identity in self._nested.pop(uid, ()):
                    self._journals.pop(identity, None)

    def _after_read(self, reply, before, after, release, **_):
        if reply and after and not _supports(release, after):
            self.happened["leave a run to a newer coordinator"] += 1

    def _after_sweep(self, reply, before, after, **_):
        self.timers.swept(self._database.time)

    def _check_release(self, state, release, verb):
        self.require(_supports(release, state), f"a process {verb} a run without its feature")

    def _check_later_fields(self, uid, fields, release):
        """Only the previous release may erase a field that it does not know."""
        for name, text in lasting_rows(fields).items():
            had_it = (uid, name) in self._rows_with_later_field
            if has_later_field(text):
                self._rows_with_later_field.add((uid, name))
                self.happened["keep an unknown field"] += had_it and release is Release.CURRENT
            elif had_it:
                self.require(release is Release.PREVIOUS, f"the row {name} lost an unknown field")
                self._rows_with_later_field.remove((uid, name))
                self.happened["erase an unknown field"] += 1

    def _after_record_error(self, reply, before, after, reason, **_):
        self.require(reason == ON_PURPOSE, f"a coordinator met an error: {reason}")

    def _after_claim(self, reply, before, after, uid, task_id, token, release, **_):
        if reply is None:
            return
        if len(reply) == 2:
            self.happened["leave a task to a newer worker"] += 1
            return
        self._check_release(after, release, "claimed")
        task = json.loads(reply[4])
        if token not in self.starts or after["facts"] > before["facts"]:
            self.require(task.get("celery_call") or after["graph"] not in self._paused, "a paused graph started a node")
            earlier = self.starts.get(self._tokens.get((uid, task_id)))
            self.require(not earlier or self._has_expired(earlier), "a task was claimed under a live lease")
            journal = {*self._journals[task["identity"]]}
            self.starts[token] = Start(uid, task_id, task["identity"], journal, self._database.time)
            self._tokens[uid, task_id] = token
            if "path" in task or "item" in task:
                self._nested[uid].add(task["identity"])
            self.timers.claimed(task, self._database.time)
            if not self._is_hit(uid, task):
                self._acquire(token, "-", task.get("quota"))
        self.starts[token].renewed = self._database.time

    def _is_hit(self, uid, task):
        if "cache" not in task:
            return False
        redis, key = self._database.redis, self._database.key
        is_hit = redis.hexists(key("run", uid, "hits"), task["ticket"])
        self.happened["hit the cache" if is_hit else "miss the cache"] += 1
        computing = redis.scard(key("limit", "inside", "cache", task["cache"]["entry"]))
        self.require(computing == (0 if is_hit else 1), "two tasks compute one entry")
        return is_hit

    def _after_pause(self, reply, before, after, graph, **_):
        self._paused.add(graph)

    def _after_resume(self, reply, before, after, graph, **_):
        self._paused.discard(graph)
        self.happened["resume a backlog"] += self._database.redis.exists(self._database.key("backlog", graph))

    def _after_acquire(self, reply, before, after, token, call, quota, **_):
        if reply == "acquired" and call not in self.starts[token].permits:
            self._acquire(token, call, quota)

    def _after_release(self, reply, before, after, call, **_):
        for start in self.starts.values():
            start.permits.pop(call, None)

    def _after_report(self, reply, before, after, uid, task_id, token, number, is_outcome, fact, **_):
        start = self.starts[token]
        if is_outcome:
            start.permits.clear()
        if not after or after["facts"] == before["facts"]:
            return
        self.require(self._tokens[uid, task_id] == token, "a report under a replaced token was stored")
        self.require(number not in start.reports, "a report was stored twice")
        self.require((uid, task_id) not in self._finished, "a task reported after its outcome")
        start.reports.add(number)
        start.renewed = self._database.time
        if is_outcome:
            self._finished.add((uid, task_id))
        elif (fact := json.loads(fact))["type"] == "journalled":
            self._journals[start.identity].add(fact["name"])

    def _after_renew(self, reply, before, after, verdicts, **_):
        for token, verdict in verdicts.items():
            if token not in self.starts:  # A failover has undone its claim.
                continue
            if verdict != "alive":
                self.starts[token].renewed = 0
            elif token not in reply:
                self.starts[token].renewed = self._database.time

    def _after_delete(self, reply, before, after, uid, **_):
        for start in self.starts.values():
            if start.uid == uid and not after:
                start.permits.clear()

    def _has_expired(self, start):
        return start.renewed + self._lease <= self._database.time + 1e-5

    def _acquire(self, token, call, quota):
        if not quota:
            return
        key, now = quota["key"], self._database.time
        acquired = sum(
            [*start.permits.values()].count(key) for start in self.starts.values() if not self._has_expired(start)
        )
        self.require(acquired < (quota.get("concurrent") or 1e9), "a limit on concurrency was exceeded")
        recent = [time for time in self._windows[key] if time > now - quota.get("period", 0) + 1e-5]
        self.require(len(recent) < (quota.get("starts") or 1e9), "a rate was exceeded")
        self._windows[key] = [*recent, now]
        self.starts[token].permits[call] = key

    def _check(self, uid):
        state = self._read(uid)
        before = self._states.pop(uid, None)
        if state is None:
            return
        self._states[uid] = state
        require, task_states = self.require, state["task_states"]
        if state["fault"]:
            require(state["fault"] == ON_PURPOSE, f"a run was quarantined: {state['fault']}")
            return
        self.happened["store a value in segments"] += "segments" in (state["features"] or "")
        require(state["format"] == ("2" if state["features"] else "1"), "a run has the wrong format")
        require(state["due"] or not state["inbox"], "a run with unread facts is not due")
        require(not state["unwatched"], "nothing watches a task")
        require(state["seq"] == state["events"], "the events have a gap")
        require(not before or state["events"] >= before["events"], "an event vanished")
        if state["status"] == "running":
            is_waiting = state["inbox"] or task_states or state["timers"] or state["unattended_waits"]
            is_waiting = is_waiting or state["needs_turn"]
            require(is_waiting, "a running run waits for nothing")
        elif not state["inbox"]:
            unfinished = sum(each != "stopping" for each in task_states)
            require(unfinished <= state["revoking"], "a run at rest has an unfinished task")
            needs_someone = bool(state["questions"] or state["receives"])
            require(needs_someone == (state["status"] == "paused"), "questions do not fit the status")
        if state["status"] in ENDED:
            is_clean = state["timers"] <= state["revoking"] and not state["private"]
            require(is_clean, "an ended run has kept a timer or a private value")

    def _read(self, uid):
        text = self._database.redis.evalsha(self._state_script, 0, self._database.key(""), uid)
        return text and json.loads(text)


_STATE = """
local prefix, uid = ARGV[1], ARGV[2]
local run = prefix .. 'run:' .. uid
local status, revision, consumed, fault, format, features, version, row =
  unpack(redis.call('HMGET', run, 'status', 'revision', 'consumed', 'fault', 'format', 'features', 'version', 'run/'))
if not status then return false end
row = cjson.decode(row)
local inbox, last = redis.call('LLEN', run .. ':inbox'), redis.call('LINDEX', run .. ':events', -1)
local task_states, unwatched, stored = {}, false, redis.call('HGETALL', run .. ':holds')
for i = 1, #stored, 2 do
  local task, member = cjson.decode(stored[i + 1]), uid .. ' ' .. stored[i]
  local watched
  if task.state == 'sent' then
    watched = redis.call('ZSCORE', prefix .. 'sent:' .. task.line, member)
      and redis.call('SISMEMBER', prefix .. 'lines', task.line) == 1
  elseif task.backlog then
    watched = task.state == 'parked' and redis.call('ZSCORE', prefix .. 'backlog:' .. task.backlog, member)
      and redis.call('HEXISTS', prefix .. 'paused', task.backlog)
        + redis.call('SISMEMBER', prefix .. 'resuming', task.backlog) == 1
  elseif task.state == 'parked' then
    local quota = task.awaits_entry and 'cache:' .. task.cache.entry or task.quota.key
    watched = redis.call('ZSCORE', prefix .. 'limit:parked:' .. quota, member .. ' -')
  elseif task.state == 'lapsed' then
    watched = inbox > 0
  else
    watched = redis.call('ZSCORE', prefix .. 'leases', member)
  end
  task_states[#task_states + 1], unwatched = task.state, unwatched or not watched
end
return cjson.encode({
  status = status, revision = revision, fault = fault, inbox = inbox, facts = consumed + inbox,
  task_states = task_states, format = format, features = features, unwatched = unwatched,
  graph = row.graph, version = version, unattended_waits = row.unattended_waits or 0, revoking = #(row.revoking or {}),
  needs_turn = (row.pending or {}).needs_turn or false,
  receives = next(row.receives or {}) ~= nil, held_back = #(row.held_back or {}),
  due = redis.call('ZSCORE', prefix .. 'due', uid),
  events = redis.call('LLEN', run .. ':events'), seq = last and cjson.decode(last).seq or 0,
  timers = redis.call('SCARD', run .. ':timers'), questions = redis.call('SCARD', run .. ':questions'),
  private = redis.call('EXISTS', run .. ':private') == 1})
"""
