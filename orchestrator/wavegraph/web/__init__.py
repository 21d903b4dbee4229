"""The HTTP API: a stateless layer over `AsyncClient`. It needs the extra `web`.

app        puts the parts together
access     says who may do what, and `guard` holds every request to it
runs       is the routes of runs, `cluster` the rest, and `shapes` their bodies
streams    is a run's events as server-sent events
problems   is how any error is answered
server     is the process
"""

from wavegraph.web.app import create_app

__all__ = ["create_app"]
