from typing import Annotated, Any

from fastapi import APIRouter, Query, Response

from agent_reach import Result
from app.api.calls import KEY_HEADER
from app.api.dependencies import CurrentCaller, CurrentOrigin, Limit, TheOfferings
from app.api.responses import STILL_OPEN, answer
from app.services.offerings import CompletionRequest, Listing, PromptRequest, ReadRequest
from core.calls.requests import RequestContext

router = APIRouter(prefix="/v1", tags=["resources and prompts"])

# It holds the cursor of each server that has more.
Cursor = Annotated[str | None, Query(max_length=16_384, description="The `next_cursor` of the page before.")]
_A_CALL: dict[str, Any] = {"response_model": Result, "responses": STILL_OPEN, "openapi_extra": KEY_HEADER}


@router.get("/resources")
async def list_resources(
    caller: CurrentCaller, origin: CurrentOrigin, offerings: TheOfferings, cursor: Cursor = None
) -> Listing:
    return await offerings.resources(caller, "resources", RequestContext(), origin, cursor)


@router.get("/resources/templates")
async def list_templates(
    caller: CurrentCaller, origin: CurrentOrigin, offerings: TheOfferings, cursor: Cursor = None
) -> Listing:
    return await offerings.resources(caller, "templates", RequestContext(), origin, cursor)


@router.post("/resources/read", **_A_CALL)
async def read_resource(
    body: ReadRequest, caller: CurrentCaller, origin: CurrentOrigin, offerings: TheOfferings
) -> Response:
    """`data` has MCP's `contents`. After a 202, send it again with its key to get them."""
    return answer(await offerings.fetch(caller, offerings.reading(body), origin))


@router.get("/prompts")
async def list_prompts(
    caller: CurrentCaller, offerings: TheOfferings, cursor: Cursor = None, limit: Limit = 100
) -> Listing:
    return offerings.prompts(caller, None, cursor, limit)


@router.post("/prompts/get", **_A_CALL)
async def get_prompt(
    body: PromptRequest, caller: CurrentCaller, origin: CurrentOrigin, offerings: TheOfferings
) -> Response:
    """`data` has MCP's `messages`. After a 202, send it again with its key to get them."""
    return answer(await offerings.fetch(caller, offerings.prompting(body), origin))


@router.post("/completions", **_A_CALL)
async def complete(
    body: CompletionRequest, caller: CurrentCaller, origin: CurrentOrigin, offerings: TheOfferings
) -> Response:
    """`data` has the `values` that the server suggests for an argument."""
    return answer(await offerings.complete(caller, body, origin))
