"""Conversations: each run is one turn of a series. The audit works out what each must have been given."""

from collections import defaultdict
from dataclasses import dataclass

from chaos.cases import DONE, Case, has_lost_node

_SERIES = 3
_FATES = ("is answered", "is answered", "fails", "is answered", "replaces")


@dataclass
class Turn(Case):
    series: str = ""
    fate: str = "is answered"

    @classmethod
    def drawn(cls, run_id, rng):
        return cls(
            run_id, "chat", rng.randrange(1000), series=f"user-{rng.randrange(_SERIES)}", fate=rng.choice(_FATES)
        )

    @property
    def message(self):
        """It is long, so that the log is soon stored in segments."""
        return self.id.ljust(1_000, ".")

    def submit(self, client):
        given, if_busy = {"log": [self.message], "fate": self.fate}, "replace" if self.fate == "replaces" else "queue"
        client.submit("chat", given, run_id=self.id, series=self.series, if_busy=if_busy)

    def needs_retry(self, result):
        """Only the latest turn could be retried, so one that has lost its node stays failed."""
        return False

    def is_right(self):
        if self.status == "failed":
            return self.fate == "fails" or has_lost_node(self.result)
        return self.status == "cancelled" or (self.fate != "fails" and self._has(DONE))


def violations(cases, carried):
    """`cases` are in the order in which they were accepted, and `carried` has each series' state at the end."""
    found = {"turns out of order": [], "wrong carried state": [], "turns cancelled unasked": []}
    for series, turns in by_series(cases).items():
        log, free_at = [], None
        for position, turn in enumerate(turns):
            if waves := [event.time for event in turn.events if event.type == "superstep_start"]:
                found["turns out of order"] += [turn.id] if free_at and waves[0] < free_at else []
                free_at = turn.events[-1].time
            if turn.status == "done":
                log = [*log, turn.message, f"answer to {turn.id}"]
                found["wrong carried state"] += [turn.id] if turn.result["log"] != log else []
            if turn.status == "cancelled" and not any(later.fate == "replaces" for later in turns[position + 1 :]):
                found["turns cancelled unasked"].append(turn.id)
        found["wrong carried state"] += [series] if carried[series].get("log", []) != log else []
    return found


def by_series(cases):
    series = defaultdict(list)
    for case in cases:
        if isinstance(case, Turn):
            series[case.series].append(case)
    return series
