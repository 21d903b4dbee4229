"""Living beside a user's own Celery app, in Django."""

import base64
import json

import pytest

from tests.faults.trials import POOLS, assert_calm, rigged_coordinator
from tests.support.redis_server import RedisServer
from tests.support.waiting import PATIENCE


@pytest.mark.parametrize("pool", POOLS)
def test_neither_app_disturbs_the_other(cluster, tmp_path, pool):
    with RedisServer(tmp_path / "theirs") as theirs:
        environment = {
            **{f"CELERY_{name}_URL": theirs.url for name in ("BROKER", "BROKER_READ", "BROKER_WRITE")},
            "CELERY_RESULT_BACKEND": theirs.url,
            "CELERY_CONFIG_MODULE": "tests.faults.site.celeryconfig",
            "CELERY_LOG_LEVEL": "INFO",
            "CELERY_LOG_FILE": str(tmp_path / "theirs.log"),
        }
        cluster.env |= environment | {"DJANGO_SETTINGS_MODULE": "tests.faults.site.settings"}
        worker = cluster.worker("tests.faults.site.flows", pool=pool, concurrency=2, wait=False)
        rigged_coordinator(cluster, "no_sweep")  # so that the chords must work too
        worker.wait_for_line("serves")

        result = cluster.client.submit("site").result(PATIENCE)

        assert result["errors"] == {}
        assert (result["answer"], result["app"], result["tasks"]) == (42, "site", ["bound", "shared"])
        assert (result["acks_late"], result["environment"]) == (False, environment)
        assert result["hooks"] == [["plain", True], ["async", True]]
        messages = [json.loads(text) for text in theirs.client.lrange("theirs", 0, -1)]
        assert sorted(
            (each["headers"]["task"], *json.loads(base64.b64decode(each["body"]))[0]) for each in messages
        ) == [(task, origin) for task in ("bound", "shared") for origin in ("async", "plain", "thread")]
        assert {each["headers"]["parent_id"] for each in messages} == {None}
        assert [key for key in theirs.client.scan_iter() if not key.endswith("theirs")] == []
        assert not (tmp_path / "theirs.log").exists()
        assert_calm(worker)
