"""The auditor for order flows. It also keeps every run's events, which a failover takes back and a delete does not."""

import json
from collections import defaultdict
from typing import NamedTuple

from tests.simulation.auditor import Auditor
from wavegraph.model.rows import ENDED


class End(NamedTuple):
    time: float
    status: str
    errors: dict[str, str]


class OrderAuditor(Auditor):
    def __init__(self, database, lease):
        super().__init__(database, lease)
        self.uids = {}
        """By the id of each run that was ever stored."""
        self.events = defaultdict(list)
        """By run id. Each has the time of its commit as `stored`."""
        self.waits = {}
        """The latest event of each wait on `ctx`."""
        self.has_returned_offer = False

    def ends(self, run_id):
        events = (event for event in self.events[run_id] if event["type"] == "graph_end")
        return [End(event["stored"], event["status"], event["errors"]) for event in events if event["status"] in ENDED]

    def all_events(self, kind):
        return [event for events in self.events.values() for event in events if event["type"] == kind]

    def state(self, run_id):
        """`None` if the run has been deleted."""
        return self._states.get(self.uids.get(run_id))

    def _shared(self):
        return *super()._shared(), *(event for events in self.events.values() for event in events)

    def _after_submit(self, reply, before, after, uid, id, **_):
        if after and not before:
            self.require(id not in self.uids, "a run was started twice")
            self.uids[id] = uid

    def _committed(self, events):
        for event in map(json.loads, events):
            self.events[event["run_id"]].append(event := event | {"stored": self._database.time})
            if "wait" in event:
                self.waits[event["wait"]] = event

    def _after_commit(self, reply, before, after, receives, **arguments):
        super()._after_commit(reply, before, after, **arguments)
        if any(change.get("is_taken") is False for change in receives):
            self.has_returned_offer = True
            self.happened["return an offered signal"] += 1
        self.happened["reach a run's bound"] += bool(after and after["held_back"])

    def _after_report(self, reply, before, after, token, fact, **arguments):
        super()._after_report(reply, before, after, token=token, fact=fact, **arguments)
        sending = json.loads(fact).get("sending", {})
        if sending.get("is_sent") and after and after["facts"] > before["facts"]:
            self._journals[self.starts[token].identity].update(sending["ask"]["ids"])

    def _check_later_fields(self, uid, fields, release):
        """No process plays the later release here."""
