"""`--quick` runs a test that needs nothing, and skips each way of starting a server before it takes effect."""

import subprocess
import sys

from tests.support.processes import ROOT

TESTS = """
import concurrent.futures, multiprocessing, os, pathlib, socket, subprocess

def test_nothing(): pass
def test_a_fixture(redis_server): pass
def test_a_command(): subprocess.run(["touch", "started"])
def test_a_child(): multiprocessing.get_context("spawn").Process(target=pathlib.Path("started").touch).start()
def test_a_fork(): os.fork() or os._exit(0)
def test_a_thread(): assert not concurrent.futures.ThreadPoolExecutor().submit(test_a_command).exception()
def test_a_socket(): socket.create_server(("127.0.0.1", 0))
"""


def test_it_starts_nothing(tmp_path):
    (tmp_path / "test_it.py").write_text(TESTS)
    command = [sys.executable, "-m", "pytest", "-p", "tests.conftest", "--quick", "--basetemp", "temporary"]

    done = subprocess.run(command, cwd=tmp_path, env={"PYTHONPATH": str(ROOT)}, capture_output=True, text=True)

    assert "1 passed, 6 skipped" in done.stdout, done.stdout + done.stderr
    assert not [*tmp_path.rglob("started"), *tmp_path.rglob("appendonly*")]
