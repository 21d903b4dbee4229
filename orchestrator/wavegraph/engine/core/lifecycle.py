"""The run as a whole: it starts, pauses, goes on and ends. Each start event has exactly one end event."""

from __future__ import annotations

from wavegraph.engine.core import carry, outcome, requests, spans, starting, waves
from wavegraph.engine.core.step import Step
from wavegraph.engine.ending import sequence
from wavegraph.engine.nested import maps, tree
from wavegraph.engine.recovery import migration, resume
from wavegraph.engine.waits import watches
from wavegraph.model.commands import DEADLINE_TIMER, Start, Wake
from wavegraph.model.events import WAVE_COUNT, GraphEndEvent, GraphStartEvent
from wavegraph.model.facts import Retried, Submitted
from wavegraph.model.formats import SEGMENTS
from wavegraph.model.rows import ENDED, GRAPH, Status
from wavegraph.model.state import public

_FEW_WAVES = 100


def submit(step: Step, fact: Submitted) -> None:
    step.run.created = step.at
    if step.run.pending:
        waves.new_scope(step, step.run.uid, fact.state)
        requests.announce_fork(step, fact.fork)
        starting.wait(step, step.run.pending)
        return
    waves.open_scope(step, step.run.uid, fact.state)
    announce_start(step)
    requests.announce_fork(step, fact.fork)
    set_deadline(step, step.run.deadline)


def retry(step: Step, fact: Retried) -> None:
    """Move the run to the fact's version, and start its failed and halted work again."""
    run, root = step.run, step.record.root
    run.private += [name for name in fact.private if name not in run.private]
    if run.status == "done" and not fact.nodes:
        return
    requests.announce(step, "retry", fact.requester)
    if run.version != fact.version:
        step.change_version(fact.version)
        resume.fit_to_graph(step, root)
        # A run that was quarantined has tasks on its old version, unless this very step has sent them.
        if run.busy and not any(isinstance(command, Start) for command in step.commands):
            migration.move_work(step)
    watches.restart(step)
    if not fact.turns:
        return
    has_ended = run.status in ENDED
    if has_ended:
        revive(step, is_quiet=run.pending is not None)
    requests.announce_fork(step, fact.fork)
    if not sequence.retry(step, fact, has_ended=has_ended):
        return
    if run.pending:
        starting.wait(step, run.pending)
        return
    if has_ended:
        set_deadline(step, run.deadline)
    if fact.fresh:
        resume.abandon(step, tree.current_work(step.record, root))
        resume.reset_identities(step, tree.kept_work(step.record, root), fact.fresh)
    resume.grant_turns(step, root, [name for name in fact.nodes if name in root.handled])


def abort(step: Step, status: Status, error: str | None = None, *, undo: bool = True) -> None:
    """End the graph now, because the run was cancelled or has passed its deadline. Its handlers run next.

    If the graph has ended already, its status stands and its handlers go on. Only `undo=False` changes anything then.
    """
    root = step.record.root
    if not undo:
        sequence.skip_undoing(step)
    if root.status in ENDED:
        return
    starting.stop_waiting(step)
    resume.halt(step, tree.current_work(step.record, root))
    root.status = status
    if error:
        root.errors[GRAPH] = error


def update_status(step: Step) -> None:
    """Set the run's status from the state of its work. It is called after each fact."""
    run, root = step.run, step.record.root
    status = sequence.status(step) or ("running" if run.can_move else "paused")
    if status == run.status:
        return
    if status == "running":
        revive(step)
        return
    maps.announce_progress(step)
    run.status, run.ended = status, step.at
    spans.status_changed(step)
    if status != "paused":
        set_deadline(step, None)
    if status == "done" and run.series is not None:
        run.carried = carry.handed_on(step.topology, step.record)
    note_waiting(step)
    state, listed = public(step.record.refs(root.state)), []
    # A long run's event holds only the number of its waves. Otherwise each pause would store all of them again.
    if root.waves > _FEW_WAVES and step.use(SEGMENTS):
        state[WAVE_COUNT] = str(root.waves)
    else:
        listed = [wave.nodes for wave in step.record.waves_of(root)]
    step.emit(
        GraphEndEvent,
        root,
        run.created,
        status=status,
        state=state,
        waves=listed,
        errors=root.errors,
        stalls=root.stalls,
        usage=run.total_usage,
    )


def note_waiting(step: Step) -> None:
    """Record which inputs the root's nodes lack, if the run stops in the middle of a wave."""
    root = step.record.root
    if root.in_wave:
        root.waiting, root.stalls, root.stalled = outcome.waiting(step, root), [], []


def revive(step: Step, *, is_quiet: bool = False) -> None:
    """Make a run that has paused or ended a running one."""
    step.run.status, step.run.ended = "running", None
    spans.status_changed(step)
    if not is_quiet:
        announce_start(step, resumed=True)


def announce_start(step: Step, *, resumed: bool = False) -> None:
    step.emit(GraphStartEvent, step.record.root, graph=step.run.graph, parent=step.run.parent, resumed=resumed)


def set_deadline(step: Step, seconds: float | None) -> None:
    due = None if seconds is None else step.at + seconds
    if due != step.run.due:
        step.run.due = due
        step.commands.append(Wake(DEADLINE_TIMER, due))
