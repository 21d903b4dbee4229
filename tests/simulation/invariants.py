"""The invariants that `model/rows.py` states beside its fields, as checks on a record that holds all its rows."""

import re
from collections import Counter

from wavegraph.engine.nested import tree
from wavegraph.engine.waits.waiting import KINDS
from wavegraph.model.formats import WAITS
from wavegraph.model.rows import BUSY, ENDED, GRAPH, ROOT, UNDOING, work_key
from wavegraph.model.signals import address_of
from wavegraph.model.text import full_name


def check(record):
    """Returns the invariants that do not hold, each with the row that breaks it. It changes nothing."""
    if not record.run.scopes:
        return []
    rows = {
        table.kind: _rows(record, table)
        for table in (record.scopes, record.work, record.waits, record.watches, record.node_states)
    }
    found = [("run", _run(record.run, rows))]
    found += [("run", _signals(record, rows))]
    found += [(f"scope {key}", _scope(record, scope, rows)) for key, scope in rows["scope"].items()]
    found += [(f"work {key}", _work(record, work, rows)) for key, work in rows["work"].items()]
    found += [(f"wait {key}", _wait(wait)) for key, wait in rows["question"].items()]
    found += [("undo", _undo(record, record.run.undo, rows))] if record.run.undo else []
    found += [(f"watch {key}", _watch(watch, rows)) for key, watch in rows["watch"].items()]
    return [f"{row}: {name}" for row, invariants in found for name, holds in invariants.items() if not holds]


def _rows(record, table):
    """Those of the last flush, and those that a step has added since."""
    flushed = (name.partition("/")[2] for name in record.rows if name.startswith(f"{table.kind}/"))
    return {key: row for key in {*flushed, *table._rows} if (row := table.peek(key)) is not None}


def _run(run, rows):
    root, works = rows["scope"][str(ROOT)], rows["work"].values()
    task_ids = [each.task_id for each in (*works, *rows["watch"].values()) if each.task_id is not None]
    open_waits = [wait.ask for wait in rows["question"].values() if wait.closed is None]
    context_waits = [wait for wait in rows["question"].values() if wait.ask.kind != "question"]
    log = run.undo
    is_undoing = log and log.status == "undoing"
    on_end = run.on_end and run.on_end.work and rows["work"][run.on_end.work]
    has_ended = root.status in ENDED and not is_undoing and not (on_end and on_end.phase != "failed")
    final_status = "failed" if log and log.status == "failed" else root.status
    is_moving = run.can_move or (is_undoing and log.stopping and not log.batch)
    return {
        "status": run.status == (final_status if has_ended else "running" if is_moving else "paused")
        and (open_waits or run.status != "paused"),
        "ended": (run.ended is None) == (run.status == "running"),
        "due": run.due is None or root.status not in ENDED,
        "on_end": not on_end or (run.on_end.is_current and root.status in ENDED and not is_undoing),
        "questions": sorted(run.questions) == sorted(ask.id for ask in open_waits if ask.kind == "question"),
        "unattended_waits": run.unattended_waits == sum(not KINDS[ask.kind].needs_someone for ask in open_waits)
        and not (run.unattended_waits and run.status in ENDED),
        "untimed": {*run.untimed} >= {full_name(w.path, w.node) for w in context_waits},
        "features": WAITS in run.features or not context_waits,
        "revoking": sorted(run.revoking) == sorted(k for k, w in rows["watch"].items() if w.call.action == "revoke"),
        "watches": all(ask.task_id in rows["watch"] for ask in open_waits if ask.kind == "task"),
        "busy": run.busy == sum(work.phase in BUSY for work in works) and not (run.busy and run.status in ENDED),
        "held_back": len({*run.held_back}) == len(run.held_back) and (run.busy or not run.held_back),
        "parent": run.parent is None or "waits" in run.features,
        "pending": not run.pending
        or ("series" in run.features and not root.in_wave and run.pending.is_waiting == (root.status == "running")),
        "depth": run.parent is not None or not run.depth,
        "scopes": all(scope.id < run.scopes for scope in rows["scope"].values()),
        "last_task_id": len({*task_ids}) == len(task_ids) and max(task_ids, default=0) <= run.last_task_id,
    }


def _signals(record, rows):
    run, held = record.run, _rows(record, record.signals)
    asks = [wait.ask for wait in rows["question"].values() if wait.closed is None and wait.ask.kind == "receive"]
    wanted = {address_of(name, match) for ask in asks for name in ask.names for match in (None, ask.match)}
    listed = [(address, number) for address, numbers in run.signals.items() for number in numbers]
    return {
        "receives": run.receives == {ask.id: ask.names for ask in asks},
        "refusal": all(ask.refusal is None for ask in asks),
        "signalled": all(number <= run.signalled for _, number in listed),
        "signals": sorted(listed) == sorted((signal.address, int(key)) for key, signal in held.items())
        and all(numbers and numbers == sorted(numbers) for numbers in run.signals.values())
        and not wanted & {*run.signals},
    }


def _scope(record, scope, rows):
    def has_work(names):
        return all(work_key(scope.id, name) in rows["work"] for name in names)

    prefix = f"{scope.id}/"
    nodes = {key.removeprefix(prefix): node for key, node in rows["node"].items() if key.startswith(prefix)}
    waves = [record.waves.peek(f"{prefix}{number}") for number in range(1, scope.waves + 1)]
    parent = rows["work"].get(scope.parent)
    handlers = {work.scope for work in tree.handlers(record)} if scope.is_handler else ()
    return {
        "parent": parent.child == scope.id if parent else scope.id == ROOT or scope.id in handlers,
        "rewound": all(0 < first <= last <= scope.waves - scope.in_wave for first, last in scope.rewound)
        and (scope.id == ROOT or not scope.rewound),
        "slack": scope.slack >= 0,
        "waves": all(wave and (wave.ended is None) == (wave.state is None) for wave in waves),
        "steps": scope.steps <= scope.waves,
        "in_wave": scope.in_wave == any(wave.ended is None for wave in waves if wave),
        "prelude": not (scope.prelude and scope.in_wave),
        "pending": scope.pending == sum(w.phase not in ("done", "failed") for w in tree.current_work(record, scope)),
        "triggered": {*scope.triggered} == {name for name, node in nodes.items() if node.unconsumed},
        "retry_pending": has_work(scope.retry_pending),
        "failed": has_work(scope.failed) and {*scope.failed} <= {*scope.errors},
        "handled": has_work(scope.handled) and {*scope.handled} <= {*scope.errors} - {*scope.failed},
        "limited": {*scope.limited} <= {*scope.errors},
        "collided": not scope.collided or (scope.in_wave and GRAPH in scope.errors),
        "own_errors": {*scope.own_errors} == {*scope.limited},
        "added": not scope.added or scope.id != ROOT,
        "stalled": len(scope.stalled) == len(scope.stalls),
        "fired": all(len({*node.fired}) == len(node.fired) for node in nodes.values()),
        "unconsumed": all({*node.unconsumed} <= {*node.fired} for node in nodes.values()),
        "held": all(name in scope.limited for name, node in nodes.items() if node.held_edges or node.held_jump),
    }


def _work(record, work, rows):
    items = work.items
    return {
        "task_id": (work.task_id is not None) == (work.phase in ("queued", "running", "lost")),
        "due": work.due is None or work.phase in ("backoff", "running", "lost", "nested"),
        "steps": all(record.journal.peek(f"{work.identity}/{index}") for index in range(work.steps)),
        "waits": any(rows["question"][key].closed is None for key in work.waits) == (work.phase == "asking"),
        "sending": not (work.sending and work.phase in ("idle", "done", "failed"))
        and all(rows["question"][key].closed is not None for key in work.sending if key in work.waits),
        "output": work.phase not in ("done", "failed") or (work.output is None) == (work.phase == "failed"),
        "replaced": {*work.replaced} <= {*(work.output or ())},
        "routes": work.routes is None or work.label is None,
        "failure": work.phase != "failed" or work.failure,
        "child": not (items and work.child is not None) and (work.phase != "nested" or items or work.child is not None),
        "begun": not items or items.size >= items.begun == items.done + len(items.in_flight) + items.tail - items.head,
        "in_flight": not items or all(work_key(work.scope, work.node, i) in rows["work"] for i in items.in_flight),
        "tail": not items or items.head <= items.granted <= items.tail,
    }


def _undo(record, log, rows):
    entries, root = _rows(record, record.undo_entries), rows["scope"][str(ROOT)]
    batch = [rows["work"][key] for key in log.batch]
    names = Counter("/".join(place.node for place in entry.places) for entry in entries.values())
    return {
        "size": sorted(map(int, entries)) == sorted([*range(log.size), *(work.undoes for work in batch)]),
        "left": log.left == sum(entry.began for entry in entries.values()),
        "nodes": names == {re.sub(r"\[\w+\]", "", name): count for name, count in log.nodes.items()},
        "stopping": not {*log.stopping} & {work.task_id for work in rows["work"].values()},
        "status": (log.status is None) == (root.status in ("running", "done")),
        "errors": (UNDOING in root.errors) == (log.status in ("failed", "stopped")),
        "failed": {*log.failed} == {work.key for work in batch if work.phase == "failed"},
        "first_wave": bool(log.first_wave) == bool(batch or log.done),
        "listed": sorted(map(int, _rows(record, record.undone))) == list(range(log.listed)),
        "journals": all(
            record.journal.peek(f"{entry.identity}/{index}")
            for entry in entries.values()
            for index in range(entry.steps)
        ),
    }


def _watch(watch, rows):
    wait = rows["question"].get(watch.call.ask.id)
    is_awaited = bool(wait and wait.closed is None and wait.ask == watch.call.ask)
    return {"call": (watch.call.action == "poll") == is_awaited, "due": (watch.due is None) != (watch.task_id is None)}


def _wait(wait):
    return {
        "due": wait.due is None if wait.closed is not None else wait.due is not None or wait.ask.kind != "sleep",
        "result": wait.closed is not None or wait.result is None,
        "failed_in": wait.failed_in is None or wait.result is not None,
        "is_refused": wait.failed_in or not wait.is_refused,
        "openings": wait.openings >= 1 and (wait.openings == 1 or wait.ask.kind != "question"),
    }
