"""Reads what an MCP server offers beside tools, and drafts the entries for it."""

import asyncio
from dataclasses import dataclass, field
from urllib.parse import quote

from activities.adapters.mcp.link import Link, Message
from activities.adapters.mcp.prompts import LIST_S, every_item
from agent_reach import AdapterFault, NeverSent
from core.catalog.kinds.mcp import LISTS, prompt_pin_of
from core.catalog.writer import Document

_TEXT = {"type": "string"}
# Clients that list when they connect wait for the slowest server.
_LIST_BUDGET_MS = 10_000


@dataclass
class Beside:
    prompts: list[Message] = field(default_factory=list)
    has_resources: bool = False
    lists_resources: bool = False
    completes: bool = False


async def read_beside(link: Link, declared: Message) -> Beside:
    """Only what the server declares is asked for: some exit on a method that they don't know."""
    beside = Beside(has_resources="resources" in declared, completes="completions" in declared)
    try:
        async with asyncio.timeout(LIST_S):
            if "prompts" in declared:
                beside.prompts = await _listed(link, "prompts/list", "prompts")
    except TimeoutError:
        raise NeverSent("The server did not list its prompts in time.") from None
    # Resources are not pinned, so an import need not fail for their list.
    try:
        async with asyncio.timeout(_LIST_BUDGET_MS / 1000):
            for method, key, _ in LISTS.values() if beside.has_resources else ():
                beside.lists_resources = beside.lists_resources or bool(await _listed(link, method, key, most=1))
    except (AdapterFault, TimeoutError):
        beside.lists_resources = True
    return beside


async def _listed(link: Link, method: str, key: str, most: int | None = None) -> list[Message]:
    items = []
    try:
        async for item in every_item(link, method, key):
            items.append(item)
            if len(items) == most:
                break
    except AdapterFault as fault:
        # Servers declare lists that they do not have.
        if items or fault.credential_refused or fault.transient:
            raise
    return items


def uri_prefix_for(target: str) -> str:
    return f"reach://{quote(target, safe='')}/"


def draft_beside(beside: Beside, prefix: str) -> list[Document]:
    """Without the keys that all of an import's entries share."""
    prompts = {it["name"]: it for it in beside.prompts}
    entries = [_prompt(prompts[name], prefix, prompts) for name in sorted(prompts)]
    # Frameworks declare resources for every server, and only one server can go without a prefix.
    if beside.has_resources and (prefix or beside.lists_resources):
        uri = {**_TEXT, "minLength": 1, "description": "The resource's URI, as its server spells it."}
        read = _request(f"{prefix}resources:read", "resources/read", "Reads a resource.", {"uri": uri}, "uri")
        fields = {"of": {"enum": list(LISTS)}, "cursor": _TEXT}
        listing = _request(f"{prefix}resources:list", "resources/list", "Lists resources or templates.", fields)
        entries += [read, {**listing, "budget_ms": _LIST_BUDGET_MS}]
    if entries and beside.completes:
        fields = dict.fromkeys(("prompt", "template", "argument", "value"), _TEXT)
        fields["context"] = {"type": "object", "additionalProperties": _TEXT}
        about = "Suggests values for an argument of a prompt or a template."
        entries.append(_request(f"{prefix}arguments:complete", "completion/complete", about, fields, "argument"))
    return entries


def _request(name: str, request: str, description: str, fields: Document, *required: str) -> Document:
    schema = _schema({key: dict(it) for key, it in fields.items()}, list(required))
    return {"capability": name, "description": description, "input_schema": schema, "operation": {"request": request}}


def _prompt(definition: Message, prefix: str, others: dict[str, Message]) -> Document:
    name, given = definition["name"], definition.get("arguments")
    arguments = [it for it in given if isinstance(it, dict) and "name" in it] if isinstance(given, list) else []
    fields = {it["name"]: _TEXT | {key: it[key] for key in ("title", "description") if it.get(key)} for it in arguments}
    prefixed = name.startswith(prefix) and name.removeprefix(prefix) not in others
    listed = {"name": name if prefixed else prefix + name}
    listed |= {key: definition[key] for key in ("title", "icons", "_meta") if definition.get(key)}
    return {
        "capability": f"{prefix}prompts:{name}",
        "description": definition.get("description") or "",
        "input_schema": _schema(fields, [it["name"] for it in arguments if it.get("required") is True]),
        "operation": {"prompt": name, "pin": prompt_pin_of(definition), "listed": listed},
    }


def _schema(fields: Document, required: list[str]) -> Document:
    return {"type": "object", "properties": fields, **({"required": required} if required else {})}
