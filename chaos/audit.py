"""Holds what the cluster reported against what the graphs must give and what the nodes saw."""

from collections import Counter, defaultdict
from itertools import pairwise

from chaos.graphs import QUOTA
from chaos.witness import stamps_in


def violations(cases, testimony):
    """The runs that broke the promise, by how."""
    ended = [case for case in cases if case.status not in ("lost", "running")]
    return {
        "runs lost": [case.id for case in cases if case.status == "lost"],
        "answers lost": [case.id for case in cases if case.has_lost_answer],
        "runs stuck": [case.id for case in cases if case.status == "running"],
        "wrong results": [case.id for case in ended if not _is_right(case)],
        "double commits": sorted({*_seen_in_two_forms(cases, testimony), *_ended_twice(ended)}),
        "limits exceeded": sorted({run for run, inside in crowds(cases) if inside > QUOTA.concurrent}),
    }


def crowds(cases):
    """For each limited call, its run and how many were inside the limit with it as it began, by the nodes' own clock.

    Only committed calls count. A frozen holder loses its place and cannot know it, but it is never committed.
    """
    calls = [(call["during"], case.id) for case in cases for call in case.result.get("calls", ())]
    ends = []
    for (began, ended), run in sorted(calls):
        ends = [*(end for end in ends if end > began), ended]
        yield run, len(ends)


def moves(cases):
    """How often each run moved to another version."""
    return [sum(event.type == "graph_migrate" for event in case.events) for case in cases]


def _is_right(case):
    is_gapless = [event.seq for event in case.events] == list(range(1, len(case.events) + 1))
    return is_gapless and case.is_right()


def _seen_in_two_forms(cases, testimony):
    sightings = [(line["run"], line.get("saw", ())) for line in testimony]
    sightings += [(case.id, stamps_in(case.result)) for case in cases]
    stamps = {(run, each["work"], each["stamp"]) for run, saw in sightings for each in saw}
    return [run for (run, _), forms in Counter(stamp[:2] for stamp in stamps).items() if forms > 1]


def _ended_twice(cases):
    for case in cases:
        ends = [(*each.scope, each.node, each.visit, each.item) for each in case.events if each.type == "node_end"]
        if len(set(ends)) < len(ends):
            yield case.id


def repeats(testimony):
    """Each start that was not the last of its work, with the next. One that waited or failed is meant to repeat."""
    histories = defaultdict(list)
    for line in testimony:
        if line["kind"] in ("start", "stopped"):
            histories[line["run"], line["work"]].append(line)
    pairs = (pair for history in histories.values() for pair in pairwise(history))
    return [pair for pair in pairs if pair[0]["kind"] == pair[1]["kind"] == "start"]


def recoveries(testimony, blows, lease):
    """Seconds from a blow to the next start of a node that it hit: all, and those that no other blow held up.

    After Redis or the last coordinator has been away, leases get one more period by design.
    """
    every, undisturbed = [], []
    for before, after in repeats(testimony):
        hits = [blow.began for blow in blows if before["pid"] in blow.pids and before["at"] < blow.began < after["at"]]
        if hits:
            every.append(after["at"] - hits[-1])
            if not any(_holds_up(blow, hits[-1], after["at"], lease) for blow in blows):
                undisturbed.append(every[-1])
    return every, undisturbed


def _holds_up(blow, hit, restart, lease):
    return blow.stops_all and blow.began < restart and blow.ended + lease > hit
