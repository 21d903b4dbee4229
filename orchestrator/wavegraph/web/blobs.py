"""The routes that upload and download blobs. Both stream, so a file's size makes no difference to memory."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from typing import Annotated, Any
from urllib.parse import quote

from fastapi import APIRouter, Path, Query, Request
from fastapi.responses import StreamingResponse
from starlette.requests import ClientDisconnect

from wavegraph.client import AsyncClient
from wavegraph.client.asynchronous import uid_of
from wavegraph.exceptions import UnknownBlob
from wavegraph.model.blobs import ANY_BYTES, Blob
from wavegraph.values.blobs import ID
from wavegraph.web.problems import Refusal, documented
from wavegraph.web.rules import TheRun, of_run, requires
from wavegraph.web.services import TheClient, TheServices

router = APIRouter(tags=["blobs"], responses=documented(501, 503))

BlobId = Annotated[str, Path(description="A blob's `id`.")]

_BYTES = {"content": {ANY_BYTES: {"schema": {"type": "string", "format": "binary"}}}}
_DOWNLOAD: dict[str, Any] = {"response_class": StreamingResponse, "responses": {200: _BYTES, **documented(404)}}
_SAYS_NOTHING = (ANY_BYTES, "application/x-www-form-urlencoded")  # The second is curl's default.


@router.post("/blobs", status_code=201, responses=documented(413, 415), openapi_extra={"requestBody": _BYTES})
@requires("upload")
async def upload_blob(
    client: TheClient, request: Request, name: Annotated[str | None, Query(description="The file's name.")] = None
) -> Blob:
    """Store the body, with its `Content-Type`. It is kept for a day, or for as long as something refers to it."""
    content_type = request.headers.get("content-type", ANY_BYTES)
    if content_type.lower().startswith("multipart/form-data"):
        raise Refusal(
            415, "not_a_file", "send the file itself as the body, not a form. With curl, use -T or --data-binary."
        )
    try:
        return await client.put(
            request.stream(), name=name, content_type=None if content_type in _SAYS_NOTHING else content_type
        )
    except ClientDisconnect:
        raise Refusal(400, "bad_request", "the upload was cut short") from None


@router.get("/blobs/{blob}", **_DOWNLOAD)
@requires("read")
async def download_blob(client: TheClient, blob: BlobId) -> StreamingResponse:
    """Download any blob."""
    return await _download(client, blob)


@router.get("/runs/{id}/blobs/{blob}", **_DOWNLOAD)
@requires("read", of_run)
async def download_run_blob(services: TheServices, run: TheRun, blob: BlobId) -> StreamingResponse:
    """Download a blob that this run refers to."""
    if not await asyncio.to_thread(services.cluster.blob_index.refers_to, f"run {uid_of(run)}", blob):
        raise UnknownBlob(f"run {run.id!r} refers to no such blob")
    return await _download(services.client, blob)


async def _download(client: AsyncClient, blob_id: str) -> StreamingResponse:
    """Whatever its type, a blob is an attachment of plain bytes, so that no browser shows it as a page of ours."""
    if not ID.fullmatch(blob_id):
        raise UnknownBlob("that is no blob's id")
    file = await client.open(blob_id)
    first = await file.read(1)  # A fault in a later block can only cut the response short of its length.

    async def chunks() -> AsyncIterator[bytes]:
        async with file:
            yield first
            async for chunk in file:
                yield chunk

    headers = {
        "content-length": str(file.blob.size),
        "content-disposition": f"attachment; filename*=UTF-8''{quote(file.blob.name or blob_id, safe='')}",
        "content-security-policy": "default-src 'none'; sandbox",
    }
    return StreamingResponse(chunks(), headers=headers, media_type=ANY_BYTES)
