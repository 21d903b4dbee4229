"""Switching encryption on, rotating keys, a process that lacks one, and altered data."""

import json
import shutil

import pytest

from tests.encryption.keys import NEW, OLD
from tests.protocol.rig import LEASE, parallel
from wavegraph import START, Graph, Limit, request_human_input
from wavegraph.checkpoints import FileCheckpointer
from wavegraph.checkpoints.encrypted import Encrypting
from wavegraph.client import keys
from wavegraph.exceptions import CheckpointError, DamagedRecord, RunConflict
from wavegraph.store.members import Member, Members
from wavegraph.store.records import StoredRows
from wavegraph.store.schedules import Schedules
from wavegraph.values.encryption import AlteredData, MissingKey
from wavegraph.values.refs import refer

LONG = "x" * 100

CHANGES = pytest.mark.parametrize(
    ("before", "after"),
    [([], [NEW]), (["none", NEW], [NEW]), ([OLD], [NEW, OLD]), ([NEW, OLD], [OLD, NEW]), ([OLD], ["none", OLD])],
    ids=["on", "on in two steps", "rotated", "rolling", "off"],
)

asking = Graph("asking").node("ask", lambda state: {"answer": request_human_input("Well?"), "saw": state["_private"]})
asking.node("after", lambda state: {"both": state["text"] + state["answer"]}).edge(START, "ask").edge("ask", "after")
paying = Graph("paying").node("pay", lambda state, ctx: {"got": ctx.receive("paid", match=state["key"]).value})
paying.edge(START, "pay")
chat = Graph("chat", reducers={"log": "append"}, carry=["log"]).node("a", lambda state: None).edge(START, "a")


def paused(rig, **options):
    run = rig.submit(asking, {"text": LONG, "_private": "p"}, **options)
    return run, rig.finish(run)["_interrupts"][0]["id"]


def receive(rig, run):
    """What the run has received. A signal that was kept is offered by one step, and taken by the next."""
    for send in rig.advance(run):
        rig.perform(send)
    return rig.finish(run, *rig.advance(run)).get("got")


def needs(rig):
    return {use.id: use.needed_by for use in keys.key_uses(rig.client._cluster) if not use.can_be_dropped}


@CHANGES
def test_a_live_run_and_its_repeated_submit_outlast_a_change_of_keys(rig, use_keys, before, after):
    use_keys(*before)
    run, question = paused(rig, run_id="a")

    use_keys(*after)
    assert rig.client.submit(asking, {"text": LONG}, run_id="a")._uid == run._uid
    with pytest.raises(RunConflict):
        rig.client.submit(asking, {"text": "other"}, run_id="a")
    run.answer(question, "the answer" * 10)
    result = rig.finish(run)

    assert (result["both"], result["saw"]) == (LONG + "the answer" * 10, "p")
    assert rig.events(run, "graph_end")[-1].state["both"] == result["both"] == json.loads(run.export())["state"]["both"]
    assert "the answer" not in str([rig.redis.hgetall(rig.key("run", run._uid, *end)) for end in ([], ["values"])])


@CHANGES
def test_signals_meet_their_receives_and_their_repeats_across_a_change_of_keys(rig, use_keys, before, after):
    use_keys(*before)
    waiting, served = (rig.submit(paying, {"key": key}) for key in ("waiting", "served"))
    rig.finish(waiting)
    rig.client.signal("paid", LONG, match="kept")
    rig.client.signal("paid", 1, match="served", id="once")
    assert receive(rig, served) == 1

    use_keys(*after)
    rig.client.signal("paid", LONG, match="waiting")
    rig.client.signal("paid", 1, match="served", id="once")
    late, again = (rig.submit(paying, {"key": key}) for key in ("kept", "served"))

    assert [receive(rig, run) for run in (waiting, late, again)] == [LONG, LONG, None]


@CHANGES
@pytest.mark.parametrize("is_claimed", [False, True])
def test_a_limit_keeps_one_count_across_a_change_of_keys(rig, use_keys, before, after, is_claimed):
    graph = parallel("a", limit=Limit("one", concurrent=1, per="tenant"))
    use_keys(*before)
    _, first = rig.start(graph, {"tenant": "acme"})
    claimed = is_claimed and rig.claim(first)

    use_keys(*after)
    (run, second), (_, other) = (rig.start(graph, {"tenant": name}) for name in ("acme", "other"))

    assert [bool(each) for each in (claimed or rig.claim(first), rig.claim(second), rig.claim(other))] == [1, 0, 1]
    assert 'tenant="acme": 1 of 1 place taken' in str(run.explain())


def test_digests_stay_plain_while_a_live_process_lacks_the_key_and_are_not_renamed_later(rig, use_keys):
    Members(rig.database).beat(Member("coordinator"), LEASE)
    use_keys(NEW)
    rig.client.signal("paid", 1, match="early")
    assert not rig.redis.exists(rig.key("digests:key"))

    rig.database.time += LEASE + 1
    run = rig.submit(paying, {"key": "early"})

    assert receive(rig, run) == 1
    assert rig.redis.hget(rig.key("digests:key"), "ready")


@CHANGES
def test_a_series_carries_its_state_across_a_change_of_keys_and_leaves_the_old_key(rig, use_keys, before, after):
    for keys_now in (before, after, after):
        key_id = use_keys(*keys_now)
        run = rig.submit(chat, {"log": ["y" * 3000]}, series="s")
        rig.deliver()
        result = rig.finish(run)
        rig.deliver()
        run.delete()

    assert result["log"] == rig.client.series("s").state()["log"] == ["y" * 3000] * 3
    assert [each for each, needed_by in needs(rig).items() if "series" in needed_by] == [key_id] * bool(key_id)


@pytest.mark.parametrize("own", [[], [OLD]])
def test_a_process_that_lacks_the_key_names_it_and_harms_nothing(rig, use_keys, caplog, own):
    key_id = use_keys(NEW)
    rig.client.signal("paid", match="someone")
    run, send = rig.start(asking, {"text": LONG, "_private": 1}, run_id="a")
    unread = rig.submit(asking, {"text": LONG, "_private": 1})

    use_keys(*own)
    assert not rig.perform(send)
    assert [rig.advance(unread) for _ in range(4)] == [[]] * 4
    assert [f"needs the encryption key {key_id}" in line for line in caplog.messages] == [True, True]
    for request in (
        run.cancel,
        run.state,
        lambda: next(run.events()),
        lambda: rig.client.submit(asking, {"text": LONG}, run_id="a"),
        lambda: rig.client.signal("paid", match="someone"),
    ):
        with pytest.raises(MissingKey, match=key_id):
            request()
    assert key_id in str(run.explain())
    Members(rig.database).beat(Member("coordinator"), LEASE)

    use_keys(NEW)
    assert f"needs the encryption key {key_id}, and no live coordinator" in str(unread.explain())
    assert [rig.finish(run, send)["_status"], rig.finish(unread)["_status"]] == ["paused", "paused"]
    assert len(rig.events(run, "node_start")) == 1
    use_keys(*own)
    run.delete(force=True)
    assert rig.client.count() == 1


def test_a_list_of_questions_or_schedules_is_not_cut_short_by_a_missing_key(rig, use_keys):
    key_id = use_keys(NEW)
    paused(rig)
    rig.client.schedule("nightly", "asking", every=86_400)

    use_keys()
    for request in (rig.client.interrupts, lambda: rig.client.interrupts(graph="asking"), rig.client.schedules):
        with pytest.raises(MissingKey, match=key_id):
            request()
    assert Schedules(rig.database).watched(rig.database.time) == []


def test_the_size_of_a_value_is_that_of_its_json(rig, use_keys):
    use_keys(NEW)
    texts = ["x" * size for size in (100, 101, 102)]
    run = rig.submit(parallel("a"), dict(zip("abc", texts, strict=True)))

    refs = [refer(json.dumps(text), {}) for text in texts]
    assert StoredRows(rig.database, run._uid, None).sizes(refs) == [102, 103, 104]


def change_row(rig, key, other):
    rig.redis.hset(key, "run/", rig.redis.hget(key, "run/")[:-2])


def move_row_within(rig, key, other):
    rig.redis.hset(key, "scope/0", rig.redis.hget(key, "run/"))


def move_row_between(rig, key, other):
    rig.redis.hset(key, "patch/0/0", rig.redis.hget(other, "patch/0/0"))


def plant_row(rig, key, other):
    rig.redis.hset(key, "patch/0/0", '{"text":"1"}')


def plant_row_and_remove_features(rig, key, other):
    plant_row(rig, key, other)
    rig.redis.hdel(key, "features")


def plant_value(rig, key, other):
    rig.redis.hset(f"{key}:values", rig.redis.hkeys(f"{key}:values")[0], '"planted"')


def plant_value_under_its_plain_name(rig, key, other):
    rig.redis.delete(f"{key}:values")
    rig.redis.hset(f"{key}:values", refer(json.dumps(LONG), {}), '"planted"')


@pytest.mark.parametrize(
    "alter",
    [
        change_row,
        move_row_within,
        move_row_between,
        plant_row,
        plant_row_and_remove_features,
        plant_value,
        plant_value_under_its_plain_name,
    ],
)
def test_an_altered_record_is_an_error(rig, use_keys, alter):
    use_keys(NEW)
    (run, _), (other, _) = paused(rig), paused(rig)

    alter(rig, rig.key("run", run._uid), rig.key("run", other._uid))

    with pytest.raises(AlteredData):
        run.state()
    assert other.state()["text"] == LONG


def test_a_planted_answer_fails_its_run(rig, use_keys):
    use_keys(NEW)
    run, question = paused(rig)

    fact = json.dumps({"type": "answered", "question": question, "value": '"planted"'})
    rig.redis.rpush(rig.key("run", run._uid, "inbox"), f"1 1.0 {fact}")

    assert [rig.advance(run) for _ in range(3)] == [[]] * 3
    with pytest.raises(DamagedRecord, match="the run's fact has been altered"):
        run.result(0)


def test_an_old_key_can_be_dropped_once_nothing_needs_it(rig, use_keys):
    client, old = rig.client, use_keys(OLD)
    run, _ = paused(rig)
    client.signal("paid", 1, match="kept")
    client.schedule("nightly", "asking", every=86_400, input={"text": LONG})
    action = client.retry_all("asking", reason="a reason")
    client.pause("asking", reason="why")
    Members(rig.database).beat(worker := Member("worker"), LEASE)

    new = use_keys(NEW, OLD)
    assert needs(rig)[old] == {"run": 1, "signal": 1, "schedule": 1, "bulk action": 1, "pause": 1, "audit record": 3}
    [check] = keys.checks(client._cluster)
    assert (check.verdict, new in check.text, worker.id in check.text) == ("problem", True, True)
    Members(rig.database).beat(worker, LEASE)
    assert [check.verdict for check in keys.checks(client._cluster)] == ["ok"]
    keys.reencrypt(client._cluster)
    assert needs(rig)[old] == {"run": 1, "signal": 1}
    run.delete(force=True)
    taker = rig.submit(paying, {"key": "kept"})
    assert receive(rig, taker) == 1
    assert needs(rig)[old] == {"run": 1}
    taker.delete()
    assert old not in needs(rig)

    use_keys(NEW)
    assert (client.paused()[0].reason, client.bulk_action(action.id).reason) == ("why", "a reason")
    assert (client.audit("pause")[0].reason, len(client.schedules())) == ("why", 1)
    client.signal("paid", 2, match="later")


def test_a_checkpoint_follows_the_keys(tmp_path, use_keys):
    path = tmp_path / "run.json"
    twice = (
        Graph("twice").node("ask", lambda state: {"all": [request_human_input("?") for _ in "12"]}).edge(START, "ask")
    )
    [first] = twice.run(checkpoint=path)["_interrupts"]
    old = use_keys(OLD)
    [second] = twice.run(checkpoint=path, answers={first["id"]: "1"})["_interrupts"]
    stored = path.read_text()

    use_keys(NEW)
    with pytest.raises(CheckpointError, match=f"needs the encryption key {old}"):
        twice.run(checkpoint=path)
    assert path.read_text() == stored
    use_keys(NEW, OLD)
    twice.run(checkpoint=path, answers={second["id"]: "2"})
    use_keys(NEW)
    assert twice.run(checkpoint=path)["all"] == ["1", "2"]


def test_a_checkpoint_does_not_open_as_that_of_another_thread(tmp_path, use_keys):
    use_keys(NEW)
    store = Encrypting(FileCheckpointer(tmp_path), "the thread")
    store.save("ana", "{}", None)
    shutil.copy(tmp_path / "ana.json", tmp_path / "bo.json")
    (tmp_path / "cy.json").write_text((tmp_path / "ana.json").read_text().replace('"ana"', '"cy"'))

    assert store.load("ana").text == "{}"
    for thread in ("bo", "cy"):
        with pytest.raises(CheckpointError, match="has been altered"):
            store.load(thread)
