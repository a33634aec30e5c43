"""Why a tool is hidden or a call refused, which policies bind it, and which target would serve. Nothing is sent."""

import contextlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from pydantic import Field
from redis import RedisError

from activities.targets.selection import Targets
from agent_reach import ErrorInfo
from core.auth.identity import Caller, Subject
from core.auth.keys import Keys
from core.auth.switches import Switches
from core.base.errors import ConnectionRequired, Forbidden, InvalidArguments, NotFound, ReachError, Unavailable
from core.base.model import Frozen
from core.base.variables import MissingVariable, Variables
from core.calls.as_user import AsUser, is_own_jwt, tools_as_user
from core.calls.planning import Planner, check_size, draft_row
from core.calls.presets import IdentityLacking, preset_values
from core.calls.repairing import repair_call
from core.calls.requests import CallRequest, Label
from core.calls.route_matching import hints_of, narrow
from core.catalog.catalog import Catalog
from core.catalog.live import LiveCatalog
from core.catalog.overlays import Overlaid
from core.catalog.policies import Policy, Rule
from core.catalog.targets import Target
from core.catalog.tools import Tool
from core.discovery.standing import Standings
from core.messages.call import Call
from core.messages.policy import Limit
from core.policy.access import decide, policies_for, policies_naming, rule_label, subject_for, visible_tools
from core.policy.conditions import compile_condition
from core.policy.facts import CallFacts
from core.policy.patterns import matcher
from core.policy.quotas import Quotas
from core.registry.redaction import redact

_BY_ARGUMENTS = "That depends on the arguments."


class ExplainRequest(CallRequest):
    """A call's body. Without `arguments`, whatever depends on them is left open."""

    on_behalf_of: Label | None = Field(default=None, description="For admins: a key's name, in `tenant_id`.")
    headers: dict[Label, Label] = Field(default={}, max_length=32, description="For routing conditions.")


class Finding(Frozen):
    """What one rule or policy comes to."""

    name: str
    effects: tuple[str, ...]
    # None when that depends on arguments that were not given.
    applies: bool | None
    why: str = ""
    # For admins only.
    condition: str | None = None


class Candidate(Frozen):
    name: str
    state: Literal["ready", "down", "breaker_open", "disabled"]
    why: str


class OverlayFinding(Frozen):
    place: str = Field(description="Its file and line.")
    changes: tuple[str, ...] = Field(description="The keys that it sets. Admins see what it does to each argument.")


class Explanation(Frozen):
    tool: str
    caller: str
    tenant: str
    roles: tuple[str, ...] = ()
    permissions: tuple[str, ...] = ()
    visible: bool = Field(default=False, description="Whether discovery may offer it to this caller.")
    allowed: bool = Field(default=False, description="Whether the call would be accepted now.")
    reason: str
    refusal: ErrorInfo | None = Field(default=None, description="The error that the call would get.")
    approval_roles: tuple[str, ...] = ()
    rules: tuple[Finding, ...] = Field(default=(), description="For admins only.")
    policies: tuple[Finding, ...] = ()
    overlays: tuple[OverlayFinding, ...] = Field(default=(), description="Those that changed the tool, in order.")
    target: str | None = Field(default=None, description="The target that would serve.")
    targets: tuple[Candidate, ...] = Field(default=(), description="Those that match, in order of preference.")


@dataclass(frozen=True)
class _Question:
    catalog: Catalog
    call: Call
    has_arguments: bool
    for_admin: bool


@dataclass(frozen=True)
class Explainer:
    live: LiveCatalog
    keys: Keys
    switches: Switches
    planner: Planner
    quotas: Quotas
    targets: Targets
    standings: Standings
    # Tools that their MCP server has changed since they were imported.
    held: Callable[[], frozenset[str]] = frozenset
    as_user: AsUser | None = None

    async def explain(self, asker: Caller, request: ExplainRequest) -> Explanation:
        catalog, caller = self.live.current, await self.caller_for(asker, request.on_behalf_of, request.tenant_id)
        call = Call(
            invocation_id="",
            trace_id="",
            tool=request.tool,
            action=request.action or "invoke_tool",
            arguments=request.arguments,
            subject=Subject(caller=caller),
            stated_user=request.user,
            session_id=request.session_id,
            hints=hints_of(catalog, request, {name.lower(): value for name, value in request.headers.items()}),
        )
        refusal = None
        try:
            call, _ = await repair_call(catalog, call)
            # The very checks that admit a call, so that the two cannot drift apart.
            await check_size(catalog, self.planner.plan(catalog, call, draft_row(catalog, call), request.budget_ms))
        except ReachError as error:
            refusal = error
        found = Explanation(tool=call.tool, caller=caller.id, tenant=caller.tenant, reason="")
        try:
            self.switches.check(caller)
            subject = subject_for(catalog, caller, request.user)
        except ReachError as error:
            return _refused(found, error)
        found = found.model_copy(update={"roles": subject.roles, "permissions": subject.permissions})
        if (tool := catalog.tools.get(call.tool)) is None:
            found = _refused(found, refusal)
            if asker.is_admin and call.tool in catalog.hidden:
                overlays = _overlays(catalog, call.tool, for_admin=True)
                return found.model_copy(update={"reason": "An overlay hides it.", "overlays": overlays})
            return found
        has_arguments, preset = "arguments" in request.model_fields_set, preset_values(tool, subject)
        # Whether a default is sent depends on the arguments.
        if tool.presets and not has_arguments:
            preset = {name: value for name, value in preset.items() if name in tool.presets.reserved}
        call = call.model_copy(update={"subject": subject, "arguments": preset | call.arguments})
        return await self._about(tool, _Question(catalog, call, has_arguments, asker.is_admin), found, refusal)

    async def caller_for(self, asker: Caller, name: str | None, tenant: str | None) -> Caller:
        name, tenant = name or asker.id, tenant or asker.tenant
        if (name, tenant) == (asker.id, asker.tenant):
            return asker
        if not asker.is_admin:
            raise Forbidden("Asking on behalf of another caller or tenant needs the role admin.")
        if caller := await self.keys.caller_named(name, tenant):
            return caller
        raise NotFound(f"No active key is named {name} in the tenant {tenant}.")

    async def _about(self, tool: Tool, asked: _Question, found: Explanation, refusal: ReachError | None) -> Explanation:
        catalog, subject, arguments = asked.catalog, asked.call.subject, asked.call.arguments
        visible = tool.name in visible_tools(catalog, subject, self.switches.tools_off(catalog))
        if not visible and not asked.for_admin:
            return _refused(found, refusal)
        decision = decide(catalog, subject, tool, arguments)
        reason = decision.reason
        if visible and not asked.has_arguments and refusal:
            # A refusal by one of a chain's steps stands, whatever the chain's own arguments.
            own = not refusal.message.startswith("Step ") and not isinstance(refusal, IdentityLacking)
            if own and isinstance(refusal, Forbidden | InvalidArguments):
                refusal, reason = None, reason if decision.allowed else "A rule leaves it to the call's arguments."
        if tool.name in self.held():
            visible = False
            reason += " It is hidden until it is imported again, because its MCP server has changed it."
        elif tool.name in self.standings.withheld(catalog):
            standing, visible = self.standings.by_tool[tool.name], False
            why = standing.reason if standing.state == "out" else "an admin has hidden it"
            reason += f" It can be called by name, but discovery leaves it out: {why}."
        policies = [
            _finding(policy.name, _effects(policy), policy, tool, asked) for policy in policies_naming(catalog, tool)
        ]
        binding = {policy.name for policy in policies if policy.applies}
        applied = policies_for(catalog, subject, tool, arguments)
        roles = [p.approval_role for p in policies_naming(catalog, tool) if p.requires_approval and p.name in binding]
        # A call that waits for approval takes no slot yet.
        limits = [it for it in applied.limits if it.policy in binding and not (roles and it.kind == "concurrency")]
        connected, unconnected = await self._connections(asked)
        refusal = refusal or unconnected or await self._over_limit(limits)
        candidates = [it for it in await self._candidates(asked) if not connected or it.name in connected]
        serving = next((it.name for it in candidates if it.state in ("ready", "down")), None)
        details = {
            "visible": visible,
            "allowed": True,
            "reason": reason,
            "approval_roles": tuple(dict.fromkeys(roles)),
            "rules": tuple(_rules(tool, asked)) if asked.for_admin else (),
            "policies": tuple(policy for policy in policies if asked.for_admin or policy.applies is not False),
            "overlays": _overlays(catalog, tool.name, for_admin=asked.for_admin),
            "target": serving,
            "targets": tuple(candidates),
        }
        return _refused(found.model_copy(update=details), refusal)

    async def _connections(self, asked: _Question) -> tuple[dict[str, str], ReachError | None]:
        """Without a link, since an admin may be asking, and without a word to any provider."""
        catalog, call = asked.catalog, asked.call
        if self.as_user is None or call.tool not in tools_as_user(catalog):
            return {}, None
        try:
            if chain := catalog.chains.get(call.tool):
                return await self.as_user.for_chain(catalog, call, chain, {}), None
            return await self.as_user.for_route(call, narrow(catalog.routes[call.tool], call.hints)[0], {}), None
        except ConnectionRequired as missing:
            # No link means a token exchange, which the call itself would make.
            if missing.connect_url is None and is_own_jwt(call.subject):
                return {}, None
            where = f"The user has no connection to '{missing.connection}'."
            return {}, ConnectionRequired(where, connection=missing.connection)
        except ReachError as refusal:
            return {}, refusal

    async def _over_limit(self, limits: list[Limit]) -> ReachError | None:
        try:
            return await self.quotas.refusal(limits)
        except (RedisError, OSError):
            return Unavailable("Redis is not available, so this tool's limits cannot be checked.")

    async def _candidates(self, asked: _Question) -> list[Candidate]:
        route = asked.catalog.routes.get(asked.call.tool)
        if route is None or not route.legs:
            return []
        try:
            route, matched = narrow(route, asked.call.hints)
        except ReachError:
            return []
        down = {leg.target.name for leg in route.legs if self.targets.health.is_down(leg.target)}
        broken: set[str] = set()
        with contextlib.suppress(RedisError, OSError):
            broken = await self.targets.breakers.open_among(leg.target for leg in route.legs)
        return [
            Candidate(
                name=leg.target.name,
                state=state_of_target(leg.target, down, broken),
                why="; ".join(filter(None, (matched, why))),
            )
            for leg, why in self.targets.router.order(route, asked.call, avoid=down, peek=True)
        ]


def _refused(found: Explanation, refusal: ReachError | None) -> Explanation:
    if refusal is None:
        return found
    return found.model_copy(update={"allowed": False, "reason": refusal.message, "refusal": refusal.info()})


def state_of_target(
    target: Target, down: set[str], broken: set[str]
) -> Literal["ready", "down", "breaker_open", "disabled"]:
    try:
        for template in (target.url, *target.headers.values()):
            Variables().text(template)
    except MissingVariable:
        return "disabled"
    return "breaker_open" if target.name in broken else "down" if target.name in down else "ready"


def _overlays(catalog: Catalog, name: str, *, for_admin: bool) -> tuple[OverlayFinding, ...]:
    return tuple(
        OverlayFinding(place=it.place, changes=_changes(it, for_admin)) for it in catalog.overlaid.get(name, ())
    )


def _changes(overlaid: Overlaid, for_admin: bool) -> tuple[str, ...]:
    overlay = overlaid.overlay
    keys = [*overlay.keys, *([] if overlay.hidden is None else [f"hidden: {json.dumps(overlay.hidden)}"])]
    if not for_admin:
        return (*keys, "arguments") if overlaid.arguments else tuple(keys)
    for name in overlaid.arguments:
        said = redact(overlay.arguments[name].model_dump(exclude_unset=True), ("overlays", "arguments", name))
        for key, value in said.items():
            shown = "" if key == "description" else f": {json.dumps(value, ensure_ascii=False)}"
            keys.append(f"arguments.{name}.{key}{shown}")
    return tuple(keys)


def _rules(tool: Tool, asked: _Question) -> list[Finding]:
    found = []
    for number, rule in enumerate(asked.catalog.routing.rules, 1):
        for effect, names in (("deny", rule.deny), ("allow", rule.allow)):
            if matcher(names)(tool.name):
                found.append(_finding(rule.name or rule_label(rule, number), (effect,), rule, tool, asked))
    return found


def _finding(name: str, effects: tuple[str, ...], guarded: Policy | Rule, tool: Tool, asked: _Question) -> Finding:
    verdict = CallFacts(asked.call.subject, tool, asked.call.arguments).judge(guarded, granting=effects == ("allow",))
    applies, why = verdict.holds, ""
    if applies is None:
        if not asked.has_arguments and "arguments" in compile_condition(guarded.condition or "").roots:
            why = _BY_ARGUMENTS
        else:
            applies, why = effects != ("allow",), f"Its condition cannot be evaluated: {verdict.reason}."
    condition = guarded.condition if asked.for_admin else None
    return Finding(name=name, effects=effects, applies=applies, why=why, condition=condition)


def _effects(policy: Policy) -> tuple[str, ...]:
    limits = {"quota": policy.quota, "burst": policy.burst, "concurrency": policy.concurrency}
    effects = [f"{kind} {amount} per {policy.per}" for kind, amount in limits.items() if amount]
    if policy.requires_approval:
        people = f"{policy.approvals} people with the role " if policy.approvals > 1 else ""
        effects.append(f"approval by {people}{policy.approval_role}")
    if policy.mask_fields:
        effects.append(f"masks {', '.join(policy.mask_fields)}")
    return tuple(effects)
