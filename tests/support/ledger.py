"""A folder through which a test and its nodes, in whatever process, count calls and open gates."""

import os
from pathlib import Path

from tests.support.waiting import wait_for


class Ledger:
    """A test puts `str(ledger)` in the state under "ledger"; a node gets it back with `Ledger.of(state)`."""

    def __init__(self, folder):
        self.folder = Path(folder)

    @classmethod
    def of(cls, state):
        return cls(state["ledger"])

    def __str__(self):
        return str(self.folder)

    def note(self, name, text=None):
        """Count one call, by default with its process id. Returns how many there have been."""
        with (self.folder / f"{name}.calls").open("a") as file:
            file.write(f"{os.getpid() if text is None else text}\n")
        return self.count(name)

    def notes(self, name):
        path = self.folder / f"{name}.calls"
        return path.read_text().splitlines() if path.exists() else []

    def count(self, name):
        return len(self.notes(name))

    def wait_for_call(self, name, times=1):
        """Returns the note of that call."""
        return wait_for(lambda: self.notes(name)[times - 1 :], f"call {times} of {name}")[0]

    def open(self, gate):
        (self.folder / f"{gate}.open").touch()

    def is_open(self, gate):
        return (self.folder / f"{gate}.open").exists()

    def pass_through(self, gate):
        wait_for(lambda: self.is_open(gate), f"the gate {gate}")
