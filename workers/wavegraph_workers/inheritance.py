"""What a prefork child inherits from the user's imports: random state that it would share, and no threads.

This module restarts log listeners and executors, and reseeds global generators. It warns about the rest.
"""

from __future__ import annotations

import logging
import multiprocessing.util
import os
import queue
import random
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from logging.handlers import QueueListener
from typing import Any

from celery import signals

logger = logging.getLogger("wavegraph")

_RESTART_THEIR_THREADS = ("opentelemetry.", "sentry_sdk.", "wavegraph.")
_FLUSH_SECONDS = 5


def prepare_to_fork() -> None:
    """Call it once in the parent, after the user's imports and before the pool starts."""
    listeners, executors, lost = [], [], []
    for thread in threading.enumerate():
        match owner := _owner(thread):
            case QueueListener():
                listeners.append(owner)
            case ThreadPoolExecutor():
                executors.append(owner)
            case _ if not _is_harmless(thread):
                lost.append(f"{thread.name!r} in {_code_of(thread)}")
    if lost:
        logger.warning(
            "threads that were started at import do not run in the pool's processes: %s. "
            "If nodes need them, start them in an on_worker_start hook, or use --pool threads.",
            ", ".join(lost),
        )
    if shared := sorted(_generators()):
        logger.warning(
            "random generators that were made at import give the same numbers in each of the pool's processes: %s. "
            "Make them in an on_worker_start hook or in the node, or use --pool threads.",
            ", ".join(shared),
        )

    def repair(**_: object) -> None:
        # billiard runs only its own hooks. Without these, a `multiprocessing.Queue` that the parent used sends nothing.
        multiprocessing.util._run_after_forkers()  # type: ignore[attr-defined]
        for listener in listeners:
            _restart(listener)
        for executor in executors:
            _forget_threads(executor)

    parent = os.getpid()
    # Reseed at the fork, so that it does not undo a seed from the user's `worker_process_init` handler.
    os.register_at_fork(after_in_child=lambda: _reseed() if os.getppid() == parent else None)
    signals.worker_process_init.connect(repair, weak=False)


def _reseed() -> None:
    """Do for other libraries' global generators what Python does for `random`."""
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()


def _generators() -> Iterator[str]:
    """The module variables that hold a generator. We leave those alone, since a fixed seed may be their purpose."""
    kinds: tuple[type, ...] = (random.Random,)
    if numpy_random := sys.modules.get("numpy.random"):
        kinds += (numpy_random.Generator, numpy_random.RandomState)
    for module_name, module in sys.modules.copy().items():
        if module_name.partition(".")[0] in (*sys.stdlib_module_names, "numpy") or type(module) is not type(sys):
            continue
        for name, value in vars(module).copy().items():
            kind = type(value)  # `isinstance` would evaluate a lazy object
            if issubclass(kind, kinds) and not issubclass(kind, random.SystemRandom):
                yield f"{module_name}.{name}"


def _owner(thread: threading.Thread) -> object:
    """The object that the thread works for. Neither a listener nor an executor has a public way to be found."""
    if _code_of(thread) == "concurrent.futures.thread._worker":
        return thread._args[0]()  # type: ignore[attr-defined]
    return getattr(getattr(thread, "_target", None), "__self__", None)


def _code_of(thread: threading.Thread) -> str:
    code = getattr(thread, "_target", None) or thread
    named = code if hasattr(code, "__qualname__") else type(code)
    return f"{named.__module__}.{named.__qualname__}"


def _is_harmless(thread: threading.Thread) -> bool:
    """Whether it is the main thread, ours, or one that its library starts again in a child."""
    return (
        thread is threading.main_thread()
        or thread.name.startswith(("wavegraph-", "QueueFeederThread"))
        or _code_of(thread).startswith(_RESTART_THEIR_THREADS)
    )


def _restart(listener: Any) -> None:
    """Give a log listener a thread in this process, and an empty queue: the parent writes what was in it."""
    records = listener.queue
    if listener._thread is None or listener._thread.is_alive():  # the user's own handler stopped or restarted it
        return
    if isinstance(records, queue.Queue):
        queue.Queue.__init__(records, records.maxsize)  # its locks still count the parent's thread as a waiter
    elif isinstance(records, queue.SimpleQueue):
        while not records.empty():
            records.get()
    else:  # a queue between processes, which the parent's listener goes on reading
        return
    listener._thread = None
    listener.start()
    thread = listener._thread

    def flush(**_: object) -> None:
        listener.enqueue_sentinel()
        thread.join(_FLUSH_SECONDS)

    signals.worker_process_shutdown.connect(flush, weak=False)


def _forget_threads(executor: Any) -> None:
    """Have an executor start new threads. It would leave its jobs to the parent's idle ones, and so never run them."""
    executor._threads = set()
    executor._idle_semaphore = threading.Semaphore(0)
    executor._work_queue = queue.SimpleQueue()
