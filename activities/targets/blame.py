"""Whether an attempt says anything about its target. The gateway's own delay is never the target's failure."""

import asyncio
import time
from collections import deque

from activities.adapters.base import Dispatch, Reply
from activities.adapters.common.files import FILES_DOWN
from agent_reach import AdapterFault
from core.messages.plan import FALLBACK_SHARE, Plan

_TICK_S = 0.05
# A target that had this share of its time, and did not answer, has had its chance.
_FAIR_SHARE = 0.75


class Stalls:
    """When this process was late: frozen, or too busy to read a reply that had come."""

    def __init__(self) -> None:
        self._due = float("inf")
        # When each ended, and how long it lasted.
        self._past: deque[tuple[float, float]] = deque(maxlen=1000)

    async def watch(self) -> None:
        while True:
            self._due = time.monotonic() + _TICK_S
            await asyncio.sleep(_TICK_S)
            if (late_s := time.monotonic() - self._due) > _TICK_S:
                self._past.append((time.monotonic(), late_s))

    def longest_s(self, *, within_s: float) -> float:
        now = time.monotonic()
        # The latest may have ended so lately that `watch` has not had its turn.
        return max(0.0, now - self._due, *(late_s for at, late_s in self._past if at > now - within_s))


def is_our_fault(plan: Plan, dispatch: Dispatch, heard: Reply | AdapterFault, stalls: Stalls) -> bool:
    """It failed for want of room here, or of time: its caller gave little, or the gateway used it up."""
    if isinstance(heard, Reply):
        return False
    if heard.code == "connect_timeout":
        given_s, due_s = dispatch.connect_timeout_s, min(dispatch.target.connect_timeout_ms / 1000, _due_s(plan))
    elif heard.code in ("request_timeout", "budget_exceeded"):
        given_s, due_s = dispatch.timeout_s, _due_s(plan)
    else:
        return heard.code in ("busy", FILES_DOWN)
    return given_s - stalls.longest_s(within_s=given_s) < due_s * _FAIR_SHARE


def _due_s(plan: Plan) -> float:
    """The time that the tool's own settings give a first attempt."""
    budget_ms = plan.tool.budget_ms * (1 - FALLBACK_SHARE if plan.tool.fallback else 1)
    return min(plan.tool.attempt_timeout_ms, budget_ms) / 1000
