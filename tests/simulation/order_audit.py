"""What must hold once every order flow has ended. It sets the shop's books against the runs' events."""

import math
import re
from collections import Counter, defaultdict
from itertools import pairwise
from typing import NamedTuple

from wavegraph.model.rows import UNDOING

_PLANNED = re.compile("it fails|TimeoutError|WorkerLost|TaskFailed|ChildFailed|max_visits|max_steps|stalled")


class SentSignal(NamedTuple):
    id: str
    name: str
    run_id: str | None
    """`None` if it was sent to the key."""


class OrderAudit:
    def __init__(self, world):
        self._world, self._shop, self._auditor = world, world.shop, world.fleet.auditor
        self._require, self._happened = self._auditor.require, self._auditor.happened

    def check(self):
        for key, charge in self._shop.charges.items():
            self._check_charge(key, charge)
        for run_id in self._auditor.uids:
            self._check_on_end(run_id)
        for event in self._auditor.all_events("node_error"):
            self._require(_PLANNED.search(event["error"]), f"a node met an error: {event['error']}")
        self._check_signals()
        self._check_children()
        self._check_tasks()

    def _check_charge(self, key, charge):
        """The first end of its run decides, but for those whose undoing failed or was skipped."""
        refunds, refund = self._shop.refunds, self._shop.refunds.get(key)
        self._require(not refund or len(refund.keys) == 1, f"the charge {key} was refunded twice")
        for earlier in charge.follows:
            if earlier in refunds:
                self._require(refund and refund.time <= refunds[earlier].time, f"{earlier} was undone out of order")
                self._happened["undo in order"] += 1
        for began, end in self._turns(charge.run_id):
            if end.time < charge.claimed:
                continue
            if end.status == "done":
                self._require(not refund, f"the charge {key} of a run that is done was refunded")
                self._happened["keep a charge"] += 1
                return
            is_skipped = any(called <= end.time and began < back for called, back in self._world.skips[charge.run_id])
            if not is_skipped and UNDOING not in end.errors:
                self._require(refund and refund.time <= end.time, f"the charge {key} was not refunded")
                self._happened["refund a charge"] += 1
                return
            self._happened["skip an undoing" if is_skipped else "fail an undoing"] += 1

    def _turns(self, run_id):
        """Each end of the run, with the time of the one before."""
        ends = self._auditor.ends(run_id)
        return zip([0, *(end.time for end in ends)], ends, strict=False)

    def _check_on_end(self, run_id):
        events = self._auditor.events[run_id]
        if not events or not self._world.has_on_end(events[0]["graph"]):
            return
        # A start may die, or be frozen past its timeout, before its first line.
        failures = [each["stored"] for each in events if each["type"] == "node_error" and each["node"] == "_on_end"]
        keys = []
        for began, end in self._turns(run_id):
            notices = [each for each in self._shop.notices[run_id] if began < each.claimed <= end.time]
            calls = {(each.key, each.status) for each in notices}
            if calls or not any(began < time <= end.time for time in failures):
                self._require([status for _, status in calls] == [end.status], f"on_end of {run_id} had {calls}")
                keys += [key for key, _ in calls]
            refunds = [each.time for key, each in self._shop.refunds.items() if self._is_of(key, run_id)]
            is_early = any(each.claimed < time <= end.time for each in notices for time in refunds)
            self._require(not is_early or UNDOING in end.errors, "on_end ran before an undo")
        self._require(len({*keys}) == len(keys), "on_end had the same key for two ends")

    def _is_of(self, key, run_id):
        return key in self._shop.charges and self._shop.charges[key].run_id == run_id

    def _check_signals(self):
        taken, places = self._find_signals()
        seen = Counter(filter(None, self._shop.received.values()))
        self._require(max(seen.values(), default=1) == 1, "a signal was received twice")
        self._require({*places, *seen} <= {each.id for each in self._world.signals}, "a refused signal was stored")
        queues = defaultdict(list)
        for signal in self._world.signals:
            if signal.run_id and not self._auditor.state(signal.run_id):
                continue
            self._require(places[signal.id], f"the signal {signal.id} was lost")
            self._require(places[signal.id] < 2, f"the signal {signal.id} was received twice")
            if signal.id in taken:
                queues[signal.run_id, signal.name].append(taken[signal.id])
        is_disturbed = self._auditor.has_returned_offer or self._world.deleted
        for (run_id, _), times in queues.items():
            if run_id or not is_disturbed:
                self._require(all(one <= other for one, other in pairwise(times)), "signals were taken out of order")

    def _find_signals(self):
        """When each signal was taken, which is never for one that is kept, and in how many places each is."""
        auditor, cluster = self._auditor, self._world.client._cluster
        records = {id: cluster.runs.glance(uid).record for id, uid in auditor.uids.items() if auditor.state(id)}
        found = [(signal_id, math.inf) for signal_id in self._world.kept_for_key()]
        for record in records.values():
            numbers = [str(number) for numbers in record.run.signals.values() for number in numbers]
            found += [(record.signals[number].id, math.inf) for number in numbers]
        for wait_id, event in auditor.waits.items():
            if event["kind"] == "receive" and event.get("outcome") == "result" and event["run_id"] in records:
                wait = records[event["run_id"]].waits[wait_id]
                found.append((signal_id := records[event["run_id"]].value(wait.result)["id"], wait.closed))
                is_seen = signal_id in self._shop.received.values()
                self._require(
                    is_seen or self._was_disturbed(event["run_id"]), f"the signal {signal_id} reached no node"
                )
        aside = [each["signal_id"] for each in auditor.all_events("signal_set_aside") if each["run_id"] in records]
        gone = [each["signal_id"] for each in auditor.all_events("signal") if each["run_id"] not in records]
        self._happened["set a signal aside"] += len(aside)
        return dict(found), Counter([*(signal_id for signal_id, _ in found), *aside, *gone])

    def _was_disturbed(self, run_id):
        """Whether a visit may have been stopped between taking a signal and starting again."""
        has_failure = any(event["type"] == "node_error" for event in self._auditor.events[run_id])
        return has_failure or run_id in self._world.refreshed or self._auditor.ends(run_id)[0].status != "done"

    def _check_children(self):
        """A child that is not cancelled with its parent shows as stuck, since nobody serves it any more."""
        auditor, world = self._auditor, self._world
        withdrawn = {
            each["child"]
            for each in auditor.all_events("node_wait_end")
            if (each["kind"], each["outcome"]) == ("call", "withdrawn")
        }
        for event in auditor.waits.values():
            if not (child := event["child"]):
                continue
            self._require(event.get("outcome") != "result" or child in auditor.uids, "a child was never started")
            if any(end.status == "cancelled" for end in auditor.ends(child)) and child not in world.cancelled:
                is_orphan = event["kind"] == "call" and event["run_id"] in world.deleted
                self._require(child in withdrawn or is_orphan, f"the child {child} was cancelled for no reason")
                self._happened["cancel a child with its parent"] += 1

    def _check_tasks(self):
        ends = [each for each in self._auditor.all_events("node_wait_end") if each["kind"] == "task"]
        outcomes = {re.search(r"\[(.*)\]", each["call"])[1]: each for each in ends}
        succeeded = Counter()
        for task_id, task in self._shop.tasks.items():
            event, is_revoked = outcomes.get(task_id, {}), task_id in self._shop.revoked
            if event.get("outcome") == "result":
                succeeded[task.call] += 1
                self._require(not is_revoked, "a task was revoked although its result was taken")
            elif not (event.get("outcome") == "error" and task.state == "FAILURE" and task.ends <= event["stored"]):
                self._require(is_revoked or self._world.cannot_revoke(task.run_id), f"{task_id} was not revoked")
                self._happened["revoke a task"] += is_revoked
        self._require(max(succeeded.values(), default=1) == 1, "a task that had succeeded was sent anew")
