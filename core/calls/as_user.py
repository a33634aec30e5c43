"""Which of its user's accounts a call is made with. That is settled when it is accepted, and never changes."""

import asyncio
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

from agent_reach import ErrorInfo, Next
from core.auth.binding import MAX_USER_ID_CHARS, USER_HEADER
from core.auth.identity import KEY_PREFIX, Subject, account_holder
from core.base.errors import ConnectionRequired, Forbidden, Unavailable
from core.calls.plans import chain_of
from core.calls.route_matching import narrow
from core.catalog.catalog import Catalog
from core.catalog.chain_links import tools_of
from core.catalog.chains import Chain, Step
from core.catalog.scripts import Script
from core.catalog.targets import Route
from core.chains.counting import sure_calls
from core.connections.binding import AnyTarget
from core.connections.service import Connections
from core.messages.call import Call
from core.messages.plan import Plan
from core.messages.tool import PlannedRoute

USER_ID_RULE = (
    f"An id is text or an integer of 1 to {MAX_USER_ID_CHARS} printable characters, and does not begin with "
    f"`{KEY_PREFIX}`."
)
_tools_as_user: WeakKeyDictionary[Catalog, frozenset[str]] = WeakKeyDictionary()


class UserRequired(Forbidden):
    code, next = "user_required", Next.ASK_HUMAN


class ConnectionChanged(ConnectionRequired):
    """What was asked, and perhaps approved, for one account is not done with another."""

    code = "connection_changed"


@dataclass(frozen=True)
class AsUser:
    connections: Connections

    async def bind(self, catalog: Catalog, plan: Plan, headers: Mapping[str, str]) -> Plan:
        """The plan with its user's connections, and without the legs that would act as anyone else."""
        call, route = plan.call, plan.route
        if plan.chain:
            found = await self.for_chain(catalog, call, chain_of(plan), headers)
        elif found := await self.for_route(call, route, headers):
            route = route.model_copy(update={"legs": tuple(leg for leg in route.legs if leg.target.name in found)})
        if not (found or call.connections):
            return plan
        if call.is_fallback and not found:
            raise Forbidden(f"{call.tool} does not act as the user, so it cannot stand in for a tool that does.")
        return plan.model_copy(update={"call": call.model_copy(update={"connections": found}), "route": route})

    async def for_route(self, call: Call, route: Route | PlannedRoute, headers: Mapping[str, str]) -> dict[str, str]:
        """By target, the connections that can serve. Raises the refusal if one is needed and there is none."""
        found: dict[str, str] = {}
        refusal: Exception | None = None
        for target in _targets_as_user(route):
            try:
                found[target.name] = await self._connection(call, target, headers)
            except (ConnectionRequired, Unavailable) as error:
                refusal = refusal or error
        if refusal and not found:
            raise refusal
        return found

    async def for_chain(self, catalog: Catalog, call: Call, chain: Chain, headers: Mapping[str, str]) -> dict[str, str]:
        """The connections that its steps may use. Raises the refusal that one of them is sure to get."""
        if not (as_user := tools_as_user(catalog)) or not as_user & tools_of(chain):
            return {}
        made = await asyncio.to_thread(sure_calls, chain, call.arguments)
        found = dict(call.connections)
        for tool, step in _needs(catalog, chain, {name for name, scopes in made.items() if scopes}).items():
            try:
                route, _ = narrow(catalog.routes[tool], call.hints)
                found = await self.for_route(call, route, headers) | found
            except (ConnectionRequired, UserRequired, Unavailable) as refusal:
                if step:
                    refusal.message = f"Step {step}: {refusal.message}"
                    raise
        return found

    async def _connection(self, call: Call, target: AnyTarget, headers: Mapping[str, str]) -> str:
        subject = call.subject
        if (user := account_holder(subject)) is None:
            raise UserRequired(
                f"{target.name} is called with each user's own account, and this request names no user. "
                f"Send the header {USER_HEADER}, or `user.id`. {USER_ID_RULE}"
            )
        found = await self.connections.require(
            subject.caller.tenant, user, target, subject_token=_own_jwt(subject, headers)
        )
        if call.connections.get(target.name, found) != found:
            raise ConnectionChanged(
                f"The user has connected '{target.name}' anew since this was asked for, perhaps with another account. "
                "Ask again if they still want it.",
                connection=target.name,
            )
        return found

    async def still_connected(self, plan: Plan) -> bool:
        try:
            for target in _targets_as_user(plan.route):
                await self._connection(plan.call, target, {})
        except (ConnectionRequired, Unavailable):
            return False
        return True

    async def why_lost(self, call: Call, target: AnyTarget) -> ErrorInfo:
        """For an accepted call whose connection gives no login."""
        try:
            await self._connection(call, target, {})
        except ConnectionChanged as changed:
            return changed.info()
        except (ConnectionRequired, Unavailable):
            pass
        return self.to_connect(call, target, "The connection that this call was accepted with has ended.")

    def to_connect(self, call: Call, target: AnyTarget, cause: str) -> ErrorInfo:
        """Without the link, since this is stored."""
        refusal = self.connections.refusal(call.subject.caller.tenant, account_holder(call.subject) or "", target)
        return ConnectionRequired(f"{cause} {refusal.message}", connection=target.name).info()


def is_own_jwt(subject: Subject) -> bool:
    """A service's token that speaks for someone else would get that user the service's rights."""
    return subject.caller.key_id is None and subject.caller.claims.get("id") == account_holder(subject)


def _own_jwt(subject: Subject, headers: Mapping[str, str]) -> str | None:
    return (headers.get("authorization", "").partition(" ")[2].strip() or None) if is_own_jwt(subject) else None


def _targets_as_user(route: Route | PlannedRoute) -> list[AnyTarget]:
    """Of the targets that routing could choose, those with `user_auth`."""
    legs: list[Any] = [leg for leg in route.legs if leg.weight] or list(route.legs)
    return [leg.target for leg in (legs[:1] if route.strategy == "fixed" else legs) if leg.target.user_auth]


def tools_as_user(catalog: Catalog) -> frozenset[str]:
    """The tools that may need a connection, and the chains that lead to one."""
    if catalog not in _tools_as_user:
        found = {name for name, route in catalog.routes.items() if any(leg.target.user_auth for leg in route.legs)}
        while found and (more := {name for name, it in catalog.chains.items() if tools_of(it) & found} - found):
            found |= more
        _tools_as_user[catalog] = frozenset(found)
    return _tools_as_user[catalog]


def _needs(catalog: Catalog, chain: Chain, sure_steps: set[str]) -> dict[str, str | None]:
    """Each such tool that a chain reaches, with the step that is sure to need it: also to be undone, if it must be."""
    needs: dict[str, str | None] = {}
    waiting = deque(it for step in chain.steps for it in _calls_of(step, step.id if step.id in sure_steps else None))
    # Nothing is sure of a script, whose steps are not known.
    waiting += ((tool, None) for tool in sorted(tools_of(chain)) if not chain.steps)
    while waiting:
        tool, step = waiting.popleft()
        if tool in tools_as_user(catalog) and (tool not in needs or (step and not needs[tool])):
            needs[tool] = step
            if isinstance(script := catalog.chains.get(tool), Script):
                waiting += ((name, None) for name in script.tools)
            for inner in catalog.chains[tool].steps if tool in catalog.chains else ():
                waiting += _calls_of(inner, step if inner.condition is None and inner.for_each is None else None)
    return {tool: step for tool, step in needs.items() if tool not in catalog.chains}


def _calls_of(step: Step, sure_as: str | None) -> Iterator[tuple[str, str | None]]:
    return ((part.tool, sure_as if step.on_error == "fail" else None) for part in step.calls)
