from uuid import uuid4

import pytest

from tests.support.waiting import PATIENCE


@pytest.fixture
def failed(client, ledger):
    """Two failed runs, and the filter for them."""
    mark = uuid4()
    runs = [client.submit("press", {"ledger": str(ledger)}, labels={"mark": mark}) for _ in range(2)]
    assert [run.result(PATIENCE)["_status"] for run in runs] == ["failed"] * 2
    return runs, ("--label", f"mark={mark}")


def test_nothing_changes_without_a_filter_and_a_yes(wavegraph, client, failed):
    (runs, ours), before = failed, client.bulk_actions()

    preview, declined = wavegraph("delete-all", *ours, "--dry-run"), wavegraph("delete-all", *ours, typed="\n")
    unasked, unfiltered = wavegraph("delete-all", *ours), wavegraph("delete-all", "--yes")

    assert runs[0].id in preview.out and preview.out.endswith("2 runs would be deleted\n")
    assert declined.code == 1 and declined.err.startswith("Delete 2 runs? [y/N]")
    assert unasked.code == 2 and "--yes" in unasked.err
    assert unfiltered.code == 2 and "--all" in unfiltered.err
    assert wavegraph("cancel-all", "--all", "--no-undo", "--dry-run", "--json").json["options"] == {"undo": False}
    assert [each.id for each in client.bulk_actions()] == [each.id for each in before]


def test_a_confirmed_retry_shows_its_progress(wavegraph, failed, ledger):
    runs, ours = failed
    ledger.open("mended")

    done = wavegraph("retry-all", *ours, "--rate", 4, typed="y\n")

    assert (done.code, done.out) == (0, "done: 2 of 2 runs retried\n")
    assert " of 2 runs retried" in done.err and "--stop" in done.err
    assert [run.result(PATIENCE)["_status"] for run in runs] == ["done"] * 2


def test_a_detached_action_is_listed_and_stopped(wavegraph, failed):
    action = wavegraph("retry-all", *failed[1], "--rate", "1/h", "--yes", "--detach", "--by", "ana").out.strip()

    row = wavegraph("bulk").out.splitlines()[1].split()
    assert row[:2] == [action, "running"] and "ana" in row and row[-2] == 'labels={"mark":'
    assert wavegraph("bulk", action, "--stop").out.startswith("stopped: ")
    assert wavegraph("bulk", action).code == 1


def test_the_log_says_that_an_action_matched_nothing(wavegraph):
    wavegraph("retry-all", "--search", uuid4().hex, "--yes")

    assert wavegraph("audit", "--action", "retry_all", "--limit", 1).out.endswith(" total=0\n")
