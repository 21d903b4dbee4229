"""Checks from a run's events that node timeouts and run deadlines take effect neither early nor late."""

import json
from datetime import datetime

from tests.simulation.graphs import TIMED_OUT, TIMEOUT
from wavegraph.model.commands import DEADLINE_TIMER
from wavegraph.model.rows import GRAPH

_RESOLUTION = 0.002


def hit_deadline(errors):
    return "deadline=" in errors.get(GRAPH, "")


class TimerAudit:
    def __init__(self, require):
        self.deadlines = {}
        """Each run's `deadline`, by its id. The user who submits the run notes it here."""
        self._require = require
        self._claims = {}
        """For each attempt, when it was claimed."""
        self._due = {}
        """When the deadline of each unfinished run falls."""
        self._swept = {}
        """When a sweep first ran after that. Nothing may happen in the run later."""
        self._starting = {}
        """By uid, the id of each run whose start is stored in part, and whose deadline no sweep can see yet."""

    def claimed(self, task, now):
        attempt = task["run_id"], task["node"], task.get("visit", 1), task.get("attempt", 1)
        self._claims.setdefault(attempt, []).append(now)

    def swept(self, now):
        for run_id, due in self._due.items():
            if now > due + _RESOLUTION and run_id not in self._starting.values():
                self._swept.setdefault(run_id, now)

    def note_part(self, uid, events, timers, *, is_last):
        """Comes before `committed`. A deadline counts from the part that sets its timer, or else from the last part."""
        if is_last or DEADLINE_TIMER in timers:
            self._starting.pop(uid, None)
            return
        for event in map(json.loads, events):
            if event["type"] == "graph_start" and event["run_id"] not in self._due:
                self._starting[uid] = event["run_id"]

    def committed(self, events):
        for event in map(json.loads, events):
            run_id, at = event["run_id"], datetime.fromisoformat(event["time"]).timestamp()
            self._require(at <= self._swept.get(run_id, at) + _RESOLUTION, "a run went on after its deadline")
            if event["type"] == "node_error" and event["error"] == f"TimeoutError: {TIMED_OUT}":
                self._check_timeout(event, at)
            elif event["type"] == "graph_start" and self.deadlines[run_id]:
                self._due.setdefault(run_id, at + self.deadlines[run_id])
            elif event["type"] == "graph_end" and event["status"] != "paused":
                due = self._due.pop(run_id, None)
                self._swept.pop(run_id, None)
                if hit_deadline(event["errors"]):
                    self._require(due and at >= due - _RESOLUTION, "a run was stopped before its deadline")

    def _check_timeout(self, event, at):
        claims = self._claims.get((event["run_id"], event["node"], event["visit"], event["attempt"]), [])
        self._require(any(at >= claim + TIMEOUT - _RESOLUTION for claim in claims), "a node timed out early")
