"""Checks that this Redis keeps what it acknowledges. `doctor` shows all results, and a coordinator logs bad ones."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from redis.exceptions import ResponseError

from wavegraph.exceptions import RedisUnavailable
from wavegraph.model.text import counted
from wavegraph.settings import bounds
from wavegraph.store.database import Database
from wavegraph.store.replicas import replicas_needed

T = TypeVar("T")

_OLDEST_MAJOR = 7
_NEARLY_FULL = 0.9


@dataclass(frozen=True)
class Check:
    name: str
    """It has a row in the checklist of `docs/production.md`."""
    verdict: Literal["ok", "unknown", "warning", "problem"]
    text: str
    remedy: str = ""


def check_redis(database: Database) -> list[Check]:
    """Managed servers often forbid `CONFIG`, so all but the fsync policy comes from `INFO`."""
    facts = _info(database) | (if_allowed(database, lambda: database.redis.config_get("appendfsync")) or {})
    return [
        _check(facts, "version", "redis_version", _version),
        _check(facts, "persistence", "aof_enabled", _persistence),
        _check(facts, "eviction", "maxmemory_policy", _eviction),
        _check(facts, "memory", "used_memory", _memory),
    ]


def check_replication(database: Database) -> list[Check]:
    """Whether a failover can lose an accepted run. There is no check where nothing points to a replica."""
    endpoint, facts = database.endpoint, _info(database)
    needed, connected = replicas_needed(endpoint), facts.get("connected_slaves")
    if not (needed or connected or endpoint.sentinels):
        return []
    try:
        with database.replicated():
            database.command("PING")
    except (RedisUnavailable, ResponseError) as error:
        remedy = (
            "During a failover this passes within seconds. If it stays, restore the replicas: "
            "lowering WAVEGRAPH_WAIT_FOR_REPLICAS also ends it, but lets a failover lose runs."
        )
        return [Check("replication", "problem", f"Runs stand still. {str(error).rstrip('.')}.", remedy)]
    if _has_transaction_log(facts):
        return [Check("replication", "ok", "MemoryDB's transaction log keeps each write through a failover.")]
    if needed < (connected or 1):
        text = f"Writes wait for {needed} of {connected or 0} replicas, so a failover can lose accepted runs."
        if endpoint.sentinels and needed:  # A higher setting would stop all work whenever one server is lost.
            remedy = "Sentinel notices a replica within about 10 s. If this stays, check that it can reach them all."
        else:
            remedy = f"Set WAVEGRAPH_WAIT_FOR_REPLICAS={1 if endpoint.sentinels else connected} in every process."
        return [Check("replication", "warning", text, remedy)]
    text = f"Writes wait for every replica: {needed} at present."
    if down := endpoint.primary.servers_down:
        text += f" Sentinel sees {counted(down, 'server')} down, so the loss of another may stop all runs."
        remedy = "Start what is down. If it is gone for good, replace it, and send each sentinel `SENTINEL RESET`."
        return [Check("replication", "warning", text, remedy)]
    return [Check("replication", "ok", text)]


def check_memory(database: Database) -> Check:
    return _check(_info(database), "memory", "used_memory", _memory)


def check_maxmemory(database: Database) -> Check:
    return _check(_info(database), "maxmemory", "maxmemory", _maxmemory)


def if_allowed(database: Database, ask: Callable[[], T]) -> T | None:
    """The reply to a command, or `None` if it was renamed or is denied to this user."""

    def attempt() -> T | None:
        try:
            return ask()
        except ResponseError:
            return None

    return database.call(attempt)


def _info(database: Database) -> dict[str, Any]:
    # `INFO` names no key, so a cluster's former primary would answer it. A command with a key leads to the present one.
    if_allowed(database, lambda: database.redis.exists(database.keys.absent(0)))
    return if_allowed(database, database.redis.info) or {}


def _check(facts: dict[str, Any], name: str, needs: str, judge: Callable[[dict[str, Any]], tuple[Any, ...]]) -> Check:
    if needs not in facts:
        return Check(name, "unknown", f"Redis does not show its {needs}.", "Look it up in your provider's settings.")
    return Check(name, *judge(facts))


def _version(facts: dict[str, Any]) -> tuple[Any, ...]:
    server = f"Valkey {facts['valkey_version']}" if "valkey_version" in facts else f"Redis {facts['redis_version']}"
    if int(str(facts["redis_version"]).split(".")[0]) < _OLDEST_MAJOR:
        return "problem", f"{server} is too old for wavegraph's scripts.", f"Upgrade to {_OLDEST_MAJOR}.0 or later."
    if facts.get("role") == "slave":
        return "problem", f"{server} is a replica, and takes no writes.", "Point the URL at the primary."
    if facts.get("cluster_enabled"):
        return "ok", f"{server}, in cluster mode. One shard holds all our keys."
    return "ok", f"{server}."


def _persistence(facts: dict[str, Any]) -> tuple[Any, ...]:
    if not facts["aof_enabled"]:
        return _without_append_only_file(facts)
    if facts.get("aof_last_write_status", "ok") != "ok":
        return "problem", "Redis cannot write its append-only file.", "Look at its log and its disk."
    match facts.get("appendfsync"):
        case None:
            return "ok", "The append-only file is on. CONFIG is not allowed, so how often it is synced is unknown."
        case "no":
            text = "The append-only file is never synced, so a power cut may lose half a minute of writes."
            return "warning", text, "Set `appendfsync everysec` or `always`."
        case policy:
            return "ok", f"The append-only file is on, with appendfsync {policy}."


def _has_transaction_log(facts: dict[str, Any]) -> bool:
    return "MemoryDB" in str(facts.get("os"))


def _without_append_only_file(facts: dict[str, Any]) -> tuple[Any, ...]:
    if _has_transaction_log(facts):
        return "ok", "MemoryDB keeps a transaction log in place of an append-only file."
    if "connected_slaves" not in facts:
        text = "Redis has no append-only file, and does not show whether it has a replica."
        return "unknown", text, "Look it up in your provider's settings."
    if replicas := facts["connected_slaves"]:
        risk = "Runs outlive the primary only if a replica takes over before it restarts."
        return "ok", f"Redis has no append-only file, but has {counted(replicas, 'replica')}. {risk}"
    text = "Redis has no append-only file and no replica, so a restart loses all that came after its last snapshot."
    return "problem", text, "Set `appendonly yes`, or add a replica with automatic failover."


def _eviction(facts: dict[str, Any]) -> tuple[Any, ...]:
    policy, remedy = facts["maxmemory_policy"], "Set `maxmemory-policy noeviction`."
    if policy == "noeviction":
        return "ok", "Redis evicts nothing."
    if policy.startswith("allkeys") and facts.get("maxmemory") != 0:
        return "problem", f"With the policy {policy}, a full Redis deletes parts of live runs.", remedy
    if policy.startswith("allkeys"):
        return "warning", f"The policy {policy} will delete parts of live runs once maxmemory is set.", remedy
    if "appendfsync" not in facts:  # Providers, who bar CONFIG, have such a policy by default, and some allow no other.
        return "ok", f"With the policy {policy}, a full Redis deletes only keys that expire, and no run needs those."
    return "warning", f"With the policy {policy}, a full Redis deletes keys that are set to expire.", remedy


def _maxmemory(facts: dict[str, Any]) -> tuple[Any, ...]:
    if facts["maxmemory"]:
        return "ok", f"Redis may use {facts['maxmemory'] / 2**20:,.0f} MB."
    text = "Redis has no maxmemory, so it grows until the system kills it, and no alert comes first."
    return "warning", text, "Set `maxmemory` to about half of the memory that it may use."


def _memory(facts: dict[str, Any]) -> tuple[Any, ...]:
    # Redis leaves the buffers of its append-only file and its replicas out of what it compares with maxmemory.
    used, most = facts["used_memory"] - facts.get("mem_not_counted_for_evict", 0), facts.get("maxmemory")
    usage = f"uses {used / 2**20:,.0f} MB" + (f" of {most / 2**20:,.0f} MB" if most else "")
    remedy = "Raise maxmemory, or delete runs: `wavegraph delete RUN`, with `--force` if it has not ended."
    if not most or used <= most * _NEARLY_FULL:
        return "ok", f"Redis {usage}."
    # Redis refuses a value that does not fit, so runs stand still while it is a little short of its limit.
    if most - used < bounds().max_value_bytes:
        return "problem", f"Redis is full: it {usage}. It refuses new runs and results that do not fit.", remedy
    return "warning", f"Redis is nearly full: it {usage}.", remedy
