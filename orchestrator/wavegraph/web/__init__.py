"""The HTTP API: a stateless layer over `AsyncClient`. It needs the extra `web`.

app        puts the parts together, and `services` hands them to the routes
access     says who may do what, and `guard` holds every request to it
runs       is the routes of runs, `cluster` the rest, `shapes` their bodies, and `writing` their JSON
streams    is a run's events as server-sent events
problems   is how any error is answered, and `openapi` says so in the document
questions  is a question as the page and the API show it
session    is signing in
metrics    is for Prometheus, and `page` for people
server     is the process, and `closing` how it stops
"""

from wavegraph.web.app import create_app

__all__ = ["create_app"]
