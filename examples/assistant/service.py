"""The web service. It knows who the user is, takes their files and messages, and mints their stream tokens.

It imports no graph and no model, waits for no run, and carries no stream: the browser gets that from wavegraph's API.
"""

import codecs
import os
from contextlib import suppress
from pathlib import Path
from typing import Annotated
from uuid import UUID, uuid4

from fastapi import Cookie, Depends, FastAPI, HTTPException, Query, Request, Response
from fastapi.staticfiles import StaticFiles
from pydantic import BaseModel, Field

from wavegraph import AsyncClient, Blob, RunConflict, UnknownRun

MOST_BYTES = 2_000_000

app = FastAPI()
client = AsyncClient()


def current_user(response: Response, assistant_user: Annotated[UUID | None, Cookie()] = None) -> str:
    """Each browser is a user. Put your own sign-in here."""
    user = str(assistant_user or uuid4())
    response.set_cookie("assistant_user", user, httponly=True, samesite="strict", max_age=30 * 86_400)
    return user


User = Annotated[str, Depends(current_user)]


class Message(BaseModel):
    id: UUID
    """Made by the browser, so that a message that is sent twice is answered once."""
    text: str = Field(min_length=1, max_length=4_000)
    file: Blob | None = None
    """What `/files` gave. Its id is random, so only whoever uploaded the file can name it."""


@app.get("/conversation")
async def conversation(user: User):
    series = client.series(f"chat-{user}")
    token = await series.stream_token(data=["prompt", "tool_call"], approve=["save_note"], cancel=True, user=user)
    turns, from_run = (await series.state()).get("turns", []), None
    if turns:  # The stream need not repeat these. If the last one's run is deleted, so are the earlier ones.
        with suppress(UnknownRun):
            from_run = (await client.get(turns[-1]["id"])).id
    return {"turns": turns, "from_run": from_run, "api": os.environ["ASSISTANT_API"], "token": token}


@app.post("/files")
async def upload(request: Request, name: Annotated[str, Query(min_length=1, max_length=200)], user: User) -> Blob:
    """Stream a text file to the blob store. It is kept for a day, unless a message refers to it by then."""

    async def checked_chunks():
        decoder, size = codecs.getincrementaldecoder("utf-8")(), 0
        async for chunk in request.stream():  # The last chunk is empty.
            if (size := size + len(chunk)) > MOST_BYTES:
                raise HTTPException(413, f"a file may have {MOST_BYTES:,} bytes")
            try:
                decoder.decode(chunk, final=not chunk)
            except UnicodeDecodeError:
                raise HTTPException(415, "the file must be text, in UTF-8") from None
            yield chunk

    return await client.put(checked_chunks(), name=name, content_type="text/plain")


@app.post("/messages", status_code=202)
async def send(message: Message, user: User):
    """A message that comes while another is being answered waits its turn."""
    input = {"text": message.text} | ({"file": message.file, "attached": message.file.name} if message.file else {})
    try:
        run = await client.submit("chat", input, run_id=f"chat-{message.id}", series=f"chat-{user}")
    except RunConflict:
        raise HTTPException(409, "another message has this id, or too many are waiting") from None
    return {"id": run.id}


@app.get("/digest")
async def latest_digest():
    for summary in await client.runs("digest", "done", limit=1):
        run = await client.get(summary.id)
        return {"text": (await run.result())["digest"]}
    return {"text": None}


app.mount("/", StaticFiles(directory=Path(__file__).parent / "static", html=True))
