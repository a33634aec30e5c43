"""Subscribing to a resource is checked, charged and recorded as reading it is, though nothing is read."""

import contextlib
from collections.abc import AsyncIterator, Callable, Hashable, Mapping
from dataclasses import dataclass, replace

from redis import RedisError

from activities.adapters.mcp.adapter import McpAdapter, server_key
from activities.adapters.mcp.feeds import Feeds, Follower, Topic
from activities.adapters.pool import Adapters
from agent_reach import Status
from app.services.offerings import Offerings, ReadRequest
from core.auth.identity import Caller, Subject, account_holder
from core.base.errors import Forbidden, InvalidRequest, ReachError, Unavailable
from core.base.ids import join_trace, new_id
from core.calls import lifecycle
from core.calls.admission import Admission
from core.calls.planning import draft_row
from core.calls.plans import route_of
from core.calls.requests import CallRequest, RequestContext
from core.calls.route_matching import hints_of, narrow
from core.catalog.catalog import Catalog
from core.catalog.offerings import prefix_of
from core.catalog.targets import Route, Target
from core.connections.login import Login
from core.messages.call import Call
from core.messages.outcome import Outcome
from core.messages.plan import Plan
from core.policy.cache import ResultCache
from core.store.calls import CallRow

_LOGIN_S = 10
_LONGEST_START_S = 30


@dataclass(frozen=True)
class Place:
    """Where a caller's changes come from."""

    target: Target
    subject: Subject
    connection: str | None
    prefix: str
    topic: Topic
    # The entry, if its results are cached.
    cached: str | None = None
    masked: bool = False

    @property
    def key(self) -> Hashable:
        return server_key(self.target), self.subject.user.get("id"), self.connection, self.prefix, self.topic


@dataclass(frozen=True)
class Subscribing:
    admission: Admission
    offerings: Offerings
    adapters: Adapters
    feeds: Feeds
    cache: ResultCache

    @contextlib.asynccontextmanager
    async def admitted(self, caller: Caller, request: ReadRequest, headers: Mapping[str, str]) -> AsyncIterator[None]:
        """Inside, the server is listening. Raises the refusal, which is recorded too."""
        catalog = self.admission.live.current
        call = _call(catalog, caller, self.offerings.reading(request), headers)
        row = draft_row(catalog, call)
        with contextlib.ExitStack() as held:
            try:
                plan = await self._plan(catalog, call, row, headers)
                await self._charge(plan)
                try:
                    follower = await self.follow(_place_of(plan, call), lambda _: None)
                    held.callback(follower.close)
                    await _started(follower, min(plan.budget_ms / 1000, _LONGEST_START_S))
                finally:
                    await self.admission.states.release_slots(plan)
            except ReachError as refusal:
                self._record(lifecycle.refused(row, refusal.info()))
                raise
            self._record(lifecycle.answered(row, Outcome(status=Status.SUCCEEDED, data={"subscribed": True})))
            yield

    async def place(self, caller: Caller, request: ReadRequest, headers: Mapping[str, str]) -> Place:
        """Raises unless the caller may read the resource now. Nothing is charged or recorded."""
        catalog = self.admission.live.current
        call = _call(catalog, caller, self.offerings.reading(request), headers)
        return _place_of(await self._plan(catalog, call, draft_row(catalog, call), headers), call)

    async def place_of_list(
        self, subject: Subject, entry: str, context: RequestContext, headers: Mapping[str, str]
    ) -> Place:
        """For an entry that lists resources, and that the subject may see."""
        catalog = self.admission.live.current
        call = _call(catalog, subject.caller, CallRequest(tool=entry, **dict(context)), headers)
        call = call.model_copy(update={"subject": subject})
        if entry not in catalog.routes:
            raise Unavailable("The catalog has changed.")
        route, _ = narrow(catalog.routes[entry], call.hints)
        connections = await self.admission.as_user.for_route(call, route, headers)
        place = _place(route, subject, connections, Topic("resources"))
        return replace(place, cached=entry if catalog.tools[entry].cache else None)

    async def outdate(self, place: Place) -> None:
        """Before a change is told, or its hearer would read the old result again."""
        if place.cached:
            await self.cache.invalidate([place.cached])

    async def follow(self, place: Place, hear: Callable[[str], None]) -> Follower:
        async def log_in() -> Login | None:
            if place.connection is None:
                return None
            tenant, user = place.subject.caller.tenant, account_holder(place.subject) or ""
            return await self.admission.as_user.connections.login(
                tenant, user, place.target, place.connection, _LOGIN_S
            )

        adapter, login = await self.adapter(), await log_in()
        return self.feeds.follow(adapter.sessions(place.target), place.subject, login, log_in, place.topic, hear)

    async def adapter(self) -> McpAdapter:
        adapter = await self.adapters.of("mcp")
        assert isinstance(adapter, McpAdapter)
        return adapter

    async def _plan(self, catalog: Catalog, call: Call, row: CallRow, headers: Mapping[str, str]) -> Plan:
        plan = self.admission.planner.plan(catalog, call, row, None)
        if plan.approval:
            raise Forbidden("Each read of this resource needs approval, so it cannot be subscribed to.")
        return await self.admission.as_user.bind(catalog, plan, headers)

    async def _charge(self, plan: Plan) -> None:
        try:
            await self.admission.quotas.charge(plan.ticket, plan.limits, lease_ms=plan.lease_ms)
        except (RedisError, OSError) as error:
            raise Unavailable("Redis is not available. Try again shortly.", retry_after_ms=1000) from error

    def _record(self, row: CallRow) -> None:
        row = row.model_copy(update={"label": row.label or "resources/subscribe"})
        self.admission.store.defer(lambda connection: lifecycle.accept(connection, row), len(str(row.arguments)))
        self.admission.states.observe(row)


async def _started(follower: Follower, timeout_s: float) -> None:
    fault = await follower.started(timeout_s)
    if isinstance(fault, ReachError):
        raise fault
    # Without the server's own words, which no mask has met.
    if fault and fault.transient:
        raise Unavailable("The resource's server cannot be reached. Try again shortly.", retry_after_ms=1000)
    if fault:
        raise InvalidRequest("The resource's server does not take this subscription. Read the resource again instead.")


def _call(catalog: Catalog, caller: Caller, request: CallRequest, headers: Mapping[str, str]) -> Call:
    trace_id, parent_span_id = join_trace(headers.get("traceparent"))
    if request.tenant_id not in (None, caller.tenant):
        raise Forbidden(f"tenant_id: this credential belongs to the tenant {caller.tenant}.")
    return Call(
        invocation_id=new_id(),
        trace_id=trace_id,
        parent_span_id=parent_span_id,
        tool=request.tool,
        arguments=request.arguments,
        subject=Subject(caller=caller),
        stated_user=request.user,
        hints=hints_of(catalog, request, headers),
        session_id=request.session_id,
        request_id=request.request_id,
        label=request.caller,
    )


def _place_of(plan: Plan, asked: Call) -> Place:
    call = plan.call
    if call.arguments["uri"] != asked.arguments["uri"]:
        raise Forbidden("An overlay fixes this resource's URI, so it cannot be subscribed to.")
    place = _place(route_of(plan), call.subject, call.connections, Topic("resource", call.arguments["uri"]))
    return replace(place, cached=call.tool if plan.tool.cache else None, masked=bool(plan.shaping.masks))


def _place(route: Route, subject: Subject, connections: Mapping[str, str], topic: Topic) -> Place:
    """Of several legs, the first that takes calls. One that acts as the user never gives way to one that does not."""
    legs = [leg for leg in route.legs if leg.target.name in connections] or route.legs
    leg = next((leg for leg in legs if leg.weight), legs[0])
    return Place(leg.target, subject, connections.get(leg.target.name), prefix_of(leg), topic)
