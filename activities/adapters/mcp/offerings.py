"""The requests for a server's resources, prompts and completions, and their replies."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import mcp_types as types
from mcp.shared.uri_template import UriTemplate

from activities.adapters.base import Dispatch, Reply
from activities.adapters.mcp.content import taken_apart
from activities.adapters.mcp.conversation import converse
from activities.adapters.mcp.link import Link, Message
from agent_reach import AdapterFault, Next, Refused
from core.catalog.kinds.mcp import LISTS, RESOURCE_NOT_FOUND, McpOperation
from core.policy.sieve import SIEVE, Sieve

# Some clients read only the first page, so a server's small pages are joined.
PAGE_ITEMS = 1000
_MOST_PAGES = 100


async def ask(link: Link, operation: McpOperation, dispatch: Dispatch) -> Reply:
    arguments = dispatch.call.arguments
    if operation.request == "resources/list":
        return await _list(link, dispatch)
    if operation.request == "completion/complete":
        return await _complete(link, dispatch)
    try:
        if operation.prompt:
            heard = await converse(link, "prompts/get", {"name": operation.prompt, "arguments": arguments}, dispatch)
        else:
            heard = await converse(link, "resources/read", {"uri": arguments.get("uri")}, dispatch)
    except AdapterFault as fault:
        if operation.request and _is_error(fault, RESOURCE_NOT_FOUND, types.INVALID_PARAMS):
            message, move = "The server has no such resource.", Next.FIX_ARGUMENTS
            raise Refused(message, code="not_found", detail=fault.detail, transient=False, next=move) from None
        raise
    return heard if isinstance(heard, Reply) else await content_reply(heard, dispatch)


async def content_reply(result: Message, dispatch: Dispatch) -> Reply:
    is_shaped = dispatch.files is None or dispatch.files.is_shaped
    return await asyncio.to_thread(taken_apart, result, uri_prefix(dispatch), is_shaped=is_shaped)


def uri_prefix(dispatch: Dispatch) -> str:
    return str(dispatch.target.options.get("uri_prefix", ""))


async def _list(link: Link, dispatch: Dispatch) -> Reply:
    arguments = dispatch.call.arguments
    method, key, address = LISTS[arguments.get("of", "resources")]
    items: list[Any] = []
    cursor = arguments.get("cursor")
    for _ in range(_MOST_PAGES):
        page = await _unless_missing(link, method, {"cursor": cursor} if cursor else {}, dispatch)
        items += page[key] if isinstance(page.get(key), list) else ()
        if not (cursor := page.get("nextCursor")) or len(items) >= PAGE_ITEMS:
            break

    def readable() -> list[Message]:
        allows, prefix = _allows(dispatch), uri_prefix(dispatch)
        named = (it for it in items if isinstance(it, dict) and isinstance(it.get(address), str))
        return [{**it, address: prefix + it[address]} for it in named if allows({"uri": it[address]})]

    return Reply({key: await asyncio.to_thread(readable), **({"nextCursor": cursor} if cursor else {})})


async def _complete(link: Link, dispatch: Dispatch) -> Reply:
    arguments = dispatch.call.arguments
    name, context, template = arguments.get("argument"), arguments.get("context") or {}, arguments.get("template")
    reference = {"type": "ref/resource", "uri": template}
    if (prompt := arguments.get("prompt")) is not None:
        reference = {"type": "ref/prompt", "name": prompt}
    params: Message = {"ref": reference, "argument": {"name": name, "value": arguments.get("value", "")}}
    params |= {"context": {"arguments": context}} if context else {}
    found = (await _unless_missing(link, "completion/complete", params, dispatch)).get("completion")
    found = found if isinstance(found, dict) else {}
    values = found["values"] if isinstance(found.get("values"), list) else []

    def readable() -> list[str]:
        allows = _allows(dispatch)
        if prompt is not None:
            return [it for it in values if allows({**context, str(name): it})]
        # What cannot be judged is left out.
        with suppress(ValueError, TypeError):
            parsed = UriTemplate.parse(str(template))
            return [it for it in values if allows({"uri": parsed.expand({**context, str(name): it})})]
        return []

    if SIEVE in dispatch.operation:
        # The total would count what is left out.
        values, found = await asyncio.to_thread(readable), {**found, "total": None}
    counts = {key: found[key] for key in ("total", "hasMore") if found.get(key) is not None}
    # Under the argument's name, which is what a mask knows them by.
    return Reply({"values": {name: values}, **counts})


async def _unless_missing(link: Link, method: str, params: Message, dispatch: Dispatch) -> Message:
    """A server with resources need have no templates."""
    try:
        heard = await converse(link, method, params, dispatch)
    except AdapterFault as fault:
        if _is_error(fault, types.METHOD_NOT_FOUND):
            return {}
        raise
    if isinstance(heard, Reply):
        raise Refused(f"The server's answer to {method} is not one of MCP.", transient=False)
    return heard


def _allows(dispatch: Dispatch) -> Callable[[Message], bool]:
    sieve = dispatch.operation.get(SIEVE)
    return Sieve.model_validate(sieve).for_subject(dispatch.call.subject) if sieve else lambda _: True


def _is_error(fault: AdapterFault, *codes: int) -> bool:
    match fault.detail:
        # A 2026 server gives these an HTTP status too, and the detail is then the whole body.
        case {"error": {"code": int(said)}}:
            return said in codes
    return any(f"the error {code}." in fault.message for code in codes)
