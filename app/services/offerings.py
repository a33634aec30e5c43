"""The resources, prompts and completions that a caller may have. Whatever a server is asked is a call."""

import asyncio
import json
from base64 import urlsafe_b64decode, urlsafe_b64encode
from bisect import bisect_right
from dataclasses import dataclass, replace
from typing import Any, Literal

from pydantic import Field, TypeAdapter
from pydantic_core import from_json

from activities.adapters.mcp.content import put_together
from agent_reach import Result, Status
from agent_reach.prose import describe_result
from app.services.calls import Calls
from app.services.selecting import Selecting
from app.services.tools import Tools
from core.auth.identity import Caller
from core.base.errors import InvalidRequest, NotFound, ReachError, Unavailable
from core.base.paging import Page
from core.calls.admission import Origin
from core.calls.requests import CallRequest, RequestContext
from core.catalog.catalog import Catalog
from core.catalog.kinds.mcp import LISTS
from core.catalog.offerings import Source, offerings_of
from core.policy.access import decide
from core.policy.sieve import may_complete

MAX_URI_CHARS = 65_536
_CURSORS = TypeAdapter(dict[str, str])
_CUT = "The result was cut"


class ReadRequest(RequestContext):
    uri: str = Field(min_length=1, max_length=MAX_URI_CHARS)


class PromptRequest(RequestContext):
    name: str
    arguments: dict[str, Any] = {}


class CompletionRequest(RequestContext):
    prompt: str | None = Field(default=None, description="A prompt's name. Give this or `template`.")
    template: str | None = Field(default=None, max_length=MAX_URI_CHARS, description="A template's `uriTemplate`.")
    argument: str
    value: str = Field(default="", description="What has been typed so far.")
    context: dict[str, str] = Field(default={}, description="The other arguments that are known.")


class Listing(Page[dict[str, Any]]):
    warnings: list[str] = Field(default=[], description="One for each server whose part is missing.")


@dataclass(frozen=True)
class Located:
    # The entry that reads it. Its route names the targets.
    entry: str
    # As its server spells it. With `prefix` before it, as callers do.
    uri: str
    prefix: str


@dataclass(frozen=True)
class Offerings:
    tools: Tools
    calls: Calls

    def resolve(self, caller: Caller, uri: str, user: dict[str, Any] | None = None) -> Located:
        """Raises `NotFound` unless this caller may read the URI. Nothing is charged, recorded or sent."""
        catalog, subject, allowed = self.tools.visible(caller, user)
        source, own = _locate(catalog, uri)
        read = catalog.tools[source.read or ""]
        if read.name not in allowed or not decide(catalog, subject, read, {"uri": own}).allowed:
            raise _no_resource()
        return Located(read.name, own, source.prefix)

    def reading(self, request: ReadRequest) -> CallRequest:
        """The call that reads it. Admission decides, so that a refusal is recorded."""
        source, own = _locate(self.tools.live.current, request.uri)
        return _call(request, source.read, {"uri": own})

    def prompting(self, request: PromptRequest) -> CallRequest:
        return _call(request, _prompt_entry(self.tools.live.current, request.name), request.arguments)

    async def fetch(self, caller: Caller, request: CallRequest, origin: Origin) -> Result:
        return await self.whole(caller, await self.calls.submit(caller, request, origin))

    async def whole(self, caller: Caller, result: Result) -> Result:
        """With MCP's own result as its data: what was cut is read from the store, and bytes are in their places."""
        if not result.ok:
            return result
        data, warnings = result.data, [it for it in result.warnings if not it.startswith(_CUT)]
        truncated = result.truncated
        try:
            if len(warnings) < len(result.warnings):
                row = await self.calls.readable(caller, result.invocation_id)
                text = await Selecting(self.calls.live, self.calls.store).text(caller, row, None)
                data, truncated = await asyncio.to_thread(from_json, text), bool(getattr(result, "partial", False))
            if not isinstance(data, dict):
                raise TypeError
            data = await asyncio.to_thread(put_together, data, getattr(result, "attachments", ()))
        except (NotFound, LookupError, TypeError):
            raise Unavailable(f"The result of the call {result.invocation_id} was not kept whole.") from None
        fields = result.model_dump(exclude={"data", "attachments"}) | {"warnings": warnings, "truncated": truncated}
        return Result(data=data, **fields)

    def prompts(self, caller: Caller, user: dict[str, Any] | None, cursor: str | None, limit: int) -> Listing:
        catalog, _, allowed = self.tools.visible(caller, user)
        entries = offerings_of(catalog).prompts
        names = [name for name, entry in entries.items() if entry in allowed]
        start = bisect_right(names, _opened(cursor).get("after", ""))
        page = names[start : start + limit]
        return Listing(
            items=[_prompt(catalog, name, entries[name]) for name in page],
            next_cursor=_sealed({"after": page[-1]} if start + limit < len(names) else {}),
        )

    async def resources(
        self,
        caller: Caller,
        of: Literal["resources", "templates"],
        context: RequestContext,
        origin: Origin,
        cursor: str | None = None,
    ) -> Listing:
        """A page of every server that has more. One that fails leaves a warning, and hides no other's part."""
        catalog, _, allowed = self.tools.visible(caller, context.user)
        offerings, cursors = offerings_of(catalog), _opened(cursor)
        _, key, address = LISTS[of]
        listing = Listing(items=[], next_cursor=None, warnings=[])
        sources = {
            it.listing: it
            for it in offerings.readable
            if it.listing and {it.read, it.listing} <= allowed and (not cursor or it.listing in cursors)
        }

        async def page_of(entry: str) -> dict[str, Any]:
            request = _call(context, entry, {"of": of, **({"cursor": cursors[entry]} if cursor else {})})
            try:
                # One key cannot stand for several calls.
                result = await self.fetch(caller, request, replace(origin, idempotency_key=None))
            except ReachError as refusal:
                listing.warnings.append(f"{entry}: {refusal.message}")
                return {}
            if result.ok and isinstance(result.data.get(key), list):
                return dict(result.data)
            listing.warnings.append(f"{entry}: {describe_result(result)}")
            return {}

        pages = dict(zip(sources, await asyncio.gather(*map(page_of, sources)), strict=True))
        for entry, page in pages.items():
            for item in page.get(key, ()):
                # A server without a prefix must not pass its resources off as another's.
                if (found := offerings.locate(str(item.get(address)))) and found[0] is sources[entry]:
                    listing.items.append(item)
        onward = {entry: str(page["nextCursor"]) for entry, page in pages.items() if page.get("nextCursor")}
        return listing.model_copy(update={"next_cursor": _sealed(onward)})

    async def complete(self, caller: Caller, request: CompletionRequest, origin: Origin) -> Result:
        """Its data is MCP's `completion`. Where nothing suggests values, no call is made."""
        catalog, _, allowed = self.tools.visible(caller, request.user)
        if (request.prompt is None) == (request.template is None):
            raise InvalidRequest("Give either `prompt` or `template`.")
        if request.prompt is not None:
            entry = _prompt_entry(catalog, request.prompt)
            source = offerings_of(catalog).sources[entry]
            reference = {"prompt": catalog.routes[entry].legs[0].operation["prompt"]}
        else:
            source, own = _locate(catalog, request.template or "")
            entry, reference = source.read or "", {"template": own}
        if entry not in allowed:
            raise _no_resource() if request.prompt is None else _no_prompt()
        if source.completion is None or not may_complete(catalog.tools[entry]):
            return Result(invocation_id="", status=Status.SUCCEEDED, data={"values": []})
        arguments = reference | request.model_dump(include={"argument", "value", "context"})
        result = await self.fetch(caller, _call(request, source.completion, arguments), origin)
        if result.ok:
            by_name = result.data.get("values")
            result.data["values"] = next(iter(by_name.values()), []) if isinstance(by_name, dict) else []
        return result


def _call(context: RequestContext, entry: str | None, arguments: dict[str, Any]) -> CallRequest:
    stated = {name: getattr(context, name) for name in RequestContext.model_fields}
    return CallRequest(tool=entry or "", arguments=arguments, **stated)


def _locate(catalog: Catalog, uri: str) -> tuple[Source, str]:
    if found := offerings_of(catalog).locate(uri):
        return found
    raise _no_resource()


def _prompt_entry(catalog: Catalog, name: str) -> str:
    if entry := offerings_of(catalog).prompts.get(name):
        return entry
    raise _no_prompt()


def _no_resource() -> NotFound:
    return NotFound("No resource with that URI is open to you.")


def _no_prompt() -> NotFound:
    return NotFound("No prompt of that name is open to you.")


def _prompt(catalog: Catalog, name: str, entry: str) -> dict[str, Any]:
    """As overlays have left it."""
    tool = catalog.tools[entry]
    required = tool.input_schema.get("required", ())
    arguments = [
        {
            "name": argument,
            **{key: schema[key] for key in ("title", "description") if isinstance(schema, dict) and key in schema},
            "required": argument in required,
        }
        for argument, schema in tool.input_schema.get("properties", {}).items()
    ]
    described = {key: it for key, it in (("description", tool.description), ("arguments", arguments)) if it}
    return {**catalog.routes[entry].legs[0].operation.get("listed", {}), "name": name, **described}


def _sealed(places: dict[str, str]) -> str | None:
    return urlsafe_b64encode(json.dumps(places).encode()).decode() if places else None


def _opened(cursor: str | None) -> dict[str, str]:
    try:
        return _CURSORS.validate_json(urlsafe_b64decode(cursor)) if cursor else {}
    except ValueError:
        raise InvalidRequest("The cursor is not one that this gateway gave.") from None
