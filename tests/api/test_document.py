"""The OpenAPI document, and whether the server keeps to it."""

import subprocess
import sys
from pathlib import Path

from tests.api.serving import rest, submit
from tests.support.processes import clean_environment

CHECKS = "not_a_server_error,content_type_conformance,response_schema_conformance"


def test_every_error_is_documented_as_a_problem(http):
    paths = http.get("openapi.json").json()["paths"]
    responses = [each for path in paths.values() for route in path.values() for each in route["responses"].items()]

    assert {kind for code, body in responses if code >= "400" for kind in body["content"]} == {
        "application/problem+json"
    }
    assert {"404", "409", "413", "422", "503"} <= set(paths["/v1/runs"]["post"]["responses"])


def test_schemathesis_finds_no_fault(working, http, tmp_path):
    """Requests name a real run, so that they get past 404."""
    run = rest(http, submit(http, "maze"))["id"]
    (tmp_path / "schemathesis.toml").write_text(f'[parameters]\n"path.id" = "{run}"\n"query.wait" = 0\n')
    options = ["--checks", CHECKS, "--phases", "fuzzing", "--seed", "1", "--max-examples", "6", "--mode", "all"]
    keeping_the_run = ["--exclude-operation-id", "delete_run"]

    done = subprocess.run(
        [
            Path(sys.executable).with_name("schemathesis"),
            "run",
            f"{working.address}/v1/openapi.json",
            *options,
            *keeping_the_run,
        ],
        cwd=tmp_path,
        env=clean_environment(NO_PROXY="*"),
        capture_output=True,
        text=True,
    )

    assert done.returncode == 0, done.stdout + done.stderr
