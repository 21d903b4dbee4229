"""The runs that the samples hold: how each is started, where it stops, and the result that it must go on to."""

from dataclasses import dataclass, field

from tests.upgrade import graphs
from tests.upgrade.graphs import NEVER, SOON, VALUE
from wavegraph import Graph


@dataclass(frozen=True)
class Case:
    graph: Graph
    input: dict
    status: str
    """The status that it is stored with."""
    result: dict
    """Part of its result, once it has been retried if it had ended, and each question has been answered with True."""
    until: tuple[str, ...] = ("graph_end",)
    """It is ready to be stored when it has had events of these types."""
    options: dict = field(default_factory=dict)
    """For `submit`."""
    has_timer: bool = False
    """Whether a timer of `SOON` seconds is pending in it."""

    def is_ready(self, events):
        types = [event.type for event in events]
        return all(types.count(each) >= self.until.count(each) for each in self.until)


def shipped(signatures, **others):
    """The result of an order. `signatures` says who picked it, journalled its receipt, charged and shipped it."""
    signed = dict(zip(("picked", "receipt", "charged", "shipped"), signatures.split(), strict=True))
    return {"_status": "done", "errors": {}, "value": VALUE, "log": ["pick", "ship"], **signed, **others}


UNSTARTED = shipped("after after after after")
PICKED = shipped("before after after after")
JOURNALLED = shipped("before before after after")
CHARGED = shipped("before before before after")
FINISHED = shipped("before before before before")

TO = {"to": {"city": "Oslo"}}
TYPED = {"to": {"city": "Oslo"}, "due": "2030-01-05", "price": "9.50"}
OK = {"ok": True}
ASK, HANG, FAIL = {"then": "ask"}, {"then": "hang"}, {"then": "fail"}

# 'pick' and 'wrap' have ended, and 'charge' is under way.
BUSY = ("node_end", "node_end", "node_stream")
BACKING_OFF = ("node_end", "node_end", "node_error")
QUEUED = ("node_end", "node_end")

KEPT, RESTARTED, NEW = "before/before", "before/after", "after/after"

TIMED_OUT = f"subgraph 'payment' failed at 'charge': TimeoutError: still running after timeout={SOON}"

EXHAUSTED = {
    "_status": "failed",
    "errors": {"print": "ConnectionError: the printer is down; max_visits=1 reached"},
    "_waiting": {"post": ["print"]},
    "_waves": [["print", "fold"], ["mend", "stamp"], ["confirm"]],
    "mended": "before",
}

EVERYWHERE = {
    "done": Case(graphs.order, {}, "done", FINISHED),
    "failed": Case(graphs.order, FAIL, "failed", JOURNALLED),
    "stalled": Case(graphs.fork_in_road, {}, "stalled", {"_status": "stalled", "_waiting": {"meet": ["right"]}}),
    "collided": Case(graphs.clash, {}, "failed", {"raises": "StateCollision"}),
    "running": Case(graphs.order, HANG, "running", JOURNALLED, BUSY),
    "private": Case(graphs.order, HANG | {"_token": "sesame"}, "running", JOURNALLED | {"token_length": 6}, BUSY),
    "paused": Case(graphs.order, ASK, "paused", JOURNALLED | OK),
    "typed": Case(graphs.typed, ASK | TO, "paused", JOURNALLED | OK | TYPED),
    "pinned": Case(graphs.pinned, ASK, "paused", JOURNALLED | OK),
    "typed-running": Case(graphs.typed, HANG | TO, "running", JOURNALLED | TYPED, BUSY),
    "pinned-running": Case(graphs.pinned, HANG, "running", JOURNALLED, BUSY),
    "exhausted": Case(graphs.print_once, {}, "failed", EXHAUSTED),
    "exhausted-paused": Case(graphs.print_once, ASK, "paused", EXHAUSTED | OK),
    "map": Case(
        graphs.parcels,
        {"items": [1, "fail", "hang", "ask", 5]},
        "running",
        {
            "_status": "done",
            "weights": [KEPT, None, RESTARTED, RESTARTED, NEW],
            "gaps": [{"item": 1, "error": "ValueError: no such parcel"}],
        },
        ("node_stream", "node_interrupt"),
    ),
    "nested-map": Case(
        graphs.pallets,
        {"items": [[1, 2], [3, "hang", 5], [6]]},
        "running",
        {"_status": "done", "weights": [[KEPT, KEPT], [KEPT, RESTARTED, NEW], [NEW]]},
        ("node_stream",),
    ),
    "limited-map": Case(
        graphs.scales,
        {"items": ["hang"] * 3},
        "running",
        {"_status": "done", "sorted weights": [NEW, NEW, RESTARTED]},
        ("node_stream",),
    ),
    "backoff": Case(graphs.patient, FAIL, "running", JOURNALLED, BACKING_OFF, has_timer=True),
    "expiring": Case(
        graphs.order, {"then": "ask briefly"}, "paused", JOURNALLED | {"ok": "nobody said"}, has_timer=True
    ),
}
"""These are stored both by a cluster and as checkpoints."""

ON_A_CLUSTER = EVERYWHERE | {
    "timeout": Case(
        graphs.hasty,
        HANG,
        "running",
        {"_status": "failed", "errors": {"pay": TIMED_OUT}},
        BUSY,
        has_timer=True,
    ),
    "deadline": Case(
        graphs.order,
        ASK,
        "paused",
        {"_status": "failed", "errors": {"_graph": f"deadline={SOON} reached"}},
        options={"deadline": SOON},
        has_timer=True,
    ),
    "far-deadline": Case(graphs.order, ASK, "paused", JOURNALLED | OK, options={"deadline": NEVER}),
    "queued": Case(graphs.remote, {}, "running", PICKED, QUEUED, {"priority": "high"}),
    "typed-queued": Case(graphs.remote_typed, TO, "running", PICKED | TYPED, ("superstep_end", *QUEUED)),
    "pinned-queued": Case(graphs.remote_pinned, {}, "running", PICKED, QUEUED, {"priority": "low"}),
    "inside-limit": Case(graphs.single_file, HANG | {"tenant": "acme"}, "running", JOURNALLED, BUSY),
    "behind-limit": Case(graphs.single_file, {"tenant": "acme"}, "running", PICKED, QUEUED),
    # The writer does more to these than submit them.
    "cancelled": Case(graphs.order, HANG, "cancelled", JOURNALLED, BUSY),
    "half-answered": Case(graphs.order, {"then": "ask twice"}, "paused", JOURNALLED | {"ok": [False, True]}),
    "fork": Case(graphs.order, ASK, "paused", JOURNALLED | OK),
    # These have a request that no coordinator has seen.
    "answer-unseen": Case(graphs.order, ASK, "running", JOURNALLED | {"ok": False}),
    "cancel-unseen": Case(graphs.order, ASK, "running", {"_status": "cancelled", "picked": "before"}),
    "retry-unseen": Case(graphs.order, FAIL, "running", JOURNALLED),
    "outcome-unseen": Case(graphs.order, {"then": "await gate"}, "running", CHARGED, BUSY),
    "unseen": Case(graphs.order, {}, "running", UNSTARTED),
    "typed-unseen": Case(graphs.typed, TO, "running", UNSTARTED | TYPED),
    "pinned-unseen": Case(graphs.pinned, {}, "running", UNSTARTED),
    "fork-unseen": Case(graphs.order, {}, "running", PICKED),
}

EXPORTED = ("cancelled", "half-answered", "fork")
"""The runs of the cluster that are also stored as checkpoints, by `wavegraph export`."""

IN_CHECKPOINTS = EVERYWHERE | {name: ON_A_CLUSTER[name] for name in EXPORTED}


def relevant(result, case):
    """The part of a result that `case` says something about."""
    if "weights" in result and "sorted weights" in case.result:
        result = result | {"sorted weights": sorted(result["weights"])}
    return {key: result.get(key) for key in case.result}
