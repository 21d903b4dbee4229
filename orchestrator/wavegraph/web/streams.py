"""A run's events as server-sent events.

Nothing is pushed at a reader. Its stream reads on from Redis only when the last batch has been sent, so a reader that
stalls holds one batch, and one that waits holds neither a thread nor a connection.
"""

from __future__ import annotations

from collections.abc import AsyncGenerator
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing

from starlette.responses import StreamingResponse
from starlette.types import Send

from wavegraph.client.cluster import Cluster
from wavegraph.client.waiting import batches
from wavegraph.exceptions import RedisUnavailable, UnknownRun
from wavegraph.model.rows import ENDED
from wavegraph.store.database import Database
from wavegraph.store.runs import Runs
from wavegraph.web.closing import Closing
from wavegraph.web.writing import written

QUIET_SECONDS = 10
"""After so long without a ring, a stream sends a keep-alive and looks anyway."""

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

    def __init__(self, content: AsyncGenerator[bytes], closing: Closing) -> None:
        super().__init__(content, headers={"x-accel-buffering": "no"})  # or nginx holds events back
        self._content = content
        self._closing = closing

    async def stream_response(self, send: Send) -> None:
        await send({"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers})
        async with aclosing(self._content), self._closing.cuts_short():
            async for chunk in self._content:
                await send({"type": "http.response.body", "body": chunk, "more_body": True})
        await send({"type": "http.response.body"})


class Streams:
    """With threads of their own and no patience, so that in an outage they do not hold up other requests."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._runs = Runs(Database(cluster.database.endpoint, patience=0))
        self._threads = ThreadPoolExecutor(_THREADS, "wavegraph-streams")

    async def of(self, uid: str, after: int) -> AsyncGenerator[bytes]:
        def look() -> tuple[list[bytes], bool]:
            nonlocal after
            frames, after, is_over = self._read(uid, after)
            return frames, is_over

        yield b"retry: 1000\n\n"
        channel = self._cluster.database.keys.events_channel(uid)
        async with aclosing(
            batches(self._cluster.notifier, channel, look, lambda: QUIET_SECONDS, self._threads)
        ) as news:
            async for frames in news:
                yield b"".join(frames) or _KEEP_ALIVE

    def _read(self, uid: str, after: int) -> tuple[list[bytes], int, bool]:
        try:
            events, after, is_at_rest = self._runs.events(uid, after, _BATCH)
            summary = self._runs.summary(uid) if is_at_rest else None
        except RedisUnavailable:
            return [], after, False
        except UnknownRun:
            return [], after, True
        frames = [b"id: %d\ndata: %s\n\n" % (event.seq, written(event)) for event in events]
        return frames, after, summary is not None and summary.status in ENDED and summary.seq <= after
