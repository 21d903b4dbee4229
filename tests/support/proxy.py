"""A TCP proxy in front of a test's Redis, to do to connections what a network does."""

import socket
import threading
import time
from contextlib import suppress


class Proxy:
    def __init__(self, port):
        self.target = port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"redis://127.0.0.1:{self._listener.getsockname()[1]}/0"
        self.bytes_a_second = None
        self.to_lose = []
        """Byte strings. The next reply that holds one, or answers a request that does, is lost with its connection."""
        self._lock = threading.Lock()
        self._links = set()
        threading.Thread(target=self._accept, daemon=True).start()

    def drop_connections(self):
        for link in list(self._links):
            link.cut()

    def silence_connections(self):
        """Those that are open now carry nothing any more, and neither end is told."""
        for link in list(self._links):
            link.is_silent = True

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                try:
                    link = _Link(client, socket.create_connection(("127.0.0.1", self.target)))
                except ConnectionError:
                    client.close()
                    continue
                self._links.add(link)
                for ends in (link.ends, link.ends[::-1]):
                    threading.Thread(target=self._carry, args=[link, *ends], daemon=True).start()

    def _carry(self, link, source, sink):
        with source, suppress(OSError):
            while data := source.recv(65536):
                if link.is_silent:
                    continue
                link.is_doomed |= self._is_marked(data)
                if link.is_doomed and sink is link.ends[0]:
                    break
                sink.sendall(data)
                if self.bytes_a_second:
                    time.sleep(len(data) / self.bytes_a_second)
        link.cut()
        self._links.discard(link)

    def _is_marked(self, data):
        with self._lock:
            for mark in self.to_lose:
                if mark in data:
                    self.to_lose.remove(mark)
                    return True
        return False

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.drop_connections()


class _Link:
    def __init__(self, client, server):
        self.ends = (client, server)
        self.is_silent = self.is_doomed = False
        for end in self.ends:
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def cut(self):
        for end in self.ends:
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
