"""Debian's Firefox, driven through Marionette. Playwright needs a build of its own, and Debian has no geckodriver."""

import json
import socket
from contextlib import ExitStack, contextmanager

from tests.support.processes import Process, clean_environment
from tests.support.waiting import PATIENCE, wait_for


class Firefox:
    """Each message is its length, a colon and JSON. The commands are those of WebDriver."""

    def __init__(self, connection):
        self._connection, self._replies = connection, connection.makefile("rb")
        self._read()  # its greeting
        self.command("NewSession", acceptInsecureCerts=True, timeouts={"implicit": PATIENCE * 1000})

    def command(self, name, **parameters):
        text = json.dumps([0, 0, f"WebDriver:{name}", parameters])
        self._connection.sendall(f"{len(text)}:{text}".encode())
        _, _, error, result = self._read()
        assert error is None, error
        return result.get("value") if isinstance(result, dict) else result

    def find(self, xpath):
        """Waits for such an element."""
        [element] = self.command("FindElement", using="xpath", value=xpath).values()
        return element

    def click(self, xpath):
        self.command("ElementClick", id=self.find(f"{xpath}[not(@disabled)]"))

    def type(self, xpath, text):
        self.command("ElementSendKeys", id=self.find(xpath), text=text)

    def _read(self):
        length = b""
        while (byte := self._replies.read(1)) != b":":
            assert byte, "Firefox has closed the connection"
            length += byte
        return json.loads(self._replies.read(int(length)))


@contextmanager
def firefox(program, folder):
    """It looks up no name, and its proxy for all but loopback is a port of ours on which nothing listens."""
    with ExitStack() as stack:
        dead_end = stack.enter_context(socket.socket())
        dead_end.bind(("127.0.0.1", 0))
        preferences = {
            "marionette.port": 0,
            "network.dns.disabled": True,
            "network.proxy.type": 1,
            "network.proxy.socks": "127.0.0.1",
            "network.proxy.socks_port": dead_end.getsockname()[1],
            "network.proxy.allow_bypass": False,
            "network.proxy.failover_direct": False,
            "network.captive-portal-service.enabled": False,
            "network.connectivity-service.enabled": False,
            "dom.ipc.processPrelaunch.enabled": False,
            "ui.prefersReducedMotion": 1,
        }
        folder.mkdir()
        lines = (f"user_pref({json.dumps(name)}, {json.dumps(value)});\n" for name, value in preferences.items())
        (folder / "user.js").write_text("".join(lines))
        command = [program, "--headless", "--marionette", "--no-remote", "--profile", folder]
        stack.callback(Process(command, folder / "log", clean_environment(HOME=folder)).kill)
        port_file = folder / "MarionetteActivePort"
        port = wait_for(lambda: port_file.exists() and port_file.read_text(), "Firefox")
        yield Firefox(stack.enter_context(socket.create_connection(("127.0.0.1", int(port)))))
