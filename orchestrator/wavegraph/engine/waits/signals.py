"""A signal arrives: it goes to the oldest receive that wants it, or waits for one.

A signal that was sent to the run waits in the run's record. One that was sent to a key waits in an index that all runs
share, and is only *offered* to a receive. The order of the run's facts decides every race, such as with a timeout.
"""

from __future__ import annotations

from wavegraph.engine.core import requests
from wavegraph.engine.core.step import Step
from wavegraph.engine.waits import waiting
from wavegraph.engine.waits.receives import result_of
from wavegraph.model.commands import SettleOffer
from wavegraph.model.events import SignalEvent
from wavegraph.model.facts import SignalOffered
from wavegraph.model.formats import WAITS
from wavegraph.model.rows import ENDED
from wavegraph.model.signals import SentSignal
from wavegraph.values.signals import is_repeat, receivers_of


def arrive(step: Step, signal: SentSignal) -> None:
    """Take a signal that was sent to this run. If the run has ended since it was accepted, it is kept for a retry."""
    run, record = step.run, step.record
    step.require(WAITS)
    run.signalled += 1
    if is_repeat(record, signal):
        return
    if signal.identity:
        record.signal_ids[signal.identity] = run.signalled
    _announce(step, signal)
    if receiver := next(receivers_of(record, signal), None):
        waiting.resolve(step, receiver.id, result_of(step, signal))
    else:
        record.signals[str(run.signalled)] = signal
        run.signals.setdefault(signal.address, []).append(run.signalled)


def consider(step: Step, offer: SignalOffered) -> None:
    """Take the signal if the receive still wants it. Otherwise it goes back, for the next waiter."""
    is_taken = offer.signal.name in step.run.receives.get(offer.wait, ())
    step.commands.append(SettleOffer(offer.token, is_taken))
    if is_taken:
        _announce(step, offer.signal)
        waiting.resolve(step, offer.wait, result_of(step, offer.signal))


def _announce(step: Step, signal: SentSignal) -> None:
    if step.run.status not in ENDED:  # The end's event stays the last.
        requests.announce(step, "signal", signal.requester, signal=signal.name)
        about = {"name": signal.name, "signal_id": signal.id, "match": signal.match, "by": signal.by}
        step.emit(SignalEvent, step.record.root, **about)
