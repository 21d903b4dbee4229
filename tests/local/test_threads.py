"""The threads that plain nodes run on."""

import contextvars
import multiprocessing
import queue
import sys
import threading

import pytest

from tests.support.waiting import PATIENCE, wait_for
from wavegraph.nodes import threads
from wavegraph.nodes.threads import in_thread


def test_no_job_waits_for_another():
    for width in (1, 200, 3, 250):  # so that some find idle threads, and some too few
        barrier = threading.Barrier(width, timeout=PATIENCE)
        futures = [in_thread(barrier.wait) for _ in range(width)]

        assert sorted(future.result(PATIENCE) for future in futures) == list(range(width))


def test_threads_are_used_again_and_leave_when_idle():
    before = set(threading.enumerate())

    started = {in_thread(threading.current_thread).result(PATIENCE) for _ in range(200)} - before

    assert len(started) < 100
    wait_for(lambda: not any(thread.is_alive() for thread in started), "the idle threads to leave")


@pytest.fixture
def pool(monkeypatch):
    """One with no threads yet."""
    monkeypatch.setattr(threads, "_POOL", threads.ThreadPool())


def test_no_job_is_left_behind_while_threads_come_and_go(pool, monkeypatch):
    monkeypatch.setattr(threads, "_IDLE_SECONDS", 0.0001)

    def pairs():
        for _ in range(300):
            barrier = threading.Barrier(2, timeout=PATIENCE)
            yield sum(future.result(PATIENCE) for future in [in_thread(barrier.wait), in_thread(barrier.wait)])

    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        totals = [in_thread(lambda: sum(pairs())) for _ in range(4)]
        assert [total.result(PATIENCE) for total in totals] == [300] * 4
    finally:
        sys.setswitchinterval(usual)


def test_jobs_in_a_row_have_the_same_thread(pool, monkeypatch):
    monkeypatch.setattr(threads, "_IDLE_SECONDS", PATIENCE)

    assert len({in_thread(threading.current_thread).result(PATIENCE) for _ in range(100)}) == 1


def test_without_a_thread_a_job_is_refused(pool, monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    gate, ran = threading.Barrier(2, timeout=PATIENCE), queue.SimpleQueue()
    busy = in_thread(lambda: (gate.wait(), gate.wait()))
    gate.wait()
    monkeypatch.setattr(threading.Thread, "start", refuse)

    with pytest.raises(RuntimeError, match="can't start"):
        in_thread(lambda: ran.put("job"))
    gate.wait()

    assert busy.result(PATIENCE) and ran.empty()


def test_a_job_sees_its_callers_context_and_no_earlier_jobs():
    variable = contextvars.ContextVar("variable")
    variable.set("the caller's")

    assert {in_thread(lambda: variable.set("a job's").old_value).result(PATIENCE) for _ in range(20)} == {
        "the caller's"
    }


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_does_not_count_on_its_parents_threads():
    in_thread(int).result(PATIENCE)
    child = multiprocessing.get_context("fork").Process(target=lambda: in_thread(int).result(PATIENCE))

    child.start()
    child.join()

    assert child.exitcode == 0


def test_a_bounded_pool_runs_its_backlog_in_order_and_skips_what_was_cancelled():
    pool, gate, ran = threads.ThreadPool(1), threading.Event(), []
    first = pool.submit(gate.wait)
    waiting = [pool.submit(lambda number=number: ran.append((number, threading.get_ident()))) for number in range(4)]

    assert (pool.is_full, first.cancel(), waiting[1].cancel()) == (True, False, True)
    gate.set()
    waiting[-1].result(PATIENCE)

    assert [number for number, _ in ran] == [0, 2, 3]
    assert len({thread for _, thread in ran}) == 1
