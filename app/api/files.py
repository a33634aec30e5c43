import asyncio
from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from starlette.requests import ClientDisconnect

from agent_reach.files import File
from app.api.dependencies import CurrentCaller, TheFileAccess
from app.api.middleware import UPLOADS
from app.api.responses import attachment
from core.base.errors import InvalidRequest

router = APIRouter(prefix=UPLOADS, tags=["files"])

# An upload holds its share of the tenant's total, so one that has stalled is not waited for.
MAX_PAUSE_S = 60
_BYTES = {"content": {"*/*": {"schema": {"type": "string", "format": "binary"}}}}


@router.post("", openapi_extra={"requestBody": _BYTES})
async def upload_file(
    request: Request,
    caller: CurrentCaller,
    files: TheFileAccess,
    filename: Annotated[str | None, Query(max_length=1000)] = None,
) -> File:
    """Store the raw body, which is the file itself and not a form."""
    content_type, size = request.headers.get("content-type", ""), request.headers.get("content-length")
    if content_type.lower().startswith("multipart/form-data"):
        raise InvalidRequest("Send the file itself as the body, not a form: `curl --data-binary @FILE`.")
    if request.headers.get("content-encoding", "identity").lower() != "identity":
        raise InvalidRequest("Send the file itself as the body, with no Content-Encoding.")
    # What curl calls any body unless it is told better.
    stated = None if content_type.lower() == "application/x-www-form-urlencoded" else content_type
    return await files.upload(
        caller, _body(request), filename=filename, content_type=stated, size=int(size) if size else None
    )


@router.get("/{file}", response_class=Response, responses={200: _BYTES})
async def download_file(file: str, caller: CurrentCaller, files: TheFileAccess) -> Response:
    """For its owner, and for an approver of a call that sends it."""
    return attachment(*await files.fetch(caller, file))


@router.delete("/{file}", status_code=204)
async def delete_file(file: str, caller: CurrentCaller, files: TheFileAccess) -> None:
    await files.delete(caller, file)


async def _body(request: Request) -> AsyncIterator[bytes]:
    chunks = request.stream()
    try:
        while (chunk := await asyncio.wait_for(anext(chunks, None), MAX_PAUSE_S)) is not None:
            yield chunk
    except (ClientDisconnect, TimeoutError):
        raise InvalidRequest(f"The upload broke off, or paused for {MAX_PAUSE_S} seconds.") from None
