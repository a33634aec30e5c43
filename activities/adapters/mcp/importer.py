"""Reads an MCP server's tools, and drafts a manifest for each."""

import asyncio
import re
from dataclasses import dataclass, field
from typing import Any

from mcp.shared.inbound import X_MCP_HEADER_KEY, find_invalid_x_mcp_header, x_mcp_header_map

from activities.adapters.mcp.adapter import McpAdapter
from activities.adapters.mcp.import_offerings import Beside, draft_beside, read_beside, uri_prefix_for
from activities.adapters.mcp.server import Offered
from agent_reach import AdapterFault
from core.base.errors import InvalidConfiguration, SetupError
from core.catalog.entries import TARGET_KEYS
from core.catalog.kinds.mcp import is_destructive, is_read_only
from core.catalog.targets import Target
from core.catalog.writer import Document, fault_in

# MCP tools search, build and browse: the usual 10 s suits few of them.
TIMEOUT_MS = 25_000
# For one that reports its progress, or becomes a task.
BUDGET_MS = 300_000
_SIGN_IN = (
    "To call it as each user, give a token of your own for this import alone: --token '${VAR}'. "
    "To share one credential, give --header 'Authorization: Bearer ${VAR}'."
)


@dataclass
class Imported:
    tools: list[Document] = field(default_factory=list)
    skipped: list[tuple[str, str]] = field(default_factory=list)
    # The entries for its prompts, resources and completion, and the keys that they need on the target.
    others: list[Document] = field(default_factory=list)
    target_keys: Document = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


class Listed(dict[str, Offered]):
    """A server's tools, with what else it offers."""

    beside = Beside()


async def list_tools(entry: Document) -> dict[str, Offered]:
    """All of them, or an error: a part of the list would remove tools that an earlier import wrote."""
    if fault := fault_in(entry, is_target=True):
        raise InvalidConfiguration(fault)
    common = {key: value for key, value in entry.items() if key in TARGET_KEYS or key == "name"}
    target = Target(**common, options={key: value for key, value in entry.items() if key not in common})
    adapter = McpAdapter()
    server = adapter.server(target)
    listed = Listed()
    try:
        await asyncio.wait([server.check()])
        if server.link and not server.fault:
            listed.beside = await read_beside(server.link, server.capabilities)
    except AdapterFault as error:
        raise SetupError(f"Nothing was imported. {error.message}") from None
    finally:
        await adapter.aclose()
    if server.fault or not server.fully_listed:
        printed = f"\nIt printed:\n{server.last_words}" if server.last_words else ""
        refusal = server.refusal()
        hint = f"\n{_SIGN_IN}" if refusal.credential_refused else ""
        raise SetupError(f"Nothing was imported. {refusal.message}{printed}{hint}")
    listed.update(server.tools)
    return listed


def draft_tools(offered: dict[str, Offered], *, target: str, prefix: str, permissions: list[str]) -> Imported:
    imported = Imported()
    for name, tool in sorted(offered.items()):
        definition = tool.definition
        schema, output = definition.get("inputSchema"), definition.get("outputSchema")
        # `git_status` of the server `git` does not become `git_git_status`, unless there is a `status` too.
        prefixed = name.startswith(prefix) and name.removeprefix(prefix) not in offered
        entry: Document = {
            "capability": name if prefixed else prefix + name,
            "description": definition.get("description") or definition.get("title") or re.sub(r"[_.-]+", " ", name),
            "input_schema": {"type": "object", **_without_headers(schema if isinstance(schema, dict) else {})},
            **({"output_schema": output} if isinstance(output, dict) and isinstance(output.get("type"), str) else {}),
            "idempotency": "query_safe" if is_read_only(definition) else "none",
            **({} if is_read_only(definition) else {"destructive": is_destructive(definition)}),
            "timeout_ms": TIMEOUT_MS,
            "budget_ms": BUDGET_MS,
            "category": target,
            **({"permissions": permissions} if permissions else {}),
            "target": target,
            "operation": {"tool": name, "pin": tool.pin, "listed": _listed(definition)},
        }
        if "output_schema" in entry and fault_in(entry, type="mcp"):
            del entry["output_schema"]
        if fault := fault_in(entry, type="mcp"):
            imported.skipped.append((name, fault))
        else:
            imported.tools.append(entry)
    if isinstance(offered, Listed):
        shared = {"timeout_ms": TIMEOUT_MS, "category": target, **({"permissions": permissions} if permissions else {})}
        _add_others(imported, [it | shared | {"target": target} for it in draft_beside(offered.beside, prefix)])
        if prefix and offered.beside.has_resources:
            imported.target_keys["uri_prefix"] = uri_prefix_for(target)
    return imported


def _add_others(imported: Imported, entries: list[Document]) -> None:
    for entry in entries:
        if fault := fault_in(entry, type="mcp"):
            imported.skipped.append((entry["capability"], fault))
        else:
            imported.others.append(entry)
    prompts = sum("prompt" in it["operation"] for it in imported.others)
    parts = [f"{prompts} prompt{'s' * (prompts != 1)}"] if prompts else []
    parts += ["its resources" for it in imported.others if it["operation"].get("request") == "resources/read"]
    if parts:
        imported.notes.append(f"also imported {' and '.join(parts)}, under the same permissions.")


def _listed(definition: Document) -> Document:
    """What `/mcp?tools=all` says of the tool beside its description and schemas."""
    listed = {key: definition[key] for key in ("title", "icons", "annotations") if definition.get(key)}
    schema = definition.get("inputSchema")
    if isinstance(schema, dict) and not find_invalid_x_mcp_header(schema) and (headers := x_mcp_header_map(schema)):
        listed["headers"] = {header: list(path) for path, header in headers.items()}
    return listed


def _without_headers(schema: Any) -> Any:
    """Which arguments the server wants repeated in headers concerns the gateway, not its callers."""
    if isinstance(schema, list):
        return [_without_headers(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    return {
        key: _without_headers(value)
        for key, value in schema.items()
        if not (key == X_MCP_HEADER_KEY and isinstance(value, str))
    }
