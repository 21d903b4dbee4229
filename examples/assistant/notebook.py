"""The team's notebook. A file in the current folder stands in for your own database."""

import sqlite3
import time
from contextlib import closing


def query(sql, *values):
    with (
        closing(sqlite3.connect("notebook.db", timeout=30)) as database,
        database,
    ):
        database.row_factory = sqlite3.Row
        database.execute("create table if not exists notes (key text primary key, title text, text text, saved real)")
        return [dict(row) for row in database.execute(sql, values)]


def add(title, text, *, key):
    """A tool that was in flight when its worker died runs again, so a note is added once for each key."""
    query("insert or ignore into notes values (?, ?, ?, ?)", key, title, text, time.time())


def between(start, end):
    sql = "select title, text from notes where saved >= ? and saved < ? order by saved"
    return query(sql, start.timestamp(), end.timestamp())
