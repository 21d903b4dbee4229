"""The name of every key and channel in Redis, for Python and for the scripts. `docs/formats.md` says what each holds.

Python calls `keys.inbox(uid)` on a `Keys`, and a script makes the same call on a table that `lua_table` generates.
Stored names never change, so some differ from the names here.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable

_PARAMETER = re.compile(r"\{(\w+)\}")


class Key:
    """A name after the prefix, with its parameters in braces."""

    def __init__(self, template: str) -> None:
        self.template = template
        self.parameters = _PARAMETER.findall(template)

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, keys: Keys, owner: type) -> Callable[..., str]:
        prefix = keys.prefix.replace("{", "{{").replace("}", "}}")  # In cluster mode it is a hash tag.
        build = vars(keys)[self.name] = f"{prefix}:{_PARAMETER.sub('{}', self.template)}".format
        return build

    def in_lua(self) -> str:
        """The name as an expression of `prefix` and the parameters."""
        return "prefix .. ':" + _PARAMETER.sub(r"' .. \1 .. '", self.template) + "'"


class Keys:
    def __init__(self, prefix: str | Callable[[], str]) -> None:
        """A function is called when the first name is needed, because it may have to ask Redis."""
        self._prefix = prefix

    @property
    def prefix(self) -> str:
        prefix = self._prefix
        self._prefix = prefix = prefix if isinstance(prefix, str) else prefix()
        return prefix

    def of_run(self, uid: str) -> list[str]:
        """The names whose only parameter is a uid."""
        return [getattr(self, key.name)(uid) for key in _OF_RUN]

    # One run
    run = Key("run:{uid}")
    values = Key("run:{uid}:values")
    private = Key("run:{uid}:private")
    events = Key("run:{uid}:events")
    inbox = Key("run:{uid}:inbox")
    parts = Key("run:{uid}:parts")
    tasks = Key("run:{uid}:orders")
    task_states = Key("run:{uid}:holds")
    permits = Key("run:{uid}:stays:{task_id}")
    hits = Key("run:{uid}:hits")
    requests = Key("run:{uid}:requests")
    run_timers = Key("run:{uid}:timers")
    run_questions = Key("run:{uid}:questions")
    run_receives = Key("run:{uid}:receives")
    run_offers = Key("run:{uid}:offers")
    run_chords = Key("run:{uid}:chords")
    status_channel = Key("run:{uid}:status")
    events_channel = Key("run:{uid}:events")

    # All runs
    ids = Key("ids")
    index = Key("runs/{status}/{graph}")
    labelled = Key("labelled:{label}")
    children = Key("children:{parent}")
    due = Key("due")
    ended = Key("ended")
    leases = Key("leases")
    timers = Key("timers")
    questions = Key("questions")
    unclaimed = Key("sent:{queue}")
    busy_queues = Key("lines")
    watermarks = Key("horizons")
    sending = Key("sending")
    revoking = Key("revoking")
    sweep = Key("sweep")
    run_counter = Key("submitted")
    question_counter = Key("asked")
    outbox = Key("outbox")
    outbox_counter = Key("posted")
    stream = Key("{topic}")

    # The archive
    archive = Key("archive")
    unsettled = Key("archive:unsettled")

    # What people have done to the cluster
    audit = Key("audit:{action}")
    audit_clock = Key("audited")
    paused = Key("paused")
    past_pauses = Key("pauses:{graph}")
    backlog = Key("backlog:{graph}")
    resuming = Key("resuming")

    # Bulk actions
    bulk_actions = Key("bulk")
    bulk_action = Key("bulk:{id}")
    bulk_channel = Key("bulk:{id}:ended")

    # Signals that are sent to a key
    signal = Key("signal:{token}")
    signal_id = Key("signal:id:{identity}")
    kept_signals = Key("signals:{address}")
    receives = Key("receives:{address}")
    signal_counter = Key("signalled")

    # Series
    series = Key("series:head:{name}")
    series_runs = Key("series:runs:{name}")
    series_queue = Key("series:queue:{name}")
    series_stopping = Key("series:stopping:{name}")
    series_channel = Key("series:joined:{name}")
    idle_series = Key("series:idle")
    carried_values = Key("carried:{store}")
    carried_readers = Key("carried:{store}:readers")

    # Schedules
    schedule = Key("schedule:{schedule}")
    schedules = Key("schedules/{graph}")
    schedules_due = Key("schedules:due")
    schedules_next = Key("schedules:next")
    schedules_failing = Key("schedules:failing")
    schedule_counter = Key("scheduled")
    declared = Key("declared:{graph}")
    declarations = Key("declarations")
    version_declarations = Key("version:{version}:declarations")

    # Blobs
    held_blobs = Key("blobs:of:{holder}")
    blob_holders = Key("blobs:holders")
    blob_claims = Key("blobs:claims")
    blobs_due = Key("blobs:due")
    expiring_holders = Key("blobs:expiring")

    # Shared limits
    limit_waiting = Key("limit:parked:{quota}")
    limit_reserved = Key("limit:called:{quota}")
    limit_acquired = Key("limit:inside:{quota}")
    limit_window = Key("limit:window:{quota}")
    limits = Key("limits")
    permit_channel = Key("limit:reserved:{call}")
    permit_counter = Key("turns")

    # The cache of nodes' outputs
    cache = Key("cache")
    cache_entry = Key("cache:entry:{name}")
    cache_names = Key("cache:names")
    cache_used = Key("cache:used")
    cache_expiry = Key("cache:expiry")
    cache_cleared = Key("cache:cleared")

    # Encryption
    encrypting = Key("encrypting")
    digest_key = Key("digests:key")
    plain_digests = Key("digests:plain")

    # Graphs and their versions
    graphs = Key("graphs")
    versions = Key("versions:{graph}")
    topologies = Key("topologies")
    version_graph = Key("version:{version}:graph")
    version_runs = Key("version:{version}:runs")
    unfinished = Key("version:{version}:unfinished")
    unchecked = Key("version:{version}:unjudged")
    metrics = Key("version:{version}:metrics")
    serving = Key("serving:{version}")
    served = Key("served")
    orphaned_since = Key("watches")
    target_versions = Key("heirs")
    marking = Key("marking")

    # Processes
    alive = Key("alive")
    members = Key("members")
    worker_leases = Key("holdings:{worker}")

    # Celery's queues and chord counters, and `RedisCheckpointer`
    queue = Key("queue:{name}")
    chord = Key("chord:{name}")
    checkpoint = Key("checkpoint:{name}")

    # Never left in Redis. A command names one to learn whether the node serves our hash slot.
    absent = Key("absent:{number}")


_KNOWN = {name: key for name, key in vars(Keys).items() if isinstance(key, Key)}
_OF_RUN = [key for key in _KNOWN.values() if key.parameters == ["uid"]]


def lua_table(names: Iterable[str]) -> str:
    """Lua that defines `keys` with these functions. `keys.of_run(uid)` lists the keys whose only parameter is a uid."""
    functions = {
        name: f"function({', '.join(key.parameters)}) return {key.in_lua()} end" for name, key in _KNOWN.items()
    }
    of_run = ", ".join(key.in_lua() for key in _OF_RUN)
    functions["of_run"] = f"function(uid) return {{{of_run}}} end"
    entries = ", ".join(f"{name} = {functions[name]}" for name in sorted(set(names)))
    return f"local keys = {{{entries}}}".replace(" .. ''", "")
