"""`make assistant`: starts the assistant and all that it needs on loopback, until Ctrl-C. Its data goes with it."""

import os
import secrets
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

EXAMPLES = Path(__file__).absolute().parents[1]


def serve(folder, stack):
    port, api_port = free_port(8000), free_port(8421)
    site, api = f"http://127.0.0.1:{port}", f"http://127.0.0.1:{api_port}"
    # Your own WAVEGRAPH_ variables may name a real cluster.
    env = {name: value for name, value in os.environ.items() if not name.startswith("WAVEGRAPH_")} | {
        "PYTHONPATH": str(EXAMPLES),
        "PYTHONUNBUFFERED": "1",
        "ASSISTANT_API": api,
        "WAVEGRAPH_BLOBS": str(folder / "blobs"),
        "WAVEGRAPH_API_ORIGINS": site,
        "WAVEGRAPH_STREAM_SECRETS": secrets.token_hex(32),
        "WAVEGRAPH_LEASE_SECONDS": "3",  # how long a reader waits before a dead worker's answer starts again
        "WAVEGRAPH_GRACE_SECONDS": "1",
    }

    def start(name, command):
        return stack.enter_context(Process(name, command, folder, env))

    # `dev` is Redis, a coordinator, the API and a worker. The chat gets a worker of its own, which you can kill.
    dev = start("dev", f"wavegraph dev assistant.digest --pool asyncio --port {api_port}")
    url = folder / ".wavegraph/url"
    env["WAVEGRAPH_URL"] = dev.wait_until(lambda: url.exists() and url.read_text().strip())
    worker = start("worker", "wavegraph worker assistant.chat --pool asyncio")
    service = start("service", f"uvicorn assistant.service:app --port {port}")
    dev.wait_until_it_logs("until Ctrl-C")
    worker.wait_until_it_logs(" serves ")
    service.wait_until_it_logs("running on")

    print(f"Their logs are in {folder}. For wavegraph's commands, in another terminal:")
    print(f"  export WAVEGRAPH_URL=$(cat {url})")
    print(f"The runs are at {api}")
    print(f"The assistant is at {site} until Ctrl-C.")
    while True:
        time.sleep(0.1)
        dev.check()
        service.check()
        if (code := worker.popen.poll()) is not None and code <= 0:  # it was stopped or killed
            worker = start("worker", worker.command)
        elif code:
            worker.check()


class Process:
    """A Python module that runs until the `with` block ends."""

    def __init__(self, name, command, folder, env):
        self.command, self.log = command, folder / f"{name}.log"
        with self.log.open("a") as log:
            arguments = [sys.executable, "-m", *command.split()]
            self.popen = subprocess.Popen(arguments, cwd=folder, env=env, stdout=log, stderr=log)
        print(f"pid {self.popen.pid:<8}{command}")

    def wait_until(self, condition):
        while not (value := condition()):
            self.check()
            time.sleep(0.05)
        return value

    def wait_until_it_logs(self, words):
        self.wait_until(lambda: words in self.log.read_text())

    def check(self):
        if self.popen.poll() is not None:
            sys.exit(f"error: `{self.command}` has ended. Its log ends:\n{self.log.read_text()[-2000:]}")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.popen.terminate()
        with suppress(subprocess.TimeoutExpired):
            self.popen.wait(15)
        self.popen.kill()


def free_port(preferred=0):
    try:
        with socket.create_server(("127.0.0.1", preferred)) as probe:
            return probe.getsockname()[1]
    except OSError:
        if not preferred:
            raise
        return free_port()


def main():
    sys.stdout.reconfigure(line_buffering=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), TemporaryDirectory(prefix="assistant-") as folder, ExitStack() as stack:
        serve(Path(folder), stack)


if __name__ == "__main__":
    main()
