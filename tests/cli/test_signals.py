from uuid import uuid4

import pytest

from tests.client.helpers import at_rest


def test_a_signal_goes_to_a_key_or_to_a_run(wavegraph, client):
    key = uuid4().hex
    run = at_rest(client, "payments", {"key": key, "count": 2})

    for _ in range(2):
        assert wavegraph("signal", "paid", '{"cents": 1}', "--match", key, "--id", "evt", "--keep", 60).code == 0
    done = wavegraph("signal", "paid", "--run", run.id, "--by", "ops", "--wait")

    assert (done.code, done.json["paid"]) == (0, [{"cents": 1}, None])
    assert "signal paid, from ops" in done.err
    assert "has ended (done)" in wavegraph("signal", "paid", "--run", run.id).err


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ([], "either --run or --match"),
        (["--run", "r", "--match", "k"], "either --run or --match"),
        (["--run", "r", "--keep", 5], "--keep needs --match"),
        (["--match", "k", "--wait"], "need --run"),
        (["text", "--match", "k"], "the value is not JSON"),
    ],
)
def test_a_bad_command_is_refused(wavegraph, arguments, problem):
    done = wavegraph("signal", "paid", *arguments)

    assert done.code == 2 and problem in done.err


def test_run_takes_signals(wavegraph):
    done = wavegraph("run", "tests.client.graphs:payments", "--local", "--signals", '{"paid": 5}')

    assert (done.code, done.json["paid"]) == (0, [5])
