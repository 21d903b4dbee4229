"""Which entry of the cache a task may use. The driver looks it up, and lets one task at a time compute it."""

from __future__ import annotations

from wavegraph.engine.core.step import Step
from wavegraph.model.caching import CacheUse
from wavegraph.model.rows import Work, work_key
from wavegraph.model.text import full_name
from wavegraph.model.topology import NodeSpec
from wavegraph.values.cache_keys import entry_name, item_digest, value_digest


def use_for(step: Step, work: Work, spec: NodeSpec) -> CacheUse | None:
    """`None` if the work's output depends on more than the entry's name says, so that it must not be shared.

    That is so once it has waited for something, and if it replays steps that it took with other values.
    """
    if not spec.cache or work.stage != "run" or work.waits or work.sending:
        return None
    run, record, path, key_id = step.run, step.record, step.scope_of(work).path, step.options.key_id
    refs = record.refs(work.snapshot)
    values = {key: value_digest(record, refs[key]) for key in spec.cache.keys if key in refs}
    item = item_digest(record, refs[spec.map.over], work.item) if spec.map and work.item is not None else None
    entry = entry_name(run.graph, path, work.node, spec.cache, values, item, key_id)
    if not work.steps:
        work.computing = entry, step.at
    if not work.computing or work.computing[0] != entry:
        return None
    node = full_name(path, work.node)
    not_before = run.created if node in run.refresh else 0
    return CacheUse(entry, node, spec.cache.ttl, not_before, work.computing[1] if work.steps else None, key_id)


def count_item(step: Step, item: Work) -> None:
    """An item of a map was a hit."""
    items = step.record.work[work_key(item.scope, item.node)].items
    assert items
    items.cached += 1
