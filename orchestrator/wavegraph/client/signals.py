"""Sending a signal: to one run, which is an `Operation`, or to whichever run waits for a key."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta

from wavegraph.client import releases
from wavegraph.client.cluster import ClusterStore
from wavegraph.exceptions import DamagedRecord, InvalidInput, RunConflict, UnknownRun
from wavegraph.model.asks import Receive
from wavegraph.model.facts import Signalled
from wavegraph.model.formats import WAITS
from wavegraph.model.rows import ENDED
from wavegraph.model.signals import LONGEST_KEEP, MOST_UNRECEIVED
from wavegraph.operations import Operation, Receipt
from wavegraph.store.runs import Request
from wavegraph.values.signals import CheckedSignal, has_ended, is_repeat, receivers_of, too_many
from wavegraph.values.submission import is_number


@dataclass
class SignalRun(Operation):
    name: str
    value: object
    id: str | None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._signal = CheckedSignal.of(self.name, self.value, self.id, self.requester)

    def apply(self, cluster: ClusterStore, uid: str) -> Receipt:
        # An unread fact, such as an earlier signal, may close the receive. Which one gets this signal is unknown then.
        is_up_to_date = cluster.runs.inbox(uid).since is None
        stored, signal = cluster.runs.glance(uid), self._signal
        run = stored.record.run
        if is_repeat(stored.record, signal.sent):
            return Receipt(accepted=False)
        if stored.status in ENDED:
            raise has_ended(run, stored.status)
        if WAITS not in run.features:  # A signal takes the run away from the processes that know no signals.
            workers = releases.serving(run.graph, run.version)
            releases.require(cluster, WAITS, f"run {run.id!r} cannot take a signal", workers)
        if is_up_to_date and (receiver := next(receivers_of(stored.record, signal.sent), None)):
            signal.check_against(receiver)
        most = run.signalled - run.unreceived_signals + MOST_UNRECEIVED
        if not cluster.runs.request(uid, Request(Signalled(signal=signal.sent), signal.values, most_signals=most)):
            status = cluster.runs.summary(uid).status
            raise has_ended(run, status) if status in ENDED else too_many(run)
        return Receipt()


def send_to_key(cluster: ClusterStore, signal: CheckedSignal, keep: float | timedelta) -> None:
    seconds = keep.total_seconds() if isinstance(keep, timedelta) else keep
    if not is_number(seconds, 1, LONGEST_KEEP):
        raise InvalidInput(f"keep must be from 1 second to a year, not {keep!r}")
    sent = signal.sent
    if sent.match is None:
        raise InvalidInput("client.signal needs the key as match=. To signal one run, use run.signal.")
    if (receiver := cluster.signals.next_receiver(sent)) and (ask := _open_receive(cluster, *receiver)):
        signal.check_against(ask)
    if not cluster.signals.send(sent, signal.values, seconds):
        raise RunConflict(
            f"{MOST_UNRECEIVED:,} signals {sent.name!r} for the key {sent.match!r} are kept already, which is the "
            "limit. No run is receiving them."
        )


def _open_receive(cluster: ClusterStore, uid: str, wait_id: str) -> Receive | None:
    with suppress(UnknownRun, DamagedRecord):  # Another run's trouble is no reason to refuse the signal.
        stored = cluster.runs.glance(uid)
        wait = stored.record.waits.peek(wait_id)
        if stored.status not in ENDED and wait and wait.closed is None and isinstance(wait.ask, Receive):
            return wait.ask
    return None
