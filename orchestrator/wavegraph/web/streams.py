"""A run's events as server-sent events.

A stream reads the next batch from Redis only when the last one has been sent. So a stalled reader holds one batch,
and an idle reader holds neither a thread nor a connection.
"""

from __future__ import annotations

from collections.abc import AsyncGenerator
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing

from starlette.responses import StreamingResponse
from starlette.types import Send

from wavegraph.client.cluster import ClusterStore
from wavegraph.client.subscription import batches
from wavegraph.exceptions import RedisUnavailable, UnknownRun
from wavegraph.model.rows import ENDED
from wavegraph.store.database import Database
from wavegraph.store.runs import Runs, RunSummary
from wavegraph.web.encoding import to_json
from wavegraph.web.shutdown import Shutdown

QUIET_SECONDS = 10
"""After this long without a notification, a stream sends a keep-alive and polls anyway."""

MESSAGE = {
    "type": "object",
    "properties": {
        "id": {"type": "string", "description": "The event's `seq`."},
        "data": {"type": "string", "contentMediaType": "application/json", "description": "The event."},
    },
}
"""The schema of one message of a stream."""

_THREADS = 4
_BATCH = 32
_KEEP_ALIVE = b": keep-alive\n\n"


class EventStream(StreamingResponse):
    media_type = "text/event-stream"

    def __init__(self, content: AsyncGenerator[bytes], shutdown: Shutdown) -> None:
        super().__init__(content, headers={"x-accel-buffering": "no"})  # or nginx holds events back
        self._content = content
        self._shutdown = shutdown

    async def stream_response(self, send: Send) -> None:
        await send({"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers})
        async with aclosing(self._content), self._shutdown.interruptible():
            async for chunk in self._content:
                await send({"type": "http.response.body", "body": chunk, "more_body": True})
        await send({"type": "http.response.body"})


class Streams:
    """Reads events on its own threads, without retries, so that in an outage streams do not block other requests."""

    def __init__(self, cluster: ClusterStore) -> None:
        self._cluster = cluster
        self._runs = Runs(Database(cluster.database.endpoint, patience=0))
        self._threads = ThreadPoolExecutor(_THREADS, "wavegraph-streams")

    async def of(self, uid: str, after: int) -> AsyncGenerator[bytes]:
        def poll() -> tuple[list[bytes], bool]:
            nonlocal after
            try:
                events, last, is_at_rest = self._runs.events(uid, after, _BATCH)
                after, is_over = last, is_at_rest and is_exhausted(self._runs.summary(uid), last)
            except (RedisUnavailable, UnknownRun) as error:
                return [], isinstance(error, UnknownRun)
            return [b"id: %d\ndata: %s\n\n" % (event.seq, to_json(event)) for event in events], is_over

        yield b"retry: 1000\n\n"
        notifier, channel = self._cluster.notifier, self._cluster.database.keys.events_channel(uid)
        async with aclosing(batches(notifier, channel, poll, lambda: QUIET_SECONDS, self._threads)) as found:
            async for frames in found:
                yield b"".join(frames) or _KEEP_ALIVE


def is_exhausted(run: RunSummary, after: int) -> bool:
    """Whether the run has ended, and has no event after this one."""
    return run.status in ENDED and run.seq <= after
