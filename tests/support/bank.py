"""A bank that honours idempotency keys. Its books are a file, so that every process of a test sees the same."""

import sqlite3
from contextlib import closing


class Bank:
    """A key is charged at most once. Voiding it refunds that charge, or refuses it if it comes later."""

    def __init__(self, folder):
        self._path = f"{folder}/bank.sqlite"
        self._execute("CREATE TABLE IF NOT EXISTS keys (key TEXT PRIMARY KEY, amount INT, voided INT)")

    @classmethod
    def of(cls, state):
        return cls(state["ledger"])

    def charge(self, key, amount):
        self._execute("INSERT OR IGNORE INTO keys VALUES (?, ?, 0)", key, amount)
        return f"ch_{key}"

    def void(self, key):
        self._execute("INSERT INTO keys VALUES (?, NULL, 1) ON CONFLICT (key) DO UPDATE SET voided = 1", key)

    def reset(self):
        self._execute("DELETE FROM keys")

    @property
    def charges(self):
        """The amounts that were charged and stand."""
        return self._amounts(voided=0)

    @property
    def refunds(self):
        return self._amounts(voided=1)

    def _amounts(self, voided):
        return sorted(row[0] for row in self._execute("SELECT amount FROM keys WHERE amount AND voided = ?", voided))

    def _execute(self, statement, *values):
        with closing(sqlite3.connect(self._path, timeout=30, isolation_level=None)) as connection:
            connection.execute("PRAGMA synchronous = OFF")
            return connection.execute(statement, values).fetchall()
