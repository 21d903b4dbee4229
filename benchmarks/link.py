"""A slow link on loopback: a proxy that delays each byte by half a round trip, however many are under way.

Arguments: the port to listen on, the server's port, and the round trip in milliseconds.
"""

import asyncio
import sys
from selectors import SelectSelector


class End(asyncio.Protocol):
    """One of a link's two connections. What it receives, the other sends after the delay."""

    other: "End"

    def __init__(self, delay: float) -> None:
        self._delay = delay
        self._loop = asyncio.get_running_loop()

    def connection_made(self, transport: asyncio.Transport) -> None:
        self.transport = transport
        transport.pause_reading()  # until both ends are connected

    def data_received(self, data: bytes) -> None:
        self._loop.call_later(self._delay, self.other.transport.write, data)

    def connection_lost(self, _: Exception | None) -> None:
        self._loop.call_later(self._delay, self.other.transport.close)


async def serve(port: int, target: int, delay: float) -> None:
    loop, connecting = asyncio.get_running_loop(), set()

    async def connect(near: End) -> None:
        _, far = await loop.create_connection(lambda: End(delay), "127.0.0.1", target)
        near.other, far.other = far, near
        near.transport.resume_reading()
        far.transport.resume_reading()

    def accept() -> End:
        near = End(delay)
        connecting.add(task := loop.create_task(connect(near)))
        task.add_done_callback(connecting.discard)
        return near

    server = await loop.create_server(accept, "127.0.0.1", port)
    print("serves", flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    port, target, round_trip = sys.argv[1:]
    # The default selector rounds each wait up to a millisecond, which would double the shortest link.
    with asyncio.Runner(loop_factory=lambda: asyncio.SelectorEventLoop(SelectSelector())) as runner:
        runner.run(serve(int(port), int(target), float(round_trip) / 2000))
