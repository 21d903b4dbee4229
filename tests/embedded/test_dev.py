import re
import signal
import stat

import httpx2

from tests.embedded.commands import GRAPHS, descendants, started, the_one_error, wait_until_gone, wavegraph
from tests.support.waiting import PATIENCE
from wavegraph import Client


def test_dev_has_its_folder_to_itself_and_a_run_outlasts_its_crash(tmp_path, ledger):
    url_file = tmp_path / ".wavegraph/url"
    lease = {"WAVEGRAPH_LEASE_SECONDS": 3}
    with started("dev", GRAPHS, cwd=tmp_path, **lease) as first:
        first.wait_for_line("Serving")
        url = url_file.read_text().strip()
        assert url in first.output().splitlines()
        assert stat.S_IMODE(url_file.stat().st_mode) == 0o600
        assert "another local cluster is using" in the_one_error(wavegraph("dev", GRAPHS, cwd=tmp_path))
        with Client(url) as client:
            client.submit("held", {"ledger": str(ledger)}, run_id="kept")
        ledger.wait_for_call("hold")
        processes = descendants(first.pid)
        first.kill()
        wait_until_gone(processes)

    ledger.open("hold")
    with started("dev", GRAPHS, cwd=tmp_path, **lease) as second, Client(url) as client:
        second.wait_for_line("Serving")
        result = client.get("kept").result(PATIENCE)
        address = re.search(r"the API are at (\S+)", second.output())[1]
        assert httpx2.get(f"{address}/v1/runs/kept", trust_env=False).json()["status"] == "done"
        assert [check for check in client.doctor() if check.verdict != "ok"] == []
        processes = descendants(second.pid)
        second.signal_group(signal.SIGINT)

        assert (result["_status"], result["held"], ledger.count("first")) == ("done", True, 1)
        assert second.wait() == 0
        wait_until_gone(processes)
