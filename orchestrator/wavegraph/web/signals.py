"""The routes that send signals. They answer with no body, so the token that may only signal reads nothing."""

from __future__ import annotations

from fastapi import APIRouter, Response

from wavegraph.web.problems import Refusal, documented, errors_in
from wavegraph.web.rules import TheRun, of_run, requires
from wavegraph.web.schemas import KeyedSignal, RunSignal, SignalKey
from wavegraph.web.services import TheClient

router = APIRouter(tags=["signals"], responses=documented(409, 413, 503), default_response_class=Response)


@router.post("/runs/{id}/signals", status_code=202, responses=documented(404))
@requires("signal", of_run)
async def signal_run(run: TheRun, body: RunSignal, key: SignalKey = None) -> None:
    """Send a signal to this run. A repeat of its id is dropped."""
    with errors_in("value"):
        await run.signal(body.name, body.value, id=_chosen_id(body.id, key), by=body.by, reason=body.reason)


@router.post("/signals", status_code=202)
@requires("signal")
async def signal_key(client: TheClient, body: KeyedSignal, key: SignalKey = None) -> None:
    """Send a signal to the run that waits for `match`, now or within `keep` seconds. A repeat of its id is dropped."""
    signal_id = _chosen_id(body.id, key)
    with errors_in("value"):
        await client.signal(
            body.name, body.value, match=body.match, id=signal_id, keep=body.keep, by=body.by, reason=body.reason
        )


def _chosen_id(signal_id: str | None, key: str | None) -> str | None:
    if signal_id and key and signal_id != key:
        raise Refusal(422, "invalid_input", "id and Idempotency-Key both name the signal. Give one of them.", "id")
    return signal_id or key
