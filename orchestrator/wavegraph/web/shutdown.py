"""Interrupts event streams and long polls when the server stops. Otherwise uvicorn would wait for them."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress


class Shutdown:
    def __init__(self) -> None:
        self._waits: set[asyncio.Timeout] = set()
        self._has_begun = False

    @asynccontextmanager
    async def interruptible(self) -> AsyncIterator[None]:
        with suppress(TimeoutError):
            async with asyncio.timeout(0 if self._has_begun else None) as wait:
                self._waits.add(wait)
                try:
                    yield
                finally:
                    self._waits.discard(wait)

    def begin(self) -> None:
        self._has_begun = True
        while self._waits:
            self._waits.pop().reschedule(0)
