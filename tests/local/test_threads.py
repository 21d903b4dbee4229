"""The threads that plain nodes run on."""

import contextvars
import multiprocessing
import threading

import pytest

from tests.support.waiting import PATIENCE, wait_for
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
