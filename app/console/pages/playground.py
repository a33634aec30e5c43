"""What discovery offers for a task, and why it leaves a tool out."""

from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

from fastapi import APIRouter, Depends, Response

from app.api.dependencies import TheExplainer, TheTools
from app.console.visit import TheVisit, Visit
from app.services.explain import ExplainRequest
from core.discovery.messages import MAX_TOOLS, DiscoverRequest, OfferedTool

router = APIRouter()

_RUNNERS_UP = 8


@dataclass(frozen=True)
class _Parts:
    explainer: TheExplainer
    tools: TheTools


_TheParts = Annotated[_Parts, Depends()]


class LeftOut(NamedTuple):
    name: str
    why: str
    # Known only for a tool that is relevant enough.
    rank: int | None = None
    found: OfferedTool | None = None


@router.get("/discover")
async def playground(visit: TheVisit, parts: _TheParts) -> Response:
    shown: dict[str, Any] = {"answer": None, "left_out": []}
    if "task" in visit.query:
        with visit.trying():
            given = {name: visit.query[name] for name in ("task", "max_tools", "max_tokens") if name in visit.query}
            request = DiscoverRequest.model_validate(given)
            shown["answer"] = answer = await parts.tools.discover(visit.caller, request)
            shown["left_out"] = await _left_out(visit, parts, request, {tool.name for tool in answer.tools})
    return await visit.page("playground.html", **shown)


async def _left_out(visit: Visit, parts: _Parts, request: DiscoverRequest, offered: set[str]) -> list[LeftOut]:
    """The tool that was asked about, then those that came next."""
    wider = await parts.tools.discover(visit.caller, DiscoverRequest(task=request.task, max_tools=MAX_TOOLS))
    too_costly, too_low = "It does not fit the token budget.", "Other tools rank higher."
    others = {
        tool.name: LeftOut(
            tool.name, too_costly if request.max_tokens and rank <= request.max_tools else too_low, rank, tool
        )
        for rank, tool in enumerate(wider.tools, 1)
        if tool.name not in offered
    }
    first = []
    if (name := visit.query.get("tool")) and name not in offered:
        first = [others.pop(name) if name in others else await _not_found(visit, parts, name)]
    return [*first, *list(others.values())[:_RUNNERS_UP]]


async def _not_found(visit: Visit, parts: _Parts, name: str) -> LeftOut:
    explanation = await parts.explainer.explain(visit.caller, ExplainRequest(tool=name))
    distant = "It is under the relevance threshold, or not among the closest tools. Add this task to its examples."
    return LeftOut(name, distant if explanation.visible else explanation.reason)
