"""Which target takes an attempt: routing, then health, concurrency, retry budget and breaker."""

import time
from collections import Counter
from collections.abc import Container
from dataclasses import dataclass

from activities.targets.breaker import BreakerOpen, Breakers, target_key
from activities.targets.credential_refusals import CredentialRefusals
from activities.targets.health import Health
from activities.targets.routing import Router
from agent_reach import NeverSent, Next
from core.base.variables import MissingVariable, Variables
from core.calls.plans import route_of
from core.catalog.targets import Leg, Target
from core.catalog.tools import Tool
from core.messages.plan import Plan

# A target can take this many retries at once, and earns them back by time and by first attempts.
RETRY_RESERVE = 30
RETRIES_A_SECOND = 3


class NoTarget(NeverSent):
    """None can take the attempt now. The caller hears so at once."""

    transient = False


class RetriesSpent(Exception):
    pass


@dataclass(frozen=True)
class Choice:
    leg: Leg
    reason: str
    probe: bool


class Targets:
    def __init__(self, health: Health, breakers: Breakers) -> None:
        self.router = Router()
        self.health = health
        self.breakers = breakers
        self.refusals = CredentialRefusals(breakers.redis, breakers.notify)
        self._busy: Counter[str] = Counter()
        self._retries: dict[str, tuple[float, float]] = {}

    async def take(
        self,
        plan: Plan,
        timeout_s: float,
        *,
        tried: set[str],
        pinned: str | None,
        among: Container[str] | None = None,
        for_user: bool = False,
    ) -> Choice:
        """Reserve a target until `give_back`. `pinned` may have received the write, so no other may.

        A retry `for_user` follows a refusal of one user, and spends none of the retries that all users share.
        """
        obstacle: Exception | None = None
        for leg, reason in self._candidates(plan, tried, pinned):
            if among is not None and leg.target.name not in among:
                continue
            try:
                probe = await self._enter(leg.target, timeout_s, again=leg.target.name in tried and not for_user)
            except (NoTarget, RetriesSpent) as error:
                obstacle = obstacle or error
            else:
                return Choice(leg, f"{plan.matched}; {reason}" if plan.matched else reason, probe)
        raise obstacle or NoTarget("The tool has no target.")

    def give_back(self, choice: Choice) -> None:
        self._busy[choice.leg.target.name] -= 1

    def tool_of(self, plan: Plan) -> Tool | None:
        """As a further call would find it. A plan keeps no schema."""
        return self.health.live.current.tools.get(plan.call.tool)

    def _candidates(self, plan: Plan, tried: set[str], pinned: str | None) -> list[tuple[Leg, str]]:
        route = route_of(plan)
        if pinned:
            return [(leg, "it may have received the write") for leg in route.legs if leg.target.name == pinned][:1]
        down = {leg.target.name for leg in route.legs if self.health.is_down(leg.target)}
        ordered = self.router.order(route, plan.call, avoid=tried | down)
        # A target that is down comes last, not never: its health check may be wrong.
        return sorted(ordered, key=lambda candidate: candidate[0].target.name in down)

    async def _enter(self, target: Target, timeout_s: float, *, again: bool) -> bool:
        try:
            for template in (target.url, *target.headers.values()):
                Variables().text(template)
        except MissingVariable as missing:
            raise NoTarget(f"The target {target.name} is disabled: {missing}.") from None
        if self._busy[target.name] >= target.max_concurrency:
            message = f"The target {target.name} is serving its limit of {target.max_concurrency} calls."
            raise NoTarget(message, code="busy", retry_after_ms=500)
        self._spend_retry(target, again=again)
        self._busy[target.name] += 1
        try:
            return await self.breakers.enter(target, timeout_s)
        except BaseException as error:
            self._busy[target.name] -= 1
            if isinstance(error, BreakerOpen):
                message = f"The target {target.name} keeps failing, so its breaker is open."
                if self.refusals.stands(target):
                    raise NoTarget(f"{message} It refuses the gateway's credential.", next=Next.ASK_HUMAN) from None
                raise NoTarget(message, retry_after_ms=error.retry_after_ms) from None
            raise

    def _spend_retry(self, target: Target, *, again: bool) -> None:
        now = time.monotonic()
        credit, since = self._retries.get(target_key(target), (RETRY_RESERVE, now))
        credit = min(RETRY_RESERVE, credit + (now - since) * RETRIES_A_SECOND)
        if again and credit < 1:
            raise RetriesSpent
        self._retries[target_key(target)] = (credit - 1 if again else credit + target.retry_ratio, now)
