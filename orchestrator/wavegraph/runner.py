"""`Runner`: run a graph in this process from async code, and carry it on from a checkpoint in any other."""

from __future__ import annotations

import gc
from collections.abc import AsyncGenerator, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any
from uuid import uuid4

from pydantic import BaseModel

from wavegraph.checkpoints import Checkpointer, checkpointer_at
from wavegraph.checkpoints.encrypted import Encrypting
from wavegraph.exceptions import GraphError, InvalidInput, UnknownGraph, UnknownRun
from wavegraph.graph.builder import Graph, graphs_named, program_of
from wavegraph.local.background_run import BackgroundRun
from wavegraph.local.checkpoint import RunCheckpoint
from wavegraph.local.opened_run import OpenedRun, only_question, open_run, reopen
from wavegraph.local.signals import Signals
from wavegraph.model.events import GraphStreamEvent, Plugin
from wavegraph.model.rows import RunRow
from wavegraph.model.state import State
from wavegraph.nodes.program import Program
from wavegraph.values.submission import check_id, check_private
from wavegraph.values.versions import legacy_version_of


class Runner:
    """Async nodes run on the caller's loop. `checkpointer` may be a URL, and `thread_id` is the run's id."""

    @staticmethod
    async def arun_graph(
        graph: Graph,
        initial_state: State | BaseModel | None = None,
        checkpointer: Checkpointer | str | None = None,
        thread_id: str | None = None,
        plugins: Iterable[Plugin] = (),
        *,
        signals: Signals | None = None,
        refresh: Sequence[str] = (),
    ) -> State:
        """Run until the graph ends or pauses, and return the result. If the thread exists, go on from it.

        If the graph has `carry`, an `initial_state` starts the thread's next run instead.
        """
        run = _new_run(_program(graph), initial_state, checkpointer, thread_id, plugins, signals, refresh)
        return await run.result()

    @staticmethod
    def arun_graph_streamed(
        graph: Graph,
        initial_state: State | BaseModel | None = None,
        checkpointer: Checkpointer | str | None = None,
        thread_id: str | None = None,
        plugins: Iterable[Plugin] = (),
        *,
        signals: Signals | None = None,
        refresh: Sequence[str] = (),
    ) -> AsyncGenerator[GraphStreamEvent, None]:
        """`arun_graph`, as events. Leaving the stream early stops the run where it can be resumed."""
        return _new_run(_program(graph), initial_state, checkpointer, thread_id, plugins, signals, refresh).stream()

    @staticmethod
    async def arun_graph_from_checkpoint(
        checkpointer: Checkpointer | str,
        thread_id: str,
        input: Any = ...,
        *,
        answers: Mapping[str, object] | None = None,
        signals: Signals | None = None,
        graph: Graph | None = None,
        private: State | None = None,
        plugins: Iterable[Plugin] = (),
    ) -> State:
        """Carry a run on. `input`, even `None`, answers its one open question; `answers` names questions by id."""
        opener = _resume(checkpointer, thread_id, input, answers, signals, graph, private)
        return await BackgroundRun(thread_id, opener, plugins).result()

    @staticmethod
    def arun_graph_from_checkpoint_streamed(
        checkpointer: Checkpointer | str,
        thread_id: str,
        input: Any = ...,
        *,
        answers: Mapping[str, object] | None = None,
        signals: Signals | None = None,
        graph: Graph | None = None,
        private: State | None = None,
        plugins: Iterable[Plugin] = (),
        after: int | None = None,
    ) -> AsyncGenerator[GraphStreamEvent, None]:
        """`arun_graph_from_checkpoint`, as events: from the first unread one, or from the one after `seq` `after`."""
        opener = _resume(checkpointer, thread_id, input, answers, signals, graph, private)
        return BackgroundRun(thread_id, opener, plugins).stream(after)


def _new_run(
    program: Program,
    state: object,
    checkpointer: Checkpointer | str | None,
    given: str | None,
    plugins: Iterable[Plugin],
    signals: Signals | None,
    refresh: Sequence[str],
) -> BackgroundRun:
    thread_id = uuid4().hex if given is None else given
    return BackgroundRun(thread_id, _start(program, state, checkpointer, thread_id, signals, refresh), plugins)


@contextmanager
def _start(
    program: Program,
    state: object,
    checkpointer: Checkpointer | str | None,
    thread_id: str,
    signals: Signals | None,
    refresh: Sequence[str],
) -> Iterator[tuple[Program, OpenedRun, RunCheckpoint | None]]:
    with nullcontext() if checkpointer is None else _checkpoint_of(checkpointer, thread_id) as checkpoint:
        opened = open_run(
            program, state, checkpoint, run_id=thread_id, signals=signals, is_thread=True, refresh=refresh
        )
        yield program, opened, checkpoint


@contextmanager
def _resume(
    checkpointer: Checkpointer | str,
    thread_id: str,
    input: Any,
    answers: Mapping[str, object] | None,
    signals: Signals | None,
    graph: Graph | None,
    private: State | None,
) -> Iterator[tuple[Program, OpenedRun, RunCheckpoint | None]]:
    if input is not ... and answers is not None:
        raise InvalidInput("give input or answers, not both")
    with _checkpoint_of(checkpointer, thread_id) as checkpoint:
        record = checkpoint.load()
        if record is None:
            raise UnknownRun(f"the checkpointer has no thread {thread_id!r}. Start it with Runner.arun_graph.")
        if input is not ...:
            answers = {only_question(record): input}
        program = _program(_graph_of(record.run) if graph is None else graph)
        yield program, reopen(program, record, checkpoint, check_private(private), answers, signals=signals), checkpoint


@contextmanager
def _checkpoint_of(checkpointer: Checkpointer | str, thread_id: str) -> Iterator[RunCheckpoint]:
    check_id(thread_id, "thread_id")
    if isinstance(checkpointer, type) or not isinstance(checkpointer, Checkpointer | str):
        raise InvalidInput(
            "checkpointer must be a URL, such as 'file:runs', or an object with the methods load and save, "
            f"not {type(checkpointer).__name__}"
        )
    with checkpointer_at(checkpointer) if isinstance(checkpointer, str) else nullcontext(checkpointer) as store:
        name = f"the thread {thread_id!r}"
        yield RunCheckpoint(Encrypting(store, name), thread_id, name)


def _program(graph: object) -> Program:
    if not isinstance(graph, Graph):
        raise InvalidInput(f"graph must be a Graph, not {type(graph).__name__}")
    return program_of(graph)


def _graph_of(run: RunRow) -> Graph:
    """Find the run's graph by name, and by version if several have that name. Raise if that leaves a doubt."""
    if len(graphs_named(run.graph)) > 1:
        gc.collect()  # a graph that was redefined may linger in a reference cycle
    named = graphs_named(run.graph)
    if not named:
        raise UnknownGraph(
            f"the thread {run.id!r} is a run of {run.graph!r}, and this process has no graph of that name. "
            "Import the module that defines it, or pass graph=."
        )
    fitting = named if len(named) == 1 else [graph for graph in named if run.version in _versions(graph)]
    if len(fitting) != 1:
        raise UnknownGraph(f"this process has {len(named)} graphs named {run.graph!r}. Say which with graph=.")
    return fitting[0]


def _versions(graph: Graph) -> list[str]:
    try:
        topology = program_of(graph).topology
    except GraphError:
        return []
    return [topology.version, legacy_version_of(topology)]
