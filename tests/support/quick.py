"""`pytest --quick`: the tests that need no server and no other process.

No list says which they are. A test is skipped at the moment that it or one of its fixtures tries to start a process or
to listen on a socket, so nothing is started. Property-based tests are skipped too, since they would take a third of the
time.
"""

import pytest

WAYS_TO_START = (
    "subprocess.Popen.__init__",
    "multiprocessing.process.BaseProcess.start",
    "os.fork",
    "socket.socket.listen",
)


_tries = []


def skip_instead(*_, **__):
    _tries.append(True)
    pytest.skip("it needs a server or another process")


def _skip_if_tried():
    """A skip that is raised on another thread or in a task, as in a node, only fails that. So it is raised again."""
    _tries.clear()
    try:
        return (yield)
    finally:
        if _tries:
            skip_instead()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup():
    return (yield from _skip_if_tried())


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    return (yield from _skip_if_tried())


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("hypothesis"):
            item.add_marker(pytest.mark.skip("it is property-based"))


@pytest.hookimpl(wrapper=True)
def pytest_runtestloop():
    with pytest.MonkeyPatch.context() as patch:
        for target in WAYS_TO_START:
            patch.setattr(target, skip_instead)
        return (yield)
