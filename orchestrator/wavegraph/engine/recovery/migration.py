"""Moving a running or paused run to another version of its graph. It costs no attempt, and retries no failure."""

from __future__ import annotations

from wavegraph.engine.core import attempts
from wavegraph.engine.core.step import Step
from wavegraph.engine.nested import tree
from wavegraph.engine.recovery import compatibility, resume
from wavegraph.engine.waits import watches
from wavegraph.model.events import GraphMigrateEvent
from wavegraph.model.facts import Migrated
from wavegraph.model.rows import Scope, Work


def migrate(step: Step, fact: Migrated) -> None:
    """Move the run, unless it has changed since it was checked and no longer fits the new version."""
    run, record = step.run, step.record
    if run.version != fact.source or compatibility.obstacles(step.topology, record):
        return
    step.emit(
        GraphMigrateEvent,
        record.root,
        from_version=run.version,
        to_version=fact.version,
        requested=fact.requested,
        warnings=compatibility.warnings(step.topology, record, run.private),
    )
    step.change_version(fact.version)
    move_work(step)
    watches.restart(step)


def move_work(step: Step) -> None:
    """Have the run's tasks sent again, to the version that it has just been put on."""
    _migrate_scope(step, step.record.root)
    for work in tree.handlers(step.record):
        _migrate_work(step, work)


def _migrate_scope(step: Step, scope: Scope) -> None:
    resume.fit_to_graph(step, scope)
    for work in tree.current_work(step.record, scope):
        _migrate_work(step, work)


def _migrate_work(step: Step, work: Work) -> None:
    if work.task_id is not None:
        # The old task may journal a step until this is committed. So the new task is not sent now, but by a timer,
        # which goes off after the commit. Then it gets every entry of the journal.
        attempts.revoke(step, work)
        step.move(work, "backoff", wake_in=0)
    elif work.phase == "nested" and work.child is not None:
        _migrate_scope(step, step.record.scope(work.child))
    elif work.phase == "nested":
        for item in tree.inside(step.record, work):
            _migrate_work(step, item)
