"""Reads stored runs and carries them on. It uses public names only, so either release can run it.

    python -m tests.upgrade.reader ACTION URL [PREFIX]

It prints, as JSON, what the function of that name in `ACTIONS` returns.
"""

import asyncio
import json
import sys
import time
from contextlib import suppress

from pydantic_core import to_jsonable_python

from tests.support.waiting import PATIENCE
from tests.upgrade.cases import IN_CHECKPOINTS, ON_A_CLUSTER, relevant
from tests.upgrade.writer import events_so_far
from wavegraph import Client, ResultTimeout, Runner, StateCollision, UnknownRun

LIVE = ("running", "paused")


def _result(run, timeout):
    try:
        return run.result(timeout)
    except StateCollision:
        return {"_status": "failed", "raises": "StateCollision"}


def view(run):
    """All that a client can read of a run, as JSON."""
    history, explanation = run.history(), run.explain()
    merged = [wave.number for wave in history if wave.ended]
    return to_jsonable_python(
        {
            "summary": run.summary(),
            "result": None if run.status() == "running" else _result(run, 0),
            "events": events_so_far(run),
            "history": history,
            "states": [run.state(wave) for wave in (0, *merged, None)] if history else [],
            "questions": run.interrupts(),
            "nodes": run.describe().nodes,
            "wave": explanation.wave,
            "findings": sorted([each.kind, each.nodes, each.count] for each in explanation.findings),
        }
    )


def view_all(client):
    return {each.id: view(client.get(each.id)) for each in client.runs(limit=1000)}


def carry_on(client):
    """Retry each run that had ended, and answer questions until all have ended. Returns their results.

    A run that is stuck gets its explanation for a result, so that it does not hide the others.
    """
    runs = {each.id: client.get(each.id) for each in client.runs(limit=1000)}
    for name, run in runs.items():
        if ON_A_CLUSTER[name].status not in LIVE:
            run.retry()
    results, give_up = {}, time.monotonic() + PATIENCE
    while runs and time.monotonic() < give_up:
        for name, run in list(runs.items()):
            case = ON_A_CLUSTER[name]
            if not case.has_timer and name != "cancel-unseen":  # those questions must close unanswered
                for question in run.interrupts():
                    run.answer(question.id, True)
            with suppress(ResultTimeout):
                if (result := _result(run, 0.05))["_status"] not in LIVE:
                    results[name] = relevant(result, case)
                    del runs[name]
    return results | {name: str(run.explain()) for name, run in runs.items()}


async def resume(url, name, graph=None):
    """Read a checkpoint's stream, and then resume and answer it until it has ended. Returns the events and result."""
    case = IN_CHECKPOINTS[name]
    private = {key: value for key, value in case.input.items() if key.startswith("_")}
    options = {"graph": graph or case.graph, "private": private}
    events = []
    with suppress(StateCollision):
        async for event in Runner.arun_graph_from_checkpoint_streamed(url, name, **options):
            events.append(event.model_dump(mode="json"))
    try:
        result = await Runner.arun_graph_from_checkpoint(url, name, **options)
        while answers := {question["id"]: True for question in result["_interrupts"]}:
            result = await Runner.arun_graph_from_checkpoint(url, name, answers=answers, **options)
    except StateCollision:
        result = {"raises": "StateCollision"}
    return events, result


def resume_all(url):
    resumed = {}
    for name, case in IN_CHECKPOINTS.items():
        with suppress(UnknownRun):
            events, result = asyncio.run(resume(url, name))
            resumed[name] = {"events": events, "result": relevant(result, case)}
    return resumed


ACTIONS = {
    "view_all": lambda url, prefix: view_all(Client(url, prefix=prefix)),
    "carry_on": lambda url, prefix: carry_on(Client(url, prefix=prefix)),
    "resume_all": resume_all,
}

if __name__ == "__main__":
    print(json.dumps(ACTIONS[sys.argv[1]](*sys.argv[2:])))
