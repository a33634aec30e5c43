"""How often one caller may discover. Embedding costs CPU that calls need too."""

import asyncio
import math
import time

from redis import RedisError

from core.auth.identity import Caller
from core.base.errors import QuotaExceeded
from core.base.ids import new_id
from core.messages.policy import Limit
from core.policy.quotas import Quotas

PATIENCE_S = 0.5
PAUSE_S = 5


class RateLimit:
    def __init__(self, quotas: Quotas) -> None:
        self._quotas = quotas
        self._paused_until = 0.0

    async def charge(self, caller: Caller, per_minute: int) -> None:
        """Lets everyone through while Redis is down: discovery changes nothing, and agents are blind without it."""
        if not per_minute or time.monotonic() < self._paused_until:
            return
        who = (caller.tenant, caller.id)
        limit = Limit(
            policy=":discovery", kind="quota", amount=per_minute, period="minute", tool="", per="caller", who=who
        )
        try:
            async with asyncio.timeout(PATIENCE_S):
                await self._quotas.charge(new_id(), [limit], lease_ms=0)
        except QuotaExceeded as refusal:
            wait_s = math.ceil((refusal.retry_after_ms or 0) / 1000)
            message = f"A caller may discover {per_minute} times a minute. Try again in {wait_s} s."
            raise QuotaExceeded(message, retry_after_ms=refusal.retry_after_ms) from None
        except (RedisError, OSError):
            self._paused_until = time.monotonic() + PAUSE_S
