"""Answers to requests for resources and prompts. Unlike a tool's, they have no place for a failure but an error."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import mcp_types as types
from mcp import MCPError
from pydantic import BaseModel, ValidationError

from agent_reach import ErrorInfo, Result
from agent_reach.prose import describe_result
from app.mcp.clients import Context
from app.mcp.driver import Driver
from app.mcp.handlers import META_PREFIX, asking_of
from app.services.offerings import Listing, Offerings
from core.base.errors import ReachError, Unavailable
from core.calls.admission import Origin
from core.calls.requests import CallRequest

Model = TypeVar("Model", bound=BaseModel)

_MISSING = ("not_found", "unknown_tool", "tool_retired", "file_lost")
_INVALID = ("invalid_request", "invalid_arguments")


class Unanswered(Exception):
    def __init__(self, result: Result) -> None:
        self.result = result


@contextmanager
def as_errors(not_found: int = types.INVALID_PARAMS, **about: Any) -> Iterator[None]:
    try:
        yield
    except ReachError as refusal:
        raise _error(refusal.info(), not_found, about) from None
    except Unanswered as unanswered:
        result = unanswered.result
        error = result.error or ErrorInfo(code=result.status, message=describe_result(result), next="wait")
        raise _error(error, not_found, {**about, "invocation_id": result.invocation_id}) from None


def _error(error: ErrorInfo, not_found: int, about: dict[str, Any]) -> MCPError:
    code = types.INTERNAL_ERROR
    if error.code in _MISSING:
        code = not_found
    elif error.code in _INVALID or error.next == "fix_arguments":
        code = types.INVALID_PARAMS
    elif error.code == "forbidden":
        code = types.INVALID_REQUEST
    # Clients show only the message.
    said = error.detail.get("message") if isinstance(error.detail, dict) else None
    message = " ".join(map(str, filter(None, (error.message, said, getattr(error, "connect_url", None)))))
    return MCPError(code=code, message=message, data={**about, "error": error.model_dump(exclude_none=True)})


def data_of(result: Result) -> dict[str, Any]:
    """For use inside `as_errors`."""
    if not result.ok:
        raise Unanswered(result)
    return dict(result.data)


def valid(model: type[Model], data: dict[str, Any]) -> Model:
    try:
        return model.model_validate(data)
    except ValidationError:
        raise Unavailable("The answer is not one of MCP, or a mask or `fields_preserved` has made it so.") from None


async def valid_items(model: type[Model], page: Listing) -> list[Model]:
    """One malformed item would have a client refuse the whole list."""

    def checked() -> Iterator[Model]:
        for item in page.items:
            with suppress(ValidationError):
                yield model.model_validate(item)

    return await asyncio.to_thread(lambda: list(checked()))


def warned(warnings: Sequence[str]) -> dict[str, Any]:
    return {"_meta": {f"{META_PREFIX}warnings": list(warnings)}} if warnings else {}


@dataclass(frozen=True)
class Reader:
    offerings: Offerings
    driver: Driver

    async def answer(
        self, context: Context, params: types.RequestParams, call: CallRequest, origin: Origin, model: type[Model]
    ) -> Model | types.InputRequiredResult:
        caller = asking_of(context).caller
        fetch = partial(replace(self.offerings, calls=self.driver.calls).fetch, caller, call)
        result = await self.driver.drive(context, fetch, partial(self.offerings.whole, caller), origin=origin)
        if not isinstance(result, Result):
            assert isinstance(result, types.InputRequiredResult)
            return result
        data = data_of(result)
        own = data.get("_meta") if isinstance(data.get("_meta"), dict) else {}
        meta = {key: it for key, it in (own or {}).items() if not key.startswith("io.modelcontextprotocol/")}
        meta |= {f"{META_PREFIX}invocation_id": result.invocation_id, **warned(result.warnings).get("_meta", {})}
        # Whatever the server says: permissions and masks make it this caller's own.
        data.pop("cacheScope", None)
        return await asyncio.to_thread(valid, model, {**data, "_meta": meta})
