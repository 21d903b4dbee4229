"""`pytest --quick`: the tests that need no server and no other process.

No list says which they are. A test is skipped at the moment that it or one of its fixtures tries to start a process or
to listen on a socket, so nothing is started.
"""

import pytest

WAYS_TO_START = (
    "subprocess.Popen.__init__",
    "multiprocessing.process.BaseProcess.start",
    "os.fork",
    "socket.socket.listen",
)


def skip_instead(*_, **__):
    pytest.skip("it needs a server or another process")


@pytest.hookimpl(wrapper=True)
def pytest_runtestloop():
    with pytest.MonkeyPatch.context() as patch:
        for target in WAYS_TO_START:
            patch.setattr(target, skip_instead)
        return (yield)
