"""A marker is planted wherever users' text can go, and all the stored bytes are searched for it and for its digests.

The same run without a key shows that each marker does reach the store, so that none is absent by accident.
"""

import asyncio
import json
import re
from contextlib import contextmanager

import pytest
from opentelemetry.sdk.trace import TracerProvider

from tests.encryption.keys import NEW
from tests.protocol.rig import LEASE, Rig
from tests.support.redis_server import RedisServer
from wavegraph import START, Cache, Graph, Limit, Runner, request_human_input
from wavegraph.checkpoints import FileCheckpointer
from wavegraph.model.codec import digest
from wavegraph.model.signals import address_of
from wavegraph.nodes.limits import Limited
from wavegraph.observe.otel import Tracer
from wavegraph.store import parts
from wavegraph.store.schedules import ScheduleDeclaration, Schedules
from wavegraph.values.submission import Input

MARKER = re.compile(r"SECRET-(\w+?)-")
planted = set()


def secret(place, size=0):
    """A text with a marker that names its place. With a `size`, it is too long to be its own ref."""
    planted.add(place)
    return f"SECRET-{place}-" + "x" * size


TENANTS = Limit("tenants", concurrent=5, rate="100/m", per="tenant")
CALLS = Limit("calls", rate="100/m", per="account")


def work(state, ctx):
    ctx.emit(secret("emit"))
    ctx.emit(secret("long_emit", 100))
    ctx.step("step", lambda: secret("journal"))
    ctx.emit(ctx.put(secret("blob").encode(), name=secret("blob_name")))
    with Limited(CALLS):
        return {"out": secret("output"), "long": secret("long_output", 100), "_made": secret("private_output")}


def ask(state):
    return {"answer": request_human_input(secret("question"), metadata={"about": secret("metadata")})}


def receive(state, ctx):
    by_key = ctx.receive("paid", match=secret("match"))
    return {"signals": [by_key.value, ctx.receive("shipped").value]}


def call(state, ctx):
    return {"called": ctx.call(child, {"given": secret("child_input"), "_given": secret("child_private")})["made"]}


def fail(state):
    if "_again" not in state:
        raise ValueError(secret("error"))


child = Graph("child").node("make", lambda state: {"made": secret("child_output")}).edge(START, "make")
everything = Graph("everything", reducers={"log": "append"}, carry=["log", "out"])
everything.node("work", work, limit=TENANTS).node("ask", ask).node("receive", receive).node("call", call)
everything.map("map", lambda item: secret("item_result", 3000), over="items", key="log").node("fail", fail)
everything.node("more", lambda state: {"log": [secret("addition")]}, undo=lambda state: None)
everything.node("cached", lambda state: {"hit": secret("cached_output")}, cache=Cache(keys=["short"]))
everything.edge(START, "cached", "work", "ask", "receive", "call", "map").edge("map", "more").edge("ask", "fail")
failing = Graph("failing").node("fail", fail).edge(START, "fail")


def given():
    public = {"short": secret("input"), "text": secret("long_input", 100), "items": [secret("item")] * 2}
    return public | {"tenant": secret("tenant"), "account": secret("account"), "_token": secret("private_input")}


def digests():
    """What someone would look for who had guessed a value."""
    address = address_of("paid", secret("match"))
    return {
        "value": digest(json.dumps(secret("long_input", 100))),
        "input": Input.of(given()).digest,
        "tenant": digest(json.dumps(secret("tenant"))),
        "account": digest(json.dumps(secret("account"))),
        "address": address,
        "signal id": digest(address, secret("signal_id")),
    }


def drain(rig):
    """Do all that is due, of every run."""
    for _ in range(3):
        sends = rig.wait(1)
        while sends:
            rig.perform(sends.pop(0))
            sends += [] if sends else rig.wait(0.1) or rig.wait(0.1)


@pytest.fixture(autouse=True)
def _with_blobs(tmp_path, monkeypatch):
    """They are searched with the rest. The archive is compressed, so `tests/archive/test_encryption.py` searches it."""
    monkeypatch.setenv("WAVEGRAPH_BLOBS", str(tmp_path / "blobs"))


def use_a_cluster(rig, monkeypatch):
    client, who = rig.client, lambda place: {"by": secret(f"{place}_by"), "reason": secret(f"{place}_reason")}
    monkeypatch.setattr(parts, "BUDGET", 400)  # so that commits are stored in parts
    rig.coordinator._tracer = Tracer(TracerProvider())
    rig.publish(child)
    run = rig.submit(everything, given(), series="series")
    drain(rig)
    [question] = run.interrupts()
    run.answer(question.id, secret("answer", 100), **who("answer"))
    client.signal("paid", secret("signal", 100), match=secret("match"), id=secret("signal_id"), **who("signal"))
    client.signal("paid", secret("kept_signal"), match=secret("kept_match"))
    run.signal("shipped", secret("run_signal"))
    drain(rig)
    done = rig.submit(everything, given() | {"_again": 1}, series="series")
    done.signal("paid")
    done.signal("shipped")
    drain(rig)
    done.answer(done.interrupts()[0].id, "1")
    drain(rig)
    assert (done.status(), client.series("series").state()["out"]) == ("done", secret("output"))
    assert run.state()["signals"] == [secret("signal", 100), secret("run_signal")]
    assert (run.state()["answer"], run.state()["called"]) == (secret("answer", 100), secret("child_output"))
    assert secret("error") in client.failures()[0].message

    done.fork(0, {"short": secret("patch")}, {"_token": secret("fork_private"), "_again": 1}, **who("fork")).cancel(
        **who("cancel")
    )
    failed, stuck = rig.submit(failing), rig.submit(failing)
    for _ in range(3):
        rig.steps.record_error(stuck._uid, secret("fault"))
    drain(rig)
    assert secret("fault") in str(stuck.explain())
    failed.retry(private={"_again": secret("retry_private")}, **who("retry"))
    client.cancel_all("failing", search=secret("search"), **who("bulk"))
    client.schedule("nightly", "failing", every=86_400, input={"key": secret("schedule_input")}, **who("schedule"))
    declaring = Graph("declaring").node("a", fail).edge(START, "a")
    specs = declaring.schedule("daily", every=86_400, input={"key": secret("declared_input")})._program().schedules
    Schedules(rig.database).declare(ScheduleDeclaration("declaring", rig.publish(declaring), specs), LEASE)
    assert client.pause("failing", **who("pause")).reason == secret("pause_reason")
    stuck.delete(**who("delete"))
    assert client.audit("delete")[0].reason == secret("delete_reason")
    assert rig.redis.xlen(rig.key("spans"))


def use_one_process(folder):
    everything.run(given(), checkpoint=folder / "run.json")
    resumed = everything.run(given(), checkpoint=folder / "run.json", signals={"paid": secret("local_signal")})
    assert resumed["text"] == secret("long_input", 100)
    thread = Runner.arun_graph(failing, {"key": secret("thread")}, checkpointer=FileCheckpointer(folder), thread_id="t")
    assert asyncio.run(thread)["_status"] == "failed"


@contextmanager
def searched(folder):
    """Gives a dict, which after the block has the places whose markers are in the folder, and those of the digests."""
    found = {}
    planted.clear()
    yield found
    stored = "".join(path.read_bytes().decode("latin-1") for path in folder.rglob("*") if path.is_file())
    found["planted"], found["markers"] = set(planted), set(MARKER.findall(stored))
    found["digests"] = {name for name, each in digests().items() if each in stored}


@pytest.mark.parametrize("has_key", [False, True])
def test_redis_its_append_only_file_and_blobs_hold_no_text_of_a_user(tmp_path, use_keys, monkeypatch, has_key):
    use_keys(*[NEW] * has_key)

    with searched(tmp_path) as found, RedisServer(tmp_path, "--rdbcompression", "no") as server:
        use_a_cluster(Rig(server.url), monkeypatch)
        server.client.save()  # The snapshot has every key as it is now, and the append-only file all that they were.

    assert found["markers"] == (set() if has_key else found["planted"])
    assert found["digests"] == (set() if has_key else set(digests()))


@pytest.mark.parametrize("has_key", [False, True])
def test_checkpoints_hold_no_text_of_a_user(tmp_path, use_keys, has_key):
    use_keys(*[NEW] * has_key)

    with searched(tmp_path) as found:
        use_one_process(tmp_path)

    if has_key:
        assert (found["markers"], found["digests"]) == (set(), set())
    else:
        assert found["markers"] >= {"input", "long_output", "question", "local_signal", "thread", "error", "blob"}
