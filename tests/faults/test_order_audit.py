"""Each check of chaos's audit of orders can fail."""

from types import SimpleNamespace

import pytest

from chaos import order_audit
from chaos.cases import Child, Order


def line(kind, run="r", **details):
    return {"kind": kind, "run": run, "work": "node/1/None", **details}


CHARGES = [line("charge", key=key) for key in "abc"]
REFUNDS = [line("refund", charge=key, key=f"undo {key}") for key in "abc"]
RECEIVED = [line("received", signal="paid", place=0), line("received", signal="packed", place=1)]
CHILDREN = [line("child", run=graph, order="r", graph=graph, key=graph) for graph in ("invoice", "receipt")]
LEFT_OVER = line("received", run="leftovers", signal="paid", place=0)
STATUSES = {"ships": "done", "fails": "failed", "is cancelled": "cancelled"}


def audit(fate, events=(), **changes):
    status = STATUSES[fate]
    order = Order("r", "order", 1, status, {"errors": {}}, events, fate=fate, signals={"paid": "r", "packed": None})
    right = {
        "bank": CHARGES if fate == "ships" else CHARGES + REFUNDS,
        "signals": RECEIVED,
        "children": CHILDREN,
        "ends": [line("ended", key="end", status=status)],
    }
    testimony = [each for lines in (right | changes).values() for each in lines] * 2  # Any node may start again.
    return [name for name, found in order_audit.violations([order], testimony).items() if found]


@pytest.mark.parametrize(
    ("fate", "changes", "found"),
    [
        ("ships", {}, None),
        ("fails", {}, None),
        ("is cancelled", {"bank": [], "signals": [LEFT_OVER], "children": []}, None),
        ("is cancelled", {"bank": REFUNDS + CHARGES}, None),
        ("is cancelled", {"signals": [], "events": [SimpleNamespace(type="signal", signal_id="paid")]}, None),
        ("ships", {"bank": CHARGES[:2]}, "wrong charges"),
        ("ships", {"bank": [*CHARGES, line("charge", key="d")]}, "wrong charges"),
        ("ships", {"bank": CHARGES + REFUNDS[:1]}, "wrong refunds"),
        ("fails", {"bank": CHARGES + REFUNDS[:2]}, "wrong refunds"),
        ("is cancelled", {"bank": CHARGES[:1]}, "wrong refunds"),
        ("fails", {"bank": [*CHARGES, *REFUNDS, line("refund", charge="a", key="another")]}, "wrong refunds"),
        ("ships", {"signals": RECEIVED[:1]}, "signals lost"),
        ("is cancelled", {"signals": []}, "signals lost"),
        ("ships", {"signals": [*RECEIVED, LEFT_OVER]}, "signals received twice"),
        ("ships", {"signals": [*RECEIVED, RECEIVED[1] | {"place": 2}]}, "signals received twice"),
        ("ships", {"children": CHILDREN[:1]}, "children not started once"),
        ("is cancelled", {"children": [*CHILDREN, CHILDREN[0] | {"run": "another"}]}, "children not started once"),
        ("fails", {"ends": []}, "on_end not called once"),
        ("fails", {"ends": [line("ended", key="end", status="done")]}, "on_end not called once"),
        ("ships", {"ends": [line("ended", key=key, status="done") for key in "ab"]}, "on_end not called once"),
    ],
)
def test_the_audit_finds_each_kind_of_violation(fate, changes, found):
    assert audit(fate, **changes) == ([found] if found else [])


@pytest.mark.parametrize("fate", ["ships", "is late", "fails", "is cancelled"])
def test_an_order_that_ends_against_its_fate_is_wrong(fate):
    order = Order("r", "order", 1, "failed", {"_status": "failed", "errors": {"tax": "ValueError"}}, fate=fate)

    assert not order.is_right()


def test_only_a_called_child_may_be_cancelled_with_its_parent():
    parent = Order("r", "order", 1, "cancelled", fate="is cancelled")
    called, spawned = (Child("c", graph, 1, "cancelled", parent=parent) for graph in ("invoice", "receipt"))

    assert called.is_right() and not spawned.is_right()
