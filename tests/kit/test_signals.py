"""Signals from a script."""

from datetime import timedelta
from typing import Annotated

import pytest
from pydantic import AfterValidator

from wavegraph import START, Graph, InvalidInput, Signal, WavegraphWarning
from wavegraph.testing import crash_test, run_graph


def even(number):
    if number % 2:
        raise ValueError("odd")
    return number


def dun(state, ctx):
    reminders = 0
    while not (signal := ctx.receive("paid", schema=Annotated[int, AfterValidator(even)], timeout=timedelta(days=3))):
        reminders += 1
    return {"paid": signal.value, "reminders": reminders}


dunning = Graph("dunning").node("dun", dun).node("nap", lambda state, ctx: ctx.sleep(4 * 86_400))
dunning.edge(START, "dun", "nap")
parcels = Graph("parcels").map("each", lambda key, ctx: ctx.receive("sent", match=key).value, over="keys", key="got")
parcels.edge(START, "each")


def test_a_crash_anywhere_neither_loses_nor_repeats_a_signal():
    script = iter([None, Signal("paid", 1), None, Signal("paid", 2)])

    report = crash_test(dunning, signals={"dun": script})

    assert (report.result["paid"], report.result["reminders"]) == (2, 2) and report.crashes > 8
    assert timedelta(milliseconds=report.result["_ms"]).days == 6


def test_a_function_is_given_the_receive():
    script = {"each": lambda receive: Signal("sent", receive["match"] * 50)}

    assert run_graph(parcels, {"keys": ["ab", "cd"]}, signals=script)["got"] == ["ab" * 50, "cd" * 50]


def test_without_a_script_the_run_pauses():
    with pytest.warns(WavegraphWarning, match="for want of signals= for 'each'"):
        assert crash_test(parcels, {"keys": ["a"]}).result["_status"] == "paused"


@pytest.mark.parametrize(
    ("script", "problem"),
    [
        ({"paid": Signal("paid", 2)}, "'paid'"),
        ({"dun": 2}, "its script gives 2"),
        ({"dun": Signal("payed")}, r"waits in ctx.receive\('paid'\)"),
        ({"dun": Signal("paid", "two")}, "does not fit its schema"),
        ({"dun": Signal("paid", 1)}, "would give it again for ever"),
    ],
)
def test_a_bad_script_is_refused(script, problem):
    with pytest.raises(InvalidInput, match=problem):
        run_graph(dunning, signals=script)
