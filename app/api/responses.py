"""How results and refusals go over HTTP."""

import math
from collections.abc import AsyncIterator
from typing import Any
from urllib.parse import quote

from pydantic import BaseModel
from starlette.responses import JSONResponse, Response, StreamingResponse

from agent_reach import ErrorInfo, Result
from agent_reach.files import File
from core.base.errors import ReachError
from core.chains.report import ChainResult


class Refusal(BaseModel):
    error: ErrorInfo


# For the API's description.
STILL_OPEN: dict[int | str, dict[str, Any]] = {202: {"model": Result, "description": "It runs, or waits for a person."}}
REFUSALS: dict[int | str, dict[str, Any]] = {
    code: {"model": Refusal, "description": "The request was not accepted."} for code in ("4XX", 503)
}


def answer(result: Result | ChainResult) -> Response:
    """200 however the call ended: a 5xx would invite a proxy to send a write again."""
    return Response(result.model_dump_json(), 200 if result.ended else 202, media_type="application/json")


def refusal(error: ReachError, challenge: str = "Bearer") -> Response:
    headers = {"WWW-Authenticate": challenge} if error.status == 401 else {}
    if error.retry_after_ms is not None:
        headers["Retry-After"] = str(max(1, math.ceil(error.retry_after_ms / 1000)))
    return JSONResponse({"error": error.info().model_dump(exclude_none=True)}, error.status, headers)


def attachment(file: File, content: AsyncIterator[bytes]) -> Response:
    """Saved and never shown: a stranger's HTML or SVG must not run where the console is signed in."""
    name = quote(file.filename, safe="")
    headers = {
        "Content-Type": file.content_type,
        "Content-Length": str(file.size),
        "Content-Disposition": f"attachment; filename=\"{name}\"; filename*=UTF-8''{name}",
        "ETag": f'"{file.sha256}"',
        "Cache-Control": "no-store",
        "Content-Security-Policy": "sandbox; default-src 'none'",
        "X-Content-Type-Options": "nosniff",
    }
    return StreamingResponse(content, headers=headers)
