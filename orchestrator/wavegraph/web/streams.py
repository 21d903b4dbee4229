"""The events of a run or a series as server-sent events.

A stream reads the next batch from Redis only when the last one has been sent. So a stalled reader holds one batch,
and an idle reader holds neither a thread nor a connection.
"""

from __future__ import annotations

import time
from collections.abc import AsyncGenerator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, suppress
from math import inf
from typing import Any

from starlette.responses import StreamingResponse
from starlette.types import Send

from wavegraph.client.cluster import ClusterStore
from wavegraph.client.feeds import Feed
from wavegraph.client.subscription import batches
from wavegraph.exceptions import ArchiveUnavailable, RedisUnavailable, UnknownRun
from wavegraph.model.events import GraphStreamEvent
from wavegraph.store.database import Database
from wavegraph.store.read_through import reading_through
from wavegraph.web.encoding import to_json
from wavegraph.web.shutdown import Shutdown

QUIET_SECONDS = 10
"""After this long without a notification, a stream sends a keep-alive and polls anyway."""

_MESSAGE = {
    "type": "object",
    "properties": {
        "id": {"type": "string", "description": "Where to resume. For a run, the event's `seq`."},
        "data": {"type": "string", "contentMediaType": "application/json", "description": "The event."},
    },
}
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


STREAMING: dict[str, Any] = {
    "response_class": EventStream,
    "status_code": 200,
    "responses": {
        200: {"content": {EventStream.media_type: {"schema": _MESSAGE}}},
        204: {"description": "No event will follow."},
    },
}
"""The options of a route that streams."""


class Streams:
    """Reads events on its own threads, without retries, so that in an outage streams do not block other requests."""

    def __init__(self, cluster: ClusterStore) -> None:
        direct = Database(cluster.database.endpoint, patience=0, is_client=True)
        self.database = reading_through(direct, cluster.database.archive)
        """For the feeds that are given to `of`."""
        self._notifier = cluster.notifier
        self._threads = ThreadPoolExecutor(_THREADS, "wavegraph-streams")

    async def of(
        self, feed: Feed, show: Callable[[GraphStreamEvent], object] = lambda event: event, until: float = inf
    ) -> AsyncGenerator[bytes]:
        """`show` gives what is sent for an event, or `None` for nothing. The stream closes at the time `until`."""

        def poll() -> tuple[list[bytes], bool]:
            frames, is_over = [], time.time() >= until
            try:
                with suppress(RedisUnavailable):
                    frames = [] if is_over else _next_frames(feed, show)
                    is_over = is_over or feed.has_ended()
            except (UnknownRun, ArchiveUnavailable):  # The reader is told which when it reconnects.
                is_over = True
            return frames, is_over

        def wait_seconds() -> float:
            return min(QUIET_SECONDS, until - time.time())

        yield b"retry: 1000\n\n"
        async with aclosing(batches(self._notifier, feed.channels, poll, wait_seconds, self._threads)) as found:
            async for frames in found:
                yield b"".join(frames) or _KEEP_ALIVE


def _next_frames(feed: Feed, show: Callable[[GraphStreamEvent], object]) -> list[bytes]:
    frames, sent = [], feed.cursor
    for cursor, event in feed.read(_BATCH):
        if (shown := show(event)) is not None:
            frames.append(b"id: %s\ndata: %s\n\n" % (cursor.encode(), to_json(shown)))
            sent = cursor
    if feed.cursor != sent:  # An id alone is no message, but it moves the reader past the events that were left out.
        frames.append(b"id: %s\n\n" % feed.cursor.encode())
    return frames
