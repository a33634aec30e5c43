"""Answering a read from the cache, and letting identical misses share one call."""

from agent_reach import Result, Status
from core.calls.progress import Progress
from core.calls.states import CallStates
from core.messages.outcome import Outcome
from core.messages.plan import CacheSlot, Plan
from core.policy.cache import Cached, ResultCache, cache_key

_TIDY_FROM = 1024


def from_cache(entry: Cached, freshness: str, *warnings: str) -> Outcome:
    return Outcome(
        status=Status.SUCCEEDED,
        data=entry.data,
        data_freshness=freshness,
        data_age_ms=entry.age_ms,
        truncated=entry.truncated,
        warnings=(*entry.warnings, *warnings),
        extra=entry.extra,
    )


class SharedReads:
    def __init__(self, cache: ResultCache, progress: Progress, states: CallStates) -> None:
        self._cache = cache
        self._progress = progress
        self._states = states
        self._leaders: dict[CacheSlot, str] = {}

    async def look_up(self, plan: Plan, wait_ms: int | None) -> Outcome | Plan:
        """The cached result, or else the plan with the place where its result will be cached."""
        tool, rule = plan.tool, plan.tool.cache
        if rule is None or not tool.is_read or plan.approval:
            return plan
        key = cache_key(tool, plan.route, plan.route.legs, plan.call, plan.shaping.masks, plan.shaping)
        lookup = await self._cache.get(tool.name, key, rule)
        leader = self._leaders.get(CacheSlot(key=key, generation=lookup.generation))
        if lookup.hit is None and rule.ttl_s and leader and self._progress.holds(leader) and wait_ms != 0:
            # Half the budget at most, so that there is time left for a call of its own if the leader's fails.
            patience_ms = min(wait_ms or plan.budget_ms, plan.budget_ms / 2)
            await self._states.wait(Result(invocation_id=leader, status=Status.RUNNING), patience_ms / 1000)
            lookup = await self._cache.get(tool.name, key, rule)
        # A later step must know exactly what was masked, and only a live reply shows that.
        if lookup.hit and not (plan.call.is_step and (plan.shaping.masks or plan.call.hidden)):
            return from_cache(lookup.hit, "cached", *plan.warnings)
        return plan.model_copy(update={"cache": CacheSlot(key=key, generation=lookup.generation)})

    def lead(self, plan: Plan) -> None:
        if plan.cache:
            if len(self._leaders) > _TIDY_FROM:
                self._leaders = {slot: call for slot, call in self._leaders.items() if self._progress.holds(call)}
            self._leaders[plan.cache] = plan.id
