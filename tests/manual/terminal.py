"""Types lines into bash as a reader would, with another terminal for each command that stays."""

import json
import os
import re
import shlex
import signal
import sys
from pathlib import Path

from tests.support.processes import Process, clean_environment

READY = {"dev": "Serving", "coordinator": "is ready", "worker": "serves", "serve": "http://"}


class Terminal:
    def __init__(self, cluster):
        self.folder = cluster.folder / "home"
        self.folder.mkdir()
        self.write(".curlrc", "fail\nnoproxy = *\n")
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        self.env = clean_environment(**cluster.env, PATH=path, CURL_HOME=self.folder)
        self.swaps = {r"redis://[\w.]+:6379/0": cluster.url}
        """Patterns for the addresses in a sample, and those of the test's own servers."""
        self.said = []
        self.dev = None
        self._cluster = cluster

    def write(self, name, text):
        (self.folder / name).parent.mkdir(exist_ok=True)
        (self.folder / name).write_text(text)

    def type(self, line):
        line = re.sub(r"( &)? *( # .*)?$", "", line)
        for pattern, ours in self.swaps.items():
            line = re.sub(pattern, ours, line)
        assert not re.search(r"(localhost|127\.0\.0\.1|\.internal):(6379|8421|4318|8080)\b", line), "not our server"

        program, verb, *_ = line.split()
        if program == "export":
            show = shlex.join([sys.executable, "-c", "import json, os; print(json.dumps(dict(os.environ)))"])
            self.env = json.loads(self._finish(f"{line}; {show}"))
            self.env["WAVEGRAPH_PREFIX"] = self._cluster.prefix * (self.env["WAVEGRAPH_URL"] == self._cluster.url)
        elif program == "wavegraph" and verb in READY:
            process = self._start(f"exec {line}{' --port 0' * (verb in ('dev', 'serve'))}").wait_for_line(READY[verb])
            if verb == "serve":
                self.swaps[r"(localhost|127\.0\.0\.1):8421"] = re.search(r"http://([\d.:]+)", process.output())[1]
            if verb == "dev":
                self.dev = process
        else:
            self.said.append(self._finish(line))

    def stop_dev(self):
        """Press Ctrl-C in its terminal. It has a process group of its own to end."""
        if dev := self.dev:
            self.dev = None
            dev.signal_group(signal.SIGINT)
            dev.wait()

    def _finish(self, line):
        process = self._start(line)
        assert process.wait() == 0, f"{line}\n{process.output()}"
        return process.output()

    def _start(self, line):
        processes = self._cluster.processes
        log = self._cluster.folder / f"typed-{len(processes)}.log"
        processes.append(Process(["bash", "-c", line], log, self.env, self.folder))
        return processes[-1]
