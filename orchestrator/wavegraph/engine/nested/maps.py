"""A map is one visit whose items are work of their own. Only a window of them exists at a time.

Each item after the first in flight also waits for room under the run's `bound`.
"""

from __future__ import annotations

from wavegraph.engine.core import attempts, waves
from wavegraph.engine.core.step import Step
from wavegraph.engine.nested import bound, tree
from wavegraph.engine.recovery import resume
from wavegraph.model.codec import digest
from wavegraph.model.events import MapProgressEvent
from wavegraph.model.rows import Failure, Items, Work, work_key
from wavegraph.model.text import did_you_mean
from wavegraph.values.encoding import dumps


def begin(step: Step, work: Work) -> None:
    """Start a map. If it has run over the same list before, its finished items keep their results."""
    spec, record = step.spec(work), step.record
    assert spec.map
    step.move(work, "nested")
    attempts.announce_start(step, work)
    refs, over = record.refs(work.snapshot), spec.map.over
    if work.items and record.is_same_value(work.items.source, refs.get(over)):
        for index in list(work.items.in_flight):  # These were halted.
            _queue_for_retry(step, work, index)
    else:
        tree.forget_inside(record, work)
        if over not in refs:
            problem = f"the state has no key {over!r} to map over.{did_you_mean(over, refs)}"
            attempts.fail(step, work, Failure.of("KeyError", problem), retryable=False)
            return
        values = record.value(refs[over])
        if not isinstance(values, list):
            problem = f"{over!r} must be a list to map over, not {type(values).__name__}"
            attempts.fail(step, work, Failure.of("TypeError", problem), retryable=False)
            return
        work.items = Items(refs[over], len(values))
        for index, value in enumerate(values if spec.graph else ()):  # A function reads its item from the snapshot.
            record.items[f"{work.key}/in/{index}"] = record.put(value)
    grant_turns(step, work)


def grant_turns(step: Step, work: Work) -> None:
    """Give the failed items another turn, and start as many as there is room for."""
    assert work.items
    work.items.granted = work.items.tail
    _fill_window(step, work)


def item_ended(step: Step, item: Work) -> None:
    work = step.record.work[work_key(item.scope, item.node)]
    assert work.items and item.item is not None
    if item.output is None:
        _queue_for_retry(step, work, item.item)
    else:
        work.items.in_flight.remove(item.item)
        work.items.done += 1
        work.items.done_bytes += step.record.size(item.output[""])
        step.record.items[f"{work.key}/out/{item.item}"] = item.output[""]
        tree.forget(step.record, item)
    if work.phase == "nested":  # Another item that ended in this step may have failed the map.
        _fill_window(step, work)


def top_up(step: Step, work: Work) -> None:
    """Begin one item of a map that was held back."""
    if _has_room(step, work):
        _begin_item(step, work)
        _hold_back(step, work)


def announce_progress(step: Step) -> None:
    for work in step.progressed.values():
        if items := work.items:
            counts = {"total": items.size, "done": items.done, "failed": len(items.failed), "cached": items.cached}
            step.emit_for(MapProgressEvent, work, **counts)
    step.progressed.clear()


def _queue_for_retry(step: Step, work: Work, index: int) -> None:
    assert work.items
    work.items.in_flight.remove(index)
    step.record.items[f"{work.key}/line/{work.items.tail}"] = str(index)
    work.items.tail += 1


def _fill_window(step: Step, work: Work) -> None:
    """Have the map begin its next items. If it has none left and none in flight, it ends."""
    assert work.items
    step.progressed[work.key] = work
    if _fails_for_size(step, work):
        return
    if not work.items.in_flight and _has_room(step, work):
        _begin_item(step, work)
    if not work.items.in_flight:
        announce_progress(step)
        _gather(step, work)
    else:
        _hold_back(step, work)
        bound.keep_share(step, work)


def _hold_back(step: Step, work: Work) -> None:
    if _has_room(step, work):
        bound.hold_back(step, work)


def _has_room(step: Step, work: Work) -> bool:
    """Whether the map has an item to begin, and room for it in its own window."""
    mapping, items = step.spec(work).map, work.items
    assert mapping and items
    return len(items.in_flight) < (mapping.concurrency or step.run.window) and bool(
        items.again or items.begun < items.size
    )


def _begin_item(step: Step, work: Work) -> None:
    items = work.items
    assert items
    if items.again:
        [index] = step.record.queued_items(work, [items.head])
        del step.record.items[f"{work.key}/line/{items.head}"]
        items.head += 1
        item = step.record.work[work_key(work.scope, work.node, index)]
        item.snapshot = work.snapshot
        waves.next_turn(step, item)
    else:
        index, items.begun = items.begun, items.begun + 1
        step.begin(Work(work.scope, work.node, digest(work.identity, index), work.snapshot, index, work.visit))
    items.in_flight.append(index)


def _fails_for_size(step: Step, work: Work) -> bool:
    """Stop and fail the map if its results, as a list, are over the limit on a value."""
    items = work.items
    assert items
    subject = f"the results of {items.done:,} of the {items.size:,} items of {work.node!r} already take"
    if failure := step.too_large(subject, items.done_bytes + items.done + 1):
        resume.halt(step, tree.inside(step.record, work))
        attempts.fail(step, work, failure, retryable=False)
    return bool(failure)


def _gather(step: Step, work: Work) -> None:
    """Make the items' results the map's output, or fail the map if too many items have failed."""
    spec, items, record = step.spec(work), work.items, step.record
    assert spec.map and spec.key and items
    failures = {item.item: item.failure for item in tree.inside(record, work) if item.failure}
    if len(failures) > spec.map.tolerate:
        index, first = next(iter(failures.items()))
        problem = f"{len(failures)} of {items.size} items failed; item {index}: {first.message}"
        failure = Failure.untyped(problem, first.traceback)
        attempts.fail(step, work, failure, retryable=False, is_logged=True)  # `retries` applies to each item.
        return
    keys = {index: f"{work.key}/out/{index}" for index in range(items.size) if index not in failures}
    refs = dict(zip(keys.values(), record.items.many(keys.values()), strict=True))
    record.load_sizes(refs.values())
    items.done_bytes = sum(map(record.size, refs.values()))  # The release of format 1 does not keep this count.
    if _fails_for_size(step, work):
        return
    errors = dumps([{"item": index, "error": failure.message} for index, failure in failures.items()])
    subject = f"the errors of {len(failures):,} of the {items.size:,} items of {work.node!r} take"
    if spec.map.errors_key and (too_large := step.too_large(subject, len(errors))):
        attempts.fail(step, work, too_large, retryable=False)
        return
    texts = record.texts(refs)
    results = ",".join(texts[keys[index]] if index in keys else "null" for index in range(items.size))
    output = {spec.key: record.put_text(f"[{results}]")}
    if spec.map.errors_key:
        output[spec.map.errors_key] = record.put_text(errors)
    attempts.deliver(step, work, output)
