"""Copies a cluster's keys out of Redis and back in, with plain Redis commands."""


def _read_stream(redis, key):
    groups = {
        group["name"]: {
            "delivered": group["last-delivered-id"],
            "pending": {
                each["message_id"]: each["consumer"]
                for each in redis.xpending_range(key, group["name"], "-", "+", 10**6)
            },
        }
        for group in redis.xinfo_groups(key)
    }
    return {"entries": dict(redis.xrange(key)), "groups": groups}


def _write_stream(redis, key, stream):
    for entry_id, fields in stream["entries"].items():
        redis.xadd(key, fields, id=entry_id)
    for name, group in stream["groups"].items():
        redis.xgroup_create(key, name, group["delivered"])
        for entry_id, consumer in group["pending"].items():
            redis.xclaim(key, name, consumer, 0, [entry_id], idle=3_600_000, force=True)


_READ = {
    "hash": lambda redis, key: redis.hgetall(key),
    "list": lambda redis, key: redis.lrange(key, 0, -1),
    "set": lambda redis, key: sorted(redis.smembers(key)),
    "stream": _read_stream,
    "string": lambda redis, key: redis.get(key),
    "zset": lambda redis, key: dict(redis.zrange(key, 0, -1, withscores=True)),
}
_WRITE = {
    "hash": lambda redis, key, value: redis.hset(key, mapping=value),
    "list": lambda redis, key, value: redis.rpush(key, *value),
    "set": lambda redis, key, value: redis.sadd(key, *value),
    "stream": _write_stream,
    "string": lambda redis, key, value: redis.set(key, value),
    "zset": lambda redis, key, value: redis.zadd(key, value),
}


def dump(redis, prefix):
    """Returns `{name: [type, value]}`, where a name is a key without the prefix."""
    types = {key: redis.type(key) for key in sorted(redis.keys(f"{prefix}:*"))}
    return {key.removeprefix(f"{prefix}:"): [kind, _READ[kind](redis, key)] for key, kind in types.items()}


def restore(redis, prefix, keys):
    for name, (kind, value) in keys.items():
        _WRITE[kind](redis, f"{prefix}:{name}", value)
