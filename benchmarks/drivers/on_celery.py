"""Celery alone. Arguments: Redis's URL, and `chords` or `tasks`."""

import sys

from benchmarks.bare_chords import BareChords, PlainTasks
from benchmarks.drivers.serving import serve

if __name__ == "__main__":
    url, kind = sys.argv[1:]
    serve({"chords": BareChords, "tasks": PlainTasks}[kind](url).run, "celery", "kombu", "redis", "hiredis")
