"""Holds what Redis, the archive and the blob store are left with against the runs that were accepted and deleted."""

import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field

from chaos import papers
from wavegraph import BlobStoreUnavailable, DamagedBlob, UnknownBlob


@dataclass
class Remains:
    in_redis: dict
    """Each run's status, by id."""
    rows: list
    """The id and status of each row in Postgres."""
    blob_ids: set
    """Those in the bucket."""
    listed: list = field(default_factory=list)
    """The id and status of each run that a client lists."""
    opened: dict = field(default_factory=dict)
    """The bytes of each blob that is referred to and opens, by id."""
    pairs: list = field(default_factory=list)
    """See `Reader`."""


def collect(cases, stores, reader, client, patience):
    """Wait until all that is to go has gone, or nothing has for `patience` seconds. Then look at what is left."""
    deleted, released = {case.id for case in cases if case.is_deleted}, _released(cases)
    fewest, since = float("inf"), time.monotonic()
    while True:
        remains = Remains(reader.runs_in_redis(), stores.rows(), stores.blob_ids())
        left = [*remains.in_redis, *reader.unread(), *deleted & dict(remains.rows).keys(), *released & remains.blob_ids]
        if len(left) < fewest:
            fewest, since = len(left), time.monotonic()
        if not left or time.monotonic() - since > patience:
            break
        time.sleep(0.5)
    remains.pairs, remains.listed = reader.pairs, [(run.id, run.status) for run in _all_runs(client)]
    for blob_id in _referred_to(cases):
        with suppress(UnknownBlob, DamagedBlob, BlobStoreUnavailable), client.open(blob_id) as file:
            remains.opened[blob_id] = file.read()
    return remains


def violations(cases, testimony, remains):
    deleted, retried = {case.id for case in cases if case.is_deleted}, {case.id for case in cases if case.retries}
    statuses = {case.id: case.status for case in cases}
    kept = {
        run for run in {*statuses, *(line["run"] for line in testimony)} - deleted if statuses.get(run) != "running"
    }
    lost, doubled, undeleted = set(), set(), set()
    for runs in (remains.rows, remains.listed):
        found = dict(runs)
        lost |= {run for run in kept if run not in found or found[run] != statuses.get(run, found[run])}
        doubled |= {run for run, count in Counter(run for run, _ in runs).items() if count > 1}
        undeleted |= deleted & found.keys()
    return {
        "runs changed by archiving": [run for run, *pair in remains.pairs if not _is_same(*pair, run in retried)],
        "runs missing from the archive": sorted(lost),
        "runs archived twice": sorted(doubled),
        "deleted runs still archived": sorted(undeleted),
        "ended runs left in Redis": [run for run, now in remains.in_redis.items() if now not in ("running", "paused")],
        "blobs lost or wrong": [
            f"{case.id}:{blob_id}"
            for case in _kept_papers(cases)
            for blob_id, content in case.files().items()
            if remains.opened.get(blob_id) != content
        ],
        "blobs of deleted runs left": sorted(_released(cases) & remains.blob_ids),
    }


def totals(cases, remains):
    """What there was to audit, as lines of the report."""
    compared = {run for run, _, _ in remains.pairs} & dict(remains.rows).keys()
    hits = sum(event.type == "node_end" and event.cached for case in papers.among(cases) for event in case.events)
    return {
        "archived runs": f"{len(remains.rows)}, of which {len(compared)} were read both before and after",
        "blobs": f"{len(_referred_to(cases))} referred to, {len(_released(cases))} released; {hits} hits of the cache",
    }


def _is_same(before, after, was_retried):
    """A run that lost a node is retried at once, and its next end may have been missed. Its events then only grow."""
    if after and was_retried and len(after.events) > len(before.events):
        return after.events[: len(before.events)] == before.events
    return after == before


def _all_runs(client):
    pages = [client.runs(limit=1_000)]
    while pages[-1].cursor:
        pages.append(client.runs(limit=1_000, cursor=pages[-1].cursor))
    return [run for page in pages for run in page]


def _kept_papers(cases):
    return [case for case in papers.among(cases) if not case.is_deleted]


def _referred_to(cases):
    return {blob_id for case in _kept_papers(cases) for blob_id in case.files()}


def _released(cases):
    """The blobs that only deleted runs referred to. Not the covers, which the cache may still hold."""
    deleted = [case.result for case in papers.among(cases) if case.is_deleted]
    return {result[key]["id"] for result in deleted for key in ("text", "book") if key in result} - _referred_to(cases)
