"""The HTTP API: a stateless layer over `AsyncClient`. It needs the extra `web`.

app        builds the app, and `services` hands its shared parts to the routes
access     defines tokens, which give `roles`; `rules` says what each route needs, and `guard` checks every request
runs       has the routes of runs, `signals` those that send signals, and `cluster` the others
finding    has those that list, count and group runs, and `bulk` those that act on many
blobs      has those that upload and download files
series     has the routes of a series
schedules  has the routes of schedules
pauses     has those that pause and resume graphs, and `audit` that of the audit log
cache      has the route that clears the cache
schemas    defines their parameters and bodies, and `encoding` writes their JSON
questions  describes a question for the page and the API
streams    sends events as server-sent events
end_users  has the routes of stream tokens; `redaction` says what they show, and `query_tokens` keeps them out of logs
problems   turns any error into a response, and `openapi` documents those
session    signs browsers in and out
metrics    serves Prometheus, and `page` serves people
server     runs the app with uvicorn, and `shutdown` ends its open streams
"""

from wavegraph.web.app import create_app

__all__ = ["create_app"]
