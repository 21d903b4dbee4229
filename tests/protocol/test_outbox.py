"""The outbox delivers each message at least once, whatever happens to the others."""

import pytest

from tests.protocol.rig import LEASE, parallel
from wavegraph import RedisUnavailable, engine
from wavegraph.coordinator.advance import Advancer
from wavegraph.coordinator.budget import SHARED
from wavegraph.coordinator.jobs import outbox
from wavegraph.model.codec import Codec
from wavegraph.model.outbox import ToOutbox, Topic
from wavegraph.store.outbox import REDELIVER_SECONDS, Outbox

WORDS = Topic("words", Codec(list[str], "a word"))


class Mail:
    def __init__(self):
        self.posting, self.delivered, self.errors = [], [], {}

    def handle(self, word):
        if word in self.errors:
            raise self.errors[word]
        self.delivered.append(word)


@pytest.fixture
def mail(rig, monkeypatch):
    """The next step posts the words in `posting`."""
    mail, step = Mail(), engine.step

    def posting_step(*arguments):
        commands, events = step(*arguments)
        words, mail.posting = mail.posting, []
        return [*commands, *(ToOutbox(WORDS, word) for word in words)], events

    monkeypatch.setattr(engine, "step", posting_step)
    monkeypatch.setattr(outbox, "handlers", lambda *_: {WORDS: mail.handle})
    rig.coordinator = Advancer(rig.database, rig.sends.extend)
    return mail


def test_the_coordinator_that_commits_delivers_without_a_sweep(rig, mail):
    mail.posting = ["a", "b", "a"]

    rig.coordinator.hear(rig.submit(parallel("n"))._uid)

    assert mail.delivered == ["a", "b", "a"]
    assert "outbox" not in rig.database.contents()


def test_a_replayed_commit_posts_once_and_any_sweep_delivers_a_backlog_without_pausing(rig, mail):
    words = mail.posting = [str(number) for number in range(120)]
    rig.lose_replies()
    rig.start(parallel("n"))
    del rig.database.around
    other = Advancer(rig.database, rig.sends.extend)

    assert [other.sweep(LEASE) > 0 for _ in range(4)] == [False, False, False, True]
    assert mail.delivered == words


def test_a_delivery_stops_when_its_time_is_up_and_the_next_goes_on_at_once(rig, mail):
    coordinator = Advancer(rig.database, rig.sends.extend, budget=SHARED._replace(seconds=0))
    mail.posting = ["a", "b", "c"]

    coordinator.hear(rig.submit(parallel("n"))._uid)

    assert (mail.delivered, coordinator.is_behind) == (["a"], True)
    assert (coordinator.sweep(LEASE), mail.delivered) == (0, ["a", "b"])
    coordinator.sweep(LEASE)
    assert (mail.delivered, coordinator.is_behind) == (["a", "b", "c"], False)
    assert "outbox" not in rig.database.contents()


def test_what_a_dead_coordinator_took_is_delivered_by_another(rig, mail):
    mail.posting = ["a"]
    rig.start(parallel("n"))
    assert Outbox(rig.database).take()

    rig.wait(REDELIVER_SECONDS - 1)
    assert mail.delivered == []
    rig.wait(1)
    assert mail.delivered == ["a"]


@pytest.mark.parametrize("error", [ValueError("no good"), RedisUnavailable("Redis is full: no good")])
def test_a_message_that_fails_is_kept_is_logged_once_and_holds_up_no_other(rig, mail, caplog, error):
    mail.posting, mail.errors = ["bad"] * 60 + ["good"], {"bad": error}
    rig.start(parallel("n"))

    rig.wait(3 * REDELIVER_SECONDS)
    assert mail.delivered == ["good"]
    assert len([record for record in caplog.records if "no good" in record.message]) == 1

    mail.errors.clear()
    rig.wait(2 * REDELIVER_SECONDS)
    assert mail.delivered == ["good"] + ["bad"] * 60


def test_an_outage_ends_the_batch_and_loses_nothing(rig, mail, monkeypatch):
    def away():
        raise RedisUnavailable("away")

    mail.posting, mail.errors = ["a", "b"], {"a": RedisUnavailable("away")}
    rig.start(parallel("n"))
    with monkeypatch.context() as patch, pytest.raises(RedisUnavailable):
        patch.setattr(rig.database, "now", away)
        rig.deliver()

    mail.errors.clear()
    rig.wait(REDELIVER_SECONDS)
    assert mail.delivered == ["a", "b"]


def test_a_newer_message_is_left_and_a_damaged_one_is_dropped(rig, mail):
    newer = ['1 later 1 ["a"]', '2 words 3 ["b"]']
    rig.redis.zadd(rig.key("outbox"), dict.fromkeys([*newer, "3 words 1 {", "junk", '4 words 1 ["c"]'], 0))

    rig.deliver()

    assert mail.delivered == ["c"]
    assert rig.database.contents()["outbox"] == newer
