"""What discovery offers a caller for a task, and why it leaves other tools out."""

from dataclasses import dataclass
from typing import Any, Literal

from pydantic import Field

from app.services.explain import Explainer, ExplainRequest
from app.services.tools import Tools
from core.auth.identity import Caller
from core.base.model import Frozen
from core.calls.requests import Label
from core.catalog.offerings import offerings_of, only_tools
from core.discovery.messages import MAX_TOOLS, Discovered, DiscoverRequest, TaskText

RUNNERS_UP = 8

Cause = Literal["outranked", "over_budget", "not_relevant", "closed", "withheld", "other_version", "no_such_tool"]
REASONS: dict[Cause, str] = {
    "outranked": "Other tools rank higher.",
    "over_budget": "It does not fit the token budget.",
    "not_relevant": (
        "It is under the relevance threshold, or not among the closest tools. Add this task to its examples."
    ),
    "other_version": "The caller has pinned another version of it.",
    "no_such_tool": "It is a prompt or a resource, and discovery offers only tools.",
}


class DiscoveryQuestion(Frozen):
    task: TaskText
    max_tools: int = Field(default=8, ge=1)
    max_tokens: int | None = Field(default=None, gt=0)
    user: dict[str, Any] | None = Field(default=None, description="The person behind the agent, as it would name them.")
    on_behalf_of: Label | None = Field(default=None, description="For admins: a key's name, in `tenant_id`.")
    tenant_id: Label | None = None
    tool: Label | None = Field(default=None, description="A tool that you expect. If it is left out, it comes first.")


class LeftOut(Frozen):
    name: str
    cause: Cause = Field(description="`closed`: the caller may not use it. `withheld`: it is out of discovery for all.")
    reason: str
    rank: int | None = Field(default=None, description="Among the caller's tools, if it is relevant enough.")
    score: float | None = None


class DiscoveryExplanation(Discovered):
    caller: str
    tenant: str
    roles: tuple[str, ...]
    left_out: tuple[LeftOut, ...] = Field(
        description="The expected tool; for admins, tools that fit but that the caller may not use; the runners-up."
    )


@dataclass(frozen=True)
class DiscoveryExplainer:
    tools: Tools
    explainer: Explainer

    async def explain(self, asker: Caller, asked: DiscoveryQuestion) -> DiscoveryExplanation:
        caller = await self.explainer.caller_for(asker, asked.on_behalf_of, asked.tenant_id)
        catalog, subject, allowed = self.tools.visible(caller, asked.user)

        async def search(names: frozenset[str], max_tools: int, max_tokens: int | None = None) -> Discovered:
            # With no session or request id, so it leaves no record and teaches nothing.
            request = DiscoverRequest(task=asked.task, max_tools=max_tools, max_tokens=max_tokens)
            return await self.tools.discovery.discover(catalog, subject, only_tools(catalog, names), request, asker)

        answer = await search(allowed, asked.max_tools, asked.max_tokens)
        offered = {tool.name for tool in answer.tools}
        unbudgeted = await search(allowed, asked.max_tools) if asked.max_tokens else answer
        too_costly = {tool.name for tool in unbudgeted.tools}
        near: dict[str, LeftOut] = {}
        for rank, tool in enumerate((await search(allowed, MAX_TOOLS)).tools, 1):
            if tool.name not in offered:
                cause: Cause = "over_budget" if tool.name in too_costly else "outranked"
                near[tool.name] = LeftOut(
                    name=tool.name, cause=cause, reason=REASONS[cause], rank=rank, score=tool.score
                )

        names = [asked.tool] if asked.tool and asked.tool not in offered else []
        if asker.is_admin:
            of_all = await search(frozenset(catalog.tools), min(asked.max_tools, RUNNERS_UP))
            names += [tool.name for tool in of_all.tools if tool.name not in allowed]
        left_out = [
            near.get(name) or await self._unranked(asker, caller, asked, name)
            for name in dict.fromkeys([*names, *list(near)[:RUNNERS_UP]])
        ]
        who = {"caller": caller.id, "tenant": caller.tenant, "roles": subject.roles}
        return DiscoveryExplanation.model_validate({**dict(answer), **who, "left_out": left_out})

    async def _unranked(self, asker: Caller, caller: Caller, asked: DiscoveryQuestion, name: str) -> LeftOut:
        """It tells no more than `explain` would."""
        request = ExplainRequest(tool=name, user=asked.user, on_behalf_of=caller.id, tenant_id=caller.tenant)
        found, catalog = await self.explainer.explain(asker, request), self.tools.live.current
        cause: Cause
        if found.visible:
            passed_over = name in self.tools.pins.passed_over(catalog, caller)
            is_tool = name not in offerings_of(catalog).entries
            cause = "other_version" if passed_over else "not_relevant" if is_tool else "no_such_tool"
            return LeftOut(name=name, cause=cause, reason=REASONS[cause])
        if found.refusal is None:
            cause = "withheld"
        else:
            cause = "no_such_tool" if found.refusal.code == "unknown_tool" and not found.overlays else "closed"
        return LeftOut(name=name, cause=cause, reason=found.reason)
