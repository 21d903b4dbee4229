"""`submit_on_commit`, and the manual's recipe for a crash just after the commit."""

import json
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

from tests.manual.pages import files_on
from tests.support.processes import ROOT, clean_environment
from tests.support.waiting import PATIENCE


def test_only_a_commit_submits_and_the_recipe_rescues_the_run_that_a_crash_lost(cluster, tmp_path):
    (tmp_path / "store.py").write_text(files_on(ROOT / "docs/django.md")["store.py"])
    cluster.coordinator(wait=False)
    cluster.worker(tmp_path / "store.py", pool="threads")
    rescue = cluster.client.schedule("rescue")
    rescue.pause()
    for early in cluster.client.runs("rescue"):  # A minute may have begun just now.
        cluster.client.get(early.id).result(PATIENCE)

    command, env = [sys.executable, "-m", "tests.host.committing", tmp_path], clean_environment(**cluster.env)
    done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True, timeout=PATIENCE)

    assert done.returncode == -signal.SIGKILL, done.stderr
    assert json.loads(done.stdout) == {
        "before the commit": False,
        "after the commit": True,
        "after a savepoint's rollback": False,
        "after a rollback": False,
        "outside a transaction": True,
        "the input": ["first"],
        "refresh": ["look"],
        "refusals": [*[["InvalidInput", True]] * 6, ["UnknownGraph", True], ["RunConflict", False], None],
    }
    before = {run.id for run in cluster.client.runs("order")}
    assert "order-2" not in before

    assert rescue.trigger().result(PATIENCE)["_status"] == "done"

    assert cluster.client.get("order-2").result(PATIENCE)["total"] == 36
    assert {run.id for run in cluster.client.runs("order")} == before | {"order-2"}
    with closing(sqlite3.connect(tmp_path / "db")) as database:
        assert database.execute("select id, submitted from store_order").fetchall() == [(1, True), (2, True)]
