"""Each check of chaos's audit of the archive and the blob store can fail."""

from dataclasses import replace

import pytest

from chaos import store_audit
from chaos.cases import DONE
from chaos.papers import Paper, cover_of, text_of
from chaos.readings import Reading


def paper(run_id, book, **fields):
    blobs = {"text": {"id": "text"}, "cover": {"id": "cover"}, "book": {"id": book}}
    return Paper(run_id, "paper", 1, "done", DONE | blobs, **fields)


SOURCE, FORK = paper("source", "old book", fate="is forked", is_deleted=True), paper("fork", "book")
RUNS = [("fork", "done"), ("tick", "done")]
FILES = {"text": text_of(1), "cover": cover_of(1), "book": cover_of(1) + text_of(1)}
READING = Reading("summary", {"n": 1}, ["start", "end"], ["wave"])
LONGER = READING._replace(events=["start", "end", "start", "end"])
RIGHT = store_audit.Remains({}, RUNS, set(FILES), RUNS, FILES, [("fork", READING, READING)])


def findings(fork=FORK, **changes):
    found = store_audit.violations([SOURCE, fork], [{"run": "tick"}, {"run": "source"}], replace(RIGHT, **changes))
    return [name for name, runs in found.items() if runs]


def test_it_finds_nothing_where_all_is_right():
    assert findings() == findings(in_redis={"stuck": "running"}) == []


@pytest.mark.parametrize(
    ("changes", "found"),
    [
        *(
            ({"pairs": [("fork", READING, READING._replace(**{part: []}))]}, "runs changed by archiving")
            for part in Reading._fields
        ),
        ({"pairs": [("fork", READING, None)]}, "runs changed by archiving"),
        ({"pairs": [("fork", READING, LONGER)]}, "runs changed by archiving"),
        ({"in_redis": {"fork": "done"}}, "ended runs left in Redis"),
        ({"in_redis": {"prefix:run:uid:events": None}}, "ended runs left in Redis"),
        ({"opened": {"text": FILES["text"], "book": FILES["book"]}}, "blobs lost or wrong"),
        ({"opened": FILES | {"text": text_of(2)}}, "blobs lost or wrong"),
        ({"blob_ids": {*FILES, "old book"}}, "blobs of deleted runs left"),
    ],
)
def test_it_finds_each_kind_of_violation(changes, found):
    assert findings(**changes) == [found]


@pytest.mark.parametrize("place", ["rows", "listed"])
@pytest.mark.parametrize(
    ("runs", "found"),
    [
        (RUNS[:1], "runs missing from the archive"),
        (RUNS[1:], "runs missing from the archive"),
        ([("fork", "failed"), *RUNS[1:]], "runs missing from the archive"),
        ([*RUNS, RUNS[0]], "runs archived twice"),
        ([*RUNS, ("source", "done")], "deleted runs still archived"),
    ],
)
def test_both_the_table_and_a_clients_list_must_have_each_run_once(place, runs, found):
    assert findings(**{place: runs}) == [found]


def test_a_run_that_was_retried_meanwhile_may_only_gain_events():
    retried, rewritten = replace(FORK, retries=1), LONGER._replace(events=["start", "other", "end"])

    assert findings(retried, pairs=[("fork", READING, LONGER)]) == []
    assert findings(retried, pairs=[("fork", READING, rewritten)]) == ["runs changed by archiving"]


def test_a_paper_is_wrong_if_its_retry_did_nothing_or_its_id_was_forgotten():
    result = {"_status": "failed", "errors": {"bind": "the press is broken"}}
    failed = Paper("r", "paper", 1, "failed", result, fate="is retried")

    assert failed.is_right() and not replace(failed, is_revisited=True).is_right()
    assert FORK.is_right() and not replace(FORK, was_forgotten=True).is_right()
