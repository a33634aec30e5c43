"""Browsing tools, and trying one."""

import asyncio
import math
import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, NamedTuple
from uuid import uuid4

from fastapi import APIRouter, Depends, Query, Response

from app.api.dependencies import TheCalls, TheDiscovery, TheExplainer, TheLiveCatalog, TheStats, TheTargets, TheTools
from app.console.fields import arguments_from, fields_of
from app.console.formats import url
from app.console.visit import TheVisit, go_to
from app.services.explain import ExplainRequest
from app.services.record_views import CallFilter
from app.services.tools import in_order
from core.base.errors import KeyReused
from core.calls.admission import Origin
from core.calls.requests import CallRequest
from core.catalog.tools import Tool
from core.discovery.samples import sample_arguments

router = APIRouter()

PAGE = 48
# A slower call is followed on its own page.
_WAIT_MS = 2000
_FAILING_SHARE = 0.2


@dataclass(frozen=True)
class _Parts:
    calls: TheCalls
    discovery: TheDiscovery
    explainer: TheExplainer
    live: TheLiveCatalog
    stats: TheStats
    targets: TheTargets
    tools: TheTools


_TheParts = Annotated[_Parts, Depends()]


class Health(NamedTuple):
    state: str
    latency_ms: float | None


def health_of(parts: _Parts, name: str) -> Health:
    """Over every tenant's calls, so it tells no counts."""
    record, standing = parts.discovery.records.by_tool.get(name), parts.discovery.standings.by_tool.get(name)
    latency_ms = record.latency_p50_ms if record and record.calls > record.errors else None
    route = parts.live.current.routes.get(name)
    if route and route.legs and all(parts.targets.health.is_down(leg.target) for leg in route.legs):
        return Health("down", latency_ms)
    if standing and standing.state in ("out", "probation", "hidden"):
        return Health("unhealthy" if standing.state == "out" else standing.state, latency_ms)
    if not record or not record.calls:
        return Health("unused", None)
    return Health("recent_errors" if record.errors >= record.calls * _FAILING_SHARE else "healthy", latency_ms)


def _fold(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def matching(tools: Iterable[Tool], text: str) -> list[Tool]:
    """Those that have every word, and first those that have them in their name."""
    if not (words := _fold(text).split()):
        return list(tools)

    def has_all(*texts: str) -> bool:
        folded = _fold(" ".join(texts))
        return all(word in folded for word in words)

    found = [it for it in tools if has_all(it.name, it.description, it.category, it.owner, *it.tags, *it.examples)]
    return sorted(found, key=lambda tool: not has_all(tool.name))


@router.get("/tools")
async def tools_page(
    visit: TheVisit, parts: _TheParts, q: Annotated[str, Query(max_length=200)] = "", category: str = "", page: int = 1
) -> Response:
    catalog, _, allowed = parts.tools.visible(visit.caller)
    found = await asyncio.to_thread(lambda: matching((catalog.tools[name] for name in in_order(allowed)), q))
    categories = Counter(tool.category for tool in found if tool.category)
    found = [tool for tool in found if category in ("", tool.category)]
    pages = max(1, math.ceil(len(found) / PAGE))
    page = min(max(page, 1), pages)
    return await visit.page(
        "tools.html",
        tools=[(tool, health_of(parts, tool.name)) for tool in found[(page - 1) * PAGE : page * PAGE]],
        count=len(found),
        categories=sorted({category: 0, **categories}.items()),
        q=q,
        category=category,
        page=page,
        pages=pages,
    )


@router.get("/tools/{name:path}")
async def tool_page(visit: TheVisit, parts: _TheParts, name: str) -> Response:
    me = visit.caller
    tool = parts.tools.get(me, name)
    # The same key after a refusal: if the call was accepted after all, sending the form again must find it.
    resent = None if isinstance(visit.problem, KeyReused) else visit.form.get("idempotency_key")
    return await visit.page(
        "tool.html",
        tool=tool,
        health=health_of(parts, name),
        fields=fields_of(tool.input_schema),
        example=sample_arguments(tool.input_schema),
        explanation=await parts.explainer.explain(me, ExplainRequest(tool=name)),
        figures=(await parts.stats.overview(me, CallFilter.model_validate({"tool": name, "since": "7d"}))).total,
        idempotency_key=resent or f"console-{uuid4()}",
    )


@router.post("/tools/{name:path}")
async def try_tool(visit: TheVisit, parts: _TheParts, name: str) -> Response:
    tool = parts.tools.get(visit.caller, name)
    with visit.trying():
        arguments = arguments_from(tool.input_schema, visit.form)
        request = CallRequest(tool=name, arguments=arguments, channel="console", wait_ms=_WAIT_MS)
        result = await parts.calls.submit(visit.caller, request, Origin(visit.form.get("idempotency_key", "")))
        return go_to(url("calls", result.invocation_id))
    return await tool_page(visit, parts, name)
