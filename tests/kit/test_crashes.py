import asyncio
import threading
from itertools import count

import pytest

from wavegraph import START, Graph, InvalidInput, Signal, WavegraphWarning, request_human_input
from wavegraph.testing import CrashTestFailed, crash_test


class Bank:
    def __init__(self):
        self.charges = {}
        self._lock = threading.Lock()

    def charge(self, key=None):
        with self._lock:
            return self.charges.setdefault(key or object(), f"receipt-{len(self.charges) + 1}")


@pytest.fixture
def bank():
    return Bank()


def shop(charge):
    g = Graph("shop").node("price", lambda s: {"total": 5}).node("charge", charge)
    g.node("ship", lambda s: {"shipped": True})
    return g.edge(START, "price").edge("price", "charge").edge("charge", "ship")


def failure(*args, **kwargs):
    with pytest.raises(CrashTestFailed) as caught:
        crash_test(*args, **kwargs)
    return caught.value


def test_it_catches_a_node_that_charges_twice(bank):
    failed = failure(shop(lambda s: {"receipt": bank.charge()}), {}, reset=bank.charges.clear)

    assert failed.report.repeated == ["price", "charge", "ship"]
    assert failed.report.differing == ["charge"]
    assert failed.report.problems == [
        """'charge' ran twice, and gave {"receipt":"receipt-1"}, then {"receipt":"receipt-2"}""",
        "after a crash that ran 'charge' again, 'receipt' was 'receipt-2' instead of 'receipt-1'",
    ]
    assert "idempotency_key" in str(failed)


def test_it_names_the_node_without_a_reset_too(bank):
    report = failure(shop(lambda s: {"receipt": bank.charge()})).report

    assert report.differing == ["charge"]
    assert report.problems[-1].startswith("even without a crash, 'receipt' was")


def test_a_key_that_varies_between_runs_is_still_compared_within_one():
    ids, rows = count(), {}  # as in a database, whose sequence no reset puts back
    with_key = shop(lambda s, ctx: {"receipt": str(rows.setdefault(ctx.idempotency_key, next(ids)))})
    without_key = shop(lambda s: {"receipt": str(next(ids))})

    assert "varying=" in str(failure(with_key, reset=rows.clear))
    assert crash_test(with_key, reset=rows.clear, varying=["receipt"]).crashes > 0
    assert failure(without_key, varying=["receipt"]).report.differing == ["charge"]
    assert "effects() was" in str(failure(with_key, reset=rows.clear, varying=["receipt"], effects=ids.__next__))
    with pytest.raises(InvalidInput, match="varying must be a list"):
        crash_test(with_key, varying="receipt")


@pytest.mark.parametrize("script", [lambda pay: pay, lambda pay: iter([None, pay])], ids=["function", "iterator"])
def test_a_function_that_gives_a_signal_is_called_once_in_each_run(script):
    paid = []

    def pay(receive):
        paid.append(receive["match"])
        return Signal("paid")

    def charge(state, ctx):
        while not ctx.receive("paid", match="pay_1", timeout=60):
            pass

    report = crash_test(shop(charge), signals={"charge": script(pay)}, reset=paid.clear, effects=paid.copy)

    assert report.crashes > 0 and paid == ["pay_1"]


def test_it_passes_once_the_charge_uses_its_idempotency_key(bank):
    report = crash_test(shop(lambda s, ctx: {"receipt": bank.charge(ctx.idempotency_key)}), {})

    assert (report.crashes, report.repeated, report.differing) == (4, ["price", "charge", "ship"], [])
    assert report.result["receipt"] == "receipt-1"
    assert len(bank.charges) == 1


def test_effects_show_a_second_charge_that_the_output_hides(bank):
    g = shop(lambda s: {"paid": bool(bank.charge())})

    report = failure(g, reset=bank.charges.clear, effects=lambda: len(bank.charges)).report

    assert report.problems == ["after a crash that ran 'charge' again, effects() was 2 instead of 1"]


def test_a_step_without_a_key_can_still_charge_twice(bank):
    g = shop(lambda s, ctx: {"receipt": ctx.step("pay", bank.charge)})

    assert "ran 'charge' again" in failure(g, reset=bank.charges.clear).report.problems[0]


def test_a_step_is_a_point_to_crash_at(bank):
    g = shop(lambda s, ctx: {"receipt": ctx.step("pay", bank.charge, ctx.idempotency_key)})

    assert crash_test(g, reset=bank.charges.clear, effects=lambda: len(bank.charges)).crashes == 5


@pytest.mark.parametrize("kind", ["async", "awaitable"])
def test_every_node_of_a_wide_wave_loses_its_save(bank, kind):
    async def charge(state):
        await asyncio.sleep(0)
        return {"receipt": bank.charge()}

    g = Graph("wide").node("charge", charge if kind == "async" else lambda s: charge(s)).edge(START, "charge")
    for name in "abcd":
        g.node(name, lambda s: None).edge(START, name)

    report = failure(g, reset=bank.charges.clear).report

    assert (sorted(report.repeated), report.differing) == (["a", "b", "c", "charge", "d"], ["charge"])


def test_it_looks_inside_subgraphs_and_maps(bank):
    g = Graph("outer").node("order", shop(lambda s: {"receipt": bank.charge()})).edge(START, "order")
    g.map("fees", lambda item: bank.charge(), over="items", key="fees").edge("order", "fees")

    assert failure(g, {"items": [1, 2]}, reset=bank.charges.clear).report.differing == ["order/charge", "fees"]


def test_a_router_that_changes_its_mind_is_named():
    flips = count()
    g = Graph("coin").node("toss").node("end").edge(START, "toss")
    g.router("toss", lambda s: next(flips) % 2, {0: "end", 1: "end"})

    assert "the router of 'toss' ran twice" in failure(g).report.problems[0]


def test_questions_retries_and_failures_come_out_the_same():
    def flaky(state, ctx):
        if ctx.attempt == 1:
            raise OSError("down")
        return {"sure": [request_human_input("Sure?"), request_human_input("Really?")]}

    g = Graph("mixed").node("flaky", flaky, retries=1).node("broken", lambda s: 1 / 0).node("last")
    g.edge(START, "flaky", "broken").edge("flaky", "last")

    with pytest.warns(WavegraphWarning, match=r"even without a crash the run fails \(broken: ZeroDivisionError"):
        result = crash_test(g, answers={"flaky": iter(["yes", "no"])}).result

    assert (result["sure"], result["_status"]) == (["yes", "no"], "failed")


@pytest.mark.filterwarnings("ignore:the run had the private")
def test_it_finds_a_private_value_that_a_crash_loses():
    g = Graph("login").node("login", lambda s: {"_token": "t"}).node("use", lambda s: {"used": len(s["_token"])})

    assert "'use' again" in str(failure(g.edge(START, "login").edge("login", "use")))


def test_it_does_not_pass_in_silence_when_the_charge_was_never_reached(bank):
    asking = shop(lambda s: {"receipt": request_human_input("Sure?") and bank.charge()})
    stalling = shop(lambda s: {"receipt": bank.charge()}).node("never").edge("never", "charge")

    with pytest.warns(WavegraphWarning, match="pauses, for want of answers= for 'charge'"):
        crash_test(asking)
    with pytest.warns(WavegraphWarning, match="stalls at 'charge'"):
        crash_test(stalling)
