"""What each route asks of its caller. A route says so once, with `requires` beneath its own decorator:

    @router.post("/runs/{id}/cancel")
    @requires("operate", of_run)

`Guard` turns away a caller who has that role for no graph, before the body is read. `authorize` then finds the graph
that the request is about, and checks the role for it. A route that says nothing is closed to every limited token.
"""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeAlias, TypeVar
from urllib.parse import unquote

from fastapi import APIRouter, Depends, FastAPI, Request
from fastapi.routing import APIRoute

from wavegraph.client import AsyncRun
from wavegraph.exceptions import UnknownRun
from wavegraph.values.submission import check_id
from wavegraph.web.problems import Refusal
from wavegraph.web.roles import CALLER, ROLES, Caller, Role
from wavegraph.web.schemas import Segment
from wavegraph.web.services import Services, TheClient

F = TypeVar("F", bound=Callable[..., Any])

READS = ("GET", "HEAD")

Need: TypeAlias = Role | Literal["nothing", "stream_token", "upload", "everything"]
Subject: TypeAlias = Callable[[Request], Awaitable[Sequence[str] | None]]
"""Finds the graphs that a request is about. `None` means all."""

_UPLOADERS: tuple[Role, ...] = ("submit", "answer", "operate")
"""A blob belongs to no graph until a run refers to it, so any of these for any graph lets a caller upload."""

_RUN = "wavegraph.run"


async def of_all_graphs(request: Request) -> None:
    """The subject of a route that cannot keep one graph apart from the others."""


async def of_run(request: Request) -> list[str]:
    """The graph of the run that the path names as `id`, or else the query as `run`."""
    run_id = unquote(request.path_params.get("id", "")) or request.query_params.get("run", "")
    run = request.scope[_RUN] = await _services(request).client.get(run_id)
    if not caller_of(request).knows(graph := (await run.summary()).graph):
        raise UnknownRun
    return [graph]


async def of_series(request: Request) -> list[str]:
    """The graph of the series that the path names as `name`. Before its first run it has none."""
    name = check_id(unquote(request.path_params["name"]), "a series' name")
    graph = (await asyncio.to_thread(_services(request).cluster.series.head, name)).graph
    if graph and not caller_of(request).knows(graph):
        raise Refusal(403, "forbidden", "this token has no role for the graph of that series")
    return [graph] if graph else []


async def of_graph(request: Request) -> list[str]:
    """The graph that the path names as `graph`, or else as `name`."""
    return [unquote(request.path_params.get("graph") or request.path_params["name"])]


async def of_body(request: Request) -> list[str] | None:
    """The graph that the body names as `graph`."""
    with suppress(ValueError, TypeError, KeyError):
        if isinstance(graph := (await request.json())["graph"], str):
            return [graph]
    return None


@dataclass(frozen=True)
class Rule:
    needs: Need
    subject: Subject | Literal["own_graphs"] = of_all_graphs
    """With "own_graphs", the role for any graph will do, and the route keeps to those of `graphs_for`."""

    @property
    def role(self) -> Role | None:
        return next((role for role in ROLES if role == self.needs), None)

    def check_roles(self, caller: Caller | None) -> None:
        """The part of the check that needs neither the body nor Redis."""
        if self.needs in ("nothing", "stream_token"):
            return
        if caller is None:
            raise Refusal(401, "unauthorized", "send a valid token as 'Authorization: Bearer TOKEN', or sign in")
        if self.needs == "upload":
            if not any(role in caller.roles for role in _UPLOADERS):
                require(caller, "submit")
        elif self.role not in caller.roles:
            for role in [self.role] if self.role else ROLES:
                require(caller, role)


def requires(needs: Need, subject: Subject | Literal["own_graphs"] = of_all_graphs) -> Callable[[F], F]:
    def declare(endpoint: F) -> F:
        vars(endpoint)["rule"] = Rule(needs, subject)
        return endpoint

    return declare


def require(caller: Caller, role: Role, graph: str | None = None) -> None:
    """Refuse a caller who lacks the role for this graph or, with `None`, for all graphs."""
    if caller.may(role, graph):
        return
    if role in caller.roles:
        where = "all graphs" if graph is None else f"the graph {graph!r}"
        raise Refusal(403, "forbidden", f"this token lacks the role {role!r} for {where}")
    if [*caller.roles] == ["signal"]:
        raise Refusal(403, "signal_only", "this token may only send signals")
    if [*caller.roles] == ["read"]:
        raise Refusal(403, "read_only", "this token is read-only")
    raise Refusal(403, "forbidden", f"this token lacks the role {role!r}")


async def authorize(request: Request) -> None:
    rule, caller = _rule_of(request.scope["endpoint"], request.method), request.scope[CALLER]
    rule.check_roles(caller)
    if rule.role and rule.subject != "own_graphs" and not caller.may(rule.role):
        graphs = await rule.subject(request)
        for graph in [None] if graphs is None else graphs:
            require(caller, rule.role, graph)


def graphs_for(request: Request, named: str | None = None) -> tuple[str, ...] | None:
    """What a route with "own_graphs" keeps to: the graph that is named, or else the caller's. `None` means all."""
    caller, role = caller_of(request), _rule_of(request.scope["endpoint"], request.method).role
    assert role is not None
    if named is None:
        return caller.graphs(role)
    require(caller, role, named)
    return (named,)


class RuledApp(FastAPI):
    """Knows each route's rule ahead of routing, and runs `authorize` before each."""

    def __init__(self, **options: Any) -> None:
        self.included: list[tuple[str, APIRouter]] = []
        super().__init__(dependencies=[Depends(authorize)], **options)

    def include_router(self, router: APIRouter, *, prefix: str = "", **options: Any) -> None:
        self.included.append((prefix, router))
        super().include_router(router, prefix=prefix, **options)

    def rule_for(self, method: str, path: str) -> Rule:
        if path == self.openapi_url:
            return Rule("read", "own_graphs")
        return _rule_of(next(self._endpoints(method, path), None), method)

    def _endpoints(self, method: str, path: str) -> Iterator[object]:
        for prefix, router in self.included:
            rest = path.removeprefix(prefix)
            for route in router.routes if path.startswith(prefix) else ():
                if isinstance(route, APIRoute) and method in (route.methods or ()) and route.path_regex.match(rest):
                    yield route.endpoint


def _rule_of(endpoint: object, method: str) -> Rule:
    return getattr(endpoint, "rule", None) or Rule("read" if method in READS else "everything")


def caller_of(request: Request) -> Caller:
    caller: Caller = request.scope[CALLER]
    return caller


def _services(request: Request) -> Services:
    services: Services = request.app.state.services
    return services


async def _caller(request: Request) -> Caller:
    return caller_of(request)


async def _run(request: Request, client: TheClient, id: Segment) -> AsyncRun:
    """The very run that `of_run` judged, if it was asked. Another may have taken the id since."""
    run: AsyncRun = request.scope.get(_RUN) or await client.get(id)
    return run


async def _queried_run(request: Request, client: TheClient, run: str) -> AsyncRun:
    return await _run(request, client, run)


TheCaller = Annotated[Caller, Depends(_caller)]
TheRun = Annotated[AsyncRun, Depends(_run)]
TheQueriedRun = Annotated[AsyncRun, Depends(_queried_run)]
