"""Papers: runs that pass files between nodes, one of them cached. Their users come back once they are archived."""

import os
import random
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from chaos import witness
from chaos.cases import DONE, Case
from chaos.graphs import released
from chaos.witness import witnessed
from wavegraph import START, BlobStoreUnavailable, Cache, DoNotRetry, RunConflict, UnknownRun

FATES = ("is retried", "is forked", "is deleted", "is submitted again")

_DESIGNS = 5
_BYTES = 50_000
_OUTLASTS_OUTAGES = {"retries": 100, "retry_on": BlobStoreUnavailable}


def text_of(n):
    return random.Random(f"text {n}").randbytes(_BYTES)


def cover_of(design):
    return random.Random(f"cover {design}").randbytes(_BYTES)


def _repair_of(run_id):
    """A file that exists once the cause of that run's failure has been repaired."""
    return Path(os.environ[witness.VARIABLE]).with_name(f"{run_id}.repaired")


@witnessed
def write(state, ctx):
    return {"text": ctx.put(text_of(state["n"]))}


@witnessed
def draw(state, ctx):
    return {"cover": ctx.put(cover_of(state["design"]))}


@witnessed
def bind(state, ctx):
    if state["fate"] == "is retried" and not _repair_of(ctx.run_id).exists():
        raise DoNotRetry("the press is broken")
    with ctx.open(state["cover"]) as cover, ctx.open(state["text"]) as text:
        return {"book": ctx.put(cover.read() + text.read())}


paper = released("paper").edge(START, "write", "draw").edge("write", "bind").edge("draw", "bind")
paper.node("write", write, **_OUTLASTS_OUTAGES).node("bind", bind, **_OUTLASTS_OUTAGES)
# Runs share a cover, so it must outlive those that are deleted. Entries expire, so that there are misses throughout.
paper.node("draw", draw, cache=Cache(keys=["design"], ttl=30), **_OUTLASTS_OUTAGES)


@dataclass
class Paper(Case):
    fate: str | None = None
    """What its user does once it is archived. A fork has none."""
    is_revisited: bool = False
    """Its user has begun with that."""
    requests: list = field(default_factory=list)
    """Those still to be made then. One that meets an outage is made again."""
    forks: list = field(default_factory=list)
    was_forgotten: bool = False
    """A submit of its id with another input was accepted."""

    def submit(self, client, **changes):
        given = {"n": self.n, "design": self.n % _DESIGNS, "fate": self.fate}
        client.submit("paper", given | changes, run_id=self.id)

    def revisit(self, client):
        """Returns the new runs. If it raises for an outage, call it again."""
        if not self.is_revisited:
            self.is_revisited = True
            self.requests = {
                "is retried": [self._retry],
                "is forked": [self._fork, self._delete],
                "is deleted": [self._delete],
                "is submitted again": [self.submit, self._submit_another],
            }[self.fate]
        while self.requests:
            self.requests[0](client)
            del self.requests[0]
        return self.forks

    def files(self):
        """The bytes that each blob in its result must have, by id."""
        text, cover = text_of(self.n), cover_of(self.n % _DESIGNS)
        expected = {"text": text, "cover": cover, "book": cover + text}
        return {self.result[key]["id"]: content for key, content in expected.items() if key in self.result}

    def is_right(self):
        if self.fate == "is retried" and not self.is_revisited:
            return self.status == "failed" and "the press is broken" in str(self.result["errors"])
        return self._has(DONE) and {"text", "cover", "book"} <= self.result.keys() and not self.was_forgotten

    def _retry(self, client):
        _repair_of(self.id).touch()
        with suppress(RunConflict):  # an earlier try got through, and its reply did not
            client.get(self.id).retry()
        self.status = "running"

    def _fork(self, client):
        """It gets the text and the cover, which must then outlive this run."""
        self.forks = [Paper(client.get(self.id).fork(1, run_id=f"{self.id}-fork").id, "paper", self.n)]

    def _delete(self, client):
        with suppress(UnknownRun):  # as for a retry
            client.get(self.id).delete()
        self.is_deleted = True

    def _submit_another(self, client):
        with suppress(RunConflict):
            self.submit(client, n=-1)
            self.was_forgotten = True


def among(cases):
    return [case for case in cases if isinstance(case, Paper)]
