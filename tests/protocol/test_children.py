"""The races between a parent, its child and the messages between them."""

import re
from contextlib import suppress
from unittest.mock import patch

import pytest
from pydantic import BaseModel

from tests.protocol.rig import snapshot
from wavegraph import START, Graph, UnknownGraph, UnknownRun
from wavegraph.coordinator.jobs.children import ChildRuns
from wavegraph.model.outbox import Link
from wavegraph.settings import Bounds
from wavegraph.store.catalog import Catalog
from wavegraph.store.children import Children
from wavegraph.values import schemas


def only(name, fn, **options):
    return Graph(name).node("n", fn, **options).edge(START, "n")


def settle(rig):
    for _ in range(10):
        for send in rig.wait(0.1):
            rig.perform(send)


class Family:
    """A parent whose node has just asked for its child. The message about that has yet to be delivered."""

    def __init__(self, rig, kind="call", run_id="child", **options):
        self.rig, self.starts, self.error, self.output = rig, 0, None, {"out": 1}
        rig.publish(only("child", self._child_node))
        graph = only("parent", lambda state, ctx: {"got": str(getattr(ctx, kind)("child", {"x": 1}, run_id))[:99]})
        self.parent, send = rig.start(graph, run_id="parent", **options)
        self.ask(send)
        self.link = Link(self.parent._uid, rig.events(self.parent, "node_wait")[0].wait)

    def _child_node(self, state):
        self.starts += 1
        if self.error:
            raise self.error
        return self.output

    @property
    def child(self):
        return self.rig.client.get("child")

    @property
    def ids(self):
        return sorted(run.id for run in self.rig.client.runs())

    def ask(self, send):
        self.rig.perform(send)
        self.rig.advance(self.parent)

    def cancel(self):
        self.parent.cancel()
        self.rig.advance(self.parent)

    def retry(self, **options):
        """Until the node has asked again."""
        self.parent.retry(**options)
        self.ask(*self.rig.advance(self.parent))

    def repeat(self):
        """Another coordinator handles a copy of the message."""
        ChildRuns(self.rig.database).reconcile(self.link)

    def settle(self):
        """Deliver and perform all that follows. Returns the parent's result."""
        settle(self.rig)
        with suppress(UnknownRun):
            return self.parent.result(0)

    def quarantine(self, run):
        """The run must have a fact in its inbox."""
        for _ in range(3):
            self.rig.steps.record_error(run._uid, "it broke")


@pytest.fixture
def family(rig):
    return Family(rig)


@pytest.mark.parametrize("kind", ["call", "spawn"])
def test_repeated_messages_and_lost_replies_start_one_child(rig, kind):
    family = Family(rig, kind, priority="high")
    rig.before("submit", family.repeat)
    rig.deliver()
    rig.finish(family.child)
    rig.lose_replies()
    family.repeat()
    del rig.database.around

    assert family.settle()["_status"] == "done"
    family.repeat()
    assert (family.starts, family.ids) == (1, ["child", "parent"])
    assert rig.redis.hmget(rig.key("run", family.child._uid), "priority", "format", "features") == [
        "high",
        "2",
        "waits",
    ]


@pytest.mark.parametrize("kind", ["call", "spawn"])
def test_a_start_that_comes_after_the_child_was_deleted_starts_nothing(rig, kind):
    family = Family(rig, kind)

    def meanwhile():
        family.repeat()
        rig.finish(family.child)
        family.child.delete()

    rig.before("submit", meanwhile)
    result = family.settle()

    assert (family.starts, family.ids) == (1, ["parent"])
    assert result["got"] == "child" if kind == "spawn" else "was deleted" in result["errors"]["n"]


def test_a_repeated_start_with_a_large_input_leaves_the_child_as_it_is(rig, family):
    def meanwhile():
        family.repeat()
        rig.finish(family.child)

    with patch("wavegraph.store.runs.hash_batches", lambda fields: [fields, fields]):
        rig.before("preload", meanwhile)
        rig.deliver()

    assert family.settle()["_status"] == family.child.result(0)["_status"] == "done"
    assert rig.redis.ttl(rig.key("run", family.child._uid)) == -1


def before_the_graph_was_published():
    return patch.object(Catalog, "current", side_effect=UnknownGraph("not published yet"))


@pytest.mark.parametrize("kind", ["call", "spawn"])
@pytest.mark.parametrize("is_under_way", [False, True])
def test_no_child_starts_after_a_refusal_until_a_retry(rig, kind, is_under_way):
    family = Family(rig, kind)

    def refuse():
        with before_the_graph_was_published():
            family.repeat()

    rig.before("submit", refuse) if is_under_way else refuse()
    rig.deliver()

    assert "not published yet" in family.settle()["errors"]["n"]
    assert family.ids == ["parent"]
    family.retry()
    assert (family.settle()["_status"], family.starts) == ("done", 1)


@pytest.mark.parametrize("kind", ["call", "spawn"])
def test_a_refusal_that_comes_after_the_start_is_dropped(rig, kind):
    family, unpublished = Family(rig, kind), before_the_graph_was_published()
    rig.before("request", lambda: (unpublished.stop(), family.repeat()))
    unpublished.start()
    rig.deliver()

    assert (family.settle()["_status"], family.starts) == ("done", 1)


def test_a_cancel_before_the_start_starts_nothing_until_a_retry(family):
    family.cancel()
    assert (family.settle()["_status"], family.ids) == ("cancelled", ["parent"])

    family.retry()
    assert (family.settle()["_status"], family.starts) == ("done", 1)


def test_a_child_that_starts_just_after_its_parent_was_cancelled_is_cancelled(rig, family):
    rig.before("submit", lambda: (family.cancel(), rig.deliver()))
    family.settle()

    assert (family.child.status(), family.starts) == ("cancelled", 0)


def test_no_child_starts_once_its_parent_is_deleted(rig, family):
    rig.before("submit", lambda: family.parent.delete(force=True))
    family.settle()

    assert family.ids == []


@pytest.mark.parametrize("kind", ["call", "spawn"])
@pytest.mark.parametrize("moment", ["before the start", "before a late message is handled"])
def test_a_failover_that_takes_a_wait_back_leaves_its_child_to_start_once(own_rig, kind, moment):
    rig, roll_backs = own_rig, []

    class RolledBack(Family):
        def ask(self, send):
            rig.perform(send)
            roll_backs.append(snapshot(rig))
            rig.advance(self.parent)

    def read_child_after_its_start(children, link, read=Children.child):
        with patch.object(Children, "child", read):
            rig.advance(family.parent)
            rig.deliver()
        return read(children, link)

    family = RolledBack(rig, kind)
    if moment == "before the start":
        rig.before("submit", roll_backs[0])
        rig.deliver()
    else:
        roll_backs[0]()
        with patch.object(Children, "child", read_child_after_its_start):
            family.repeat()

    assert all(run.id == "parent" or family.parent.children() for run in rig.client.runs())
    assert (family.settle()["_status"], family.child.status(), family.starts) == ("done", "done", 1)


@pytest.mark.parametrize("stop", [Family.cancel, lambda family: family.parent.delete(force=True)])
@pytest.mark.parametrize(("kind", "status"), [("call", "cancelled"), ("spawn", "done")])
def test_stopping_a_parent_cancels_only_what_it_called(rig, stop, kind, status):
    family = Family(rig, kind)
    rig.deliver()
    stop(family)
    rig.deliver()
    family.settle()

    assert family.child.status() == status


def test_a_child_that_ends_while_its_wait_is_withdrawn_gives_its_result_to_the_retry(rig, family):
    rig.deliver()
    rig.finish(family.child)
    rig.database.time += 100
    family.cancel()
    family.settle()
    rig.retention.collect(50)

    family.retry()
    assert (family.settle()["_status"], family.starts) == ("done", 1)


def test_a_retry_waits_for_the_cancel_to_end_and_then_revives_the_child(rig, family):
    rig.deliver()
    family.cancel()
    rig.deliver()
    family.retry()
    rig.deliver()

    assert family.settle()["_status"] == "done"
    assert [end.status for end in rig.events(family.child, "graph_end")] == ["cancelled", "done"]


def test_a_retry_waits_for_a_cancelled_child_to_undo_and_then_revives_it(rig, family):
    undone = []
    rig.publish(
        only("child", lambda state, ctx: None if undone else ctx.sleep(60), undo=lambda state: undone.append(1))
    )
    rig.deliver()
    rig.perform(*rig.advance(family.child))
    family.cancel()
    rig.deliver()
    [undo] = rig.advance(family.child)
    family.retry()
    rig.deliver()
    rig.perform(undo)

    assert (family.settle()["_status"], undone) == ("done", [1])


def test_a_parent_that_was_undone_starts_a_new_child(rig):
    rig.publish(only("child", lambda state: 1 / 0))
    parent = rig.submit(only("parent", lambda state, ctx: ctx.call("child"), undo=lambda state: None))
    settle(rig)
    parent.retry()
    settle(rig)

    assert [child.status for child in parent.children()] == ["failed", "failed"]


def test_a_late_cancel_does_not_reach_a_child_that_a_retry_wants(rig, family):
    rig.deliver()
    family.cancel()

    def meanwhile():
        family.retry()
        family.repeat()

    rig.before("request", meanwhile)
    rig.deliver()

    assert family.settle()["_status"] == "done"
    assert [end.status for end in rig.events(family.child, "graph_end")] == ["done"]


def test_a_late_failure_does_not_fail_the_retry(rig, family):
    rig.deliver()
    family.error = ValueError()
    rig.finish(family.child)
    family.error = None
    rig.before("request", lambda: (family.cancel(), family.retry()))

    assert (family.settle()["_status"], family.starts) == ("done", 2)


def test_each_retry_of_the_parent_retries_the_child_once(rig, family):
    family.error = ValueError("still")
    family.settle()
    family.retry()
    rig.before("request", lambda: (family.repeat(), rig.finish(family.child)))

    assert "ValueError: still" in family.settle()["errors"]["n"]
    assert family.starts == 2


def test_a_retry_that_the_childs_new_version_cannot_carry_says_so(rig, family):
    family.error = ValueError()
    family.settle()
    rig.publish(Graph("child").node("other").edge(START, "other"))
    family.retry()

    assert "cannot be retried, because it still needs 'n'" in family.settle()["errors"]["n"]


@pytest.mark.parametrize(
    ("act", "cause"),
    [
        (lambda family: family.child.cancel(), "was cancelled"),
        (lambda family: family.child.delete(force=True), "was deleted"),
        (lambda family: family.quarantine(family.child), "failed: no coordinator could advance it: it broke"),
    ],
)
def test_the_parent_learns_what_others_do_to_its_child(rig, family, act, cause):
    rig.deliver()
    act(family)

    assert f"ChildFailed: the child run 'child' of 'child' {cause}" in family.settle()["errors"]["n"]
    family.retry(fresh=cause == "was deleted")
    assert family.settle()["_status"] == "done"


def test_a_parent_that_was_quarantined_when_its_child_ended_gets_the_result_when_retried(rig, family):
    rig.deliver()
    rig.redis.rpush(rig.key("run", family.parent._uid, "inbox"), '1 0 {"type":"woke","timer":"run/"}')
    family.quarantine(family.parent)
    rig.finish(family.child)
    rig.deliver()

    family.parent.retry()
    assert (family.settle()["_status"], family.starts) == ("done", 1)


def test_a_fork_starts_a_child_of_its_own(rig):
    family = Family(rig, run_id=None)
    family.settle()
    fork = family.parent.fork(0)
    family.settle()

    assert (fork.status(), family.starts) == ("done", 2)
    assert [child.parent for child in fork.children()] == [fork.id] and len(family.parent.children()) == 1


@pytest.mark.parametrize(
    ("kind", "x", "problem"),
    [("call", 1, "that this call did not start"), ("call", 2, "another input"), ("spawn", 2, "another input")],
)
def test_an_id_that_is_taken_is_refused(rig, kind, x, problem):
    family = Family(rig, kind)
    rig.client.submit("child", {"x": x}, run_id="child")

    error = family.settle()["errors"]["n"]
    assert error.startswith("RunConflict") and problem in error


def test_a_spawn_accepts_the_same_run_as_submit_does(rig):
    family = Family(rig, "spawn")
    rig.client.submit("child", {"x": 1}, run_id="child")

    assert (family.settle()["got"], family.starts, family.parent.children()) == ("child", 1, [])


def test_a_coordinator_checks_no_large_input_against_its_schema(rig):
    class Order(BaseModel):
        lines: list[int]

    rig.publish(Graph("child", state=Order).node("n").edge(START, "n"))
    parent = only("parent", lambda state, ctx: ctx.call("child", {"lines": [1] * state["count"] + ["x"]}))
    small, large = (rig.submit(parent, {"count": count}) for count in (1, 3_000))

    with patch.object(schemas, "check", wraps=schemas.check) as check:
        settle(rig)

    assert [len(call.args[0]["lines"]) for call in check.call_args_list] == [2]
    assert small.result(0)["errors"]["n"].startswith("InvalidInput: the input of 'child'")
    assert re.match(r"ChildFailed: .* the input of 'child' .*lines\[3000\]", large.result(0)["errors"]["n"])


def test_a_result_over_the_limit_fails_the_call(family):
    family.output = {"a": "x" * 600, "b": "y" * 600}
    with patch("wavegraph.values.children.bounds", lambda: Bounds(max_value_bytes=1_000)):
        assert "is done, but its result takes 1," in family.settle()["errors"]["n"]


def test_retention_keeps_a_failed_child_as_long_as_its_parent_and_then_leaves_nothing(rig, family):
    family.error = ValueError()
    rig.deliver()
    rig.finish(family.child)
    uids = [family.child._uid, family.parent._uid]
    rig.database.time += 100
    family.settle()

    rig.retention.collect(50)
    assert family.ids == ["child", "parent"]
    for _ in range(2):
        rig.database.time += 100
        rig.retention.collect(50)
        rig.deliver()
    kept = {key: each for key, each in rig.database.contents().items() if not key.startswith("queue")}
    assert not any(uid in str(kept) for uid in uids)


def test_retention_takes_a_child_whose_result_the_parent_has(rig, family):
    rig.deliver()
    rig.finish(family.child)
    rig.database.time += 100
    assert family.settle()["_status"] == "done"

    rig.retention.collect(50)
    assert (family.ids, family.parent.children()) == (["parent"], [])


def test_explain_and_the_first_event_link_both_ways(rig, family):
    assert "has yet to start its child run 'child'" in str(family.parent.explain())
    rig.deliver()
    rig.advance(family.child)

    assert "Its child run 'child' is running." in str(family.parent.explain())
    assert "It was called by the run 'parent'." in family.child.explain().headline
    assert rig.events(family.child, "graph_start")[0].parent == "parent"


def test_a_recursion_needs_one_task_at_a_time(rig):
    graph = only("down", lambda state, ctx: {"n": state["n"] and ctx.call("down", {"n": state["n"] - 1})["n"] + 1})
    run = rig.submit(graph, {"n": 10})

    for _ in range(100):
        sends = rig.wait(0.1)
        assert len(sends) <= 1
        for send in sends:
            rig.perform(send)

    assert run.result(0)["n"] == 10
