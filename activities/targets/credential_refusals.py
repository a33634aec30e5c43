"""Notices that a target keeps refusing the gateway's own credential, which only a person can mend."""

import time

from redis import RedisError
from redis.asyncio import Redis

from activities.adapters.base import Reply
from activities.targets.breaker import target_key
from agent_reach import AdapterFault, Next
from core.base.redis_keys import key_in
from core.catalog.targets import Target
from core.messages.event import Event, Notify

CALLS_TO_TELL = 3
WINDOW_S = 600
QUIET_S = 3600
EVENT = "target.credential_refused"

# Calls are counted, not attempts. Returns the time if people are to be told, and otherwise 0.
_SCRIPT = """
local calls, told, now = KEYS[1], KEYS[2], tonumber(redis.call('TIME')[1])
if redis.call('EXISTS', told) == 1 then return 0 end
redis.call('ZREMRANGEBYSCORE', calls, 0, now - ARGV[3])
redis.call('ZADD', calls, now, ARGV[1])
redis.call('EXPIRE', calls, ARGV[3])
if redis.call('ZCARD', calls) < tonumber(ARGV[2]) then return 0 end
redis.call('DEL', calls)
redis.call('SET', told, now, 'EX', ARGV[4])
return now
"""


class CredentialRefusals:
    """Replicas count together in Redis. While it is down, nothing is counted."""

    def __init__(self, redis: Redis, notify: Notify) -> None:
        self._redis = redis
        self._script = redis.register_script(_SCRIPT)
        self._notify = notify
        # Since when this process has heard nothing but refusals from a target.
        self._since: dict[str, float] = {}

    def stands(self, target: Target) -> bool:
        return target_key(target) in self._since

    async def report(self, target: Target, call_id: str, heard: Reply | AdapterFault, *, started_at: float) -> None:
        """Also corrects the advice of a refusal that a new token may mend."""
        if isinstance(heard, Reply) or not heard.credential_refused:
            if self._since:
                self._since.pop(target_key(target), None)
            return
        since = self._since.setdefault(target_key(target), time.time())
        # A token is dropped when it is refused, so only an attempt that began afterwards has tried a new one.
        if target.oauth2 and heard.transient and started_at <= since:
            heard.next = Next.RETRY
        else:
            await self._count(target, call_id)

    async def _count(self, target: Target, call_id: str) -> None:
        key = target_key(target)
        keys = [key_in(self._redis, f"{{credential:{key}}}:{part}") for part in ("calls", "told")]
        try:
            told_at = await self._script(keys, [call_id, CALLS_TO_TELL, WINDOW_S, QUIET_S])
        except (RedisError, OSError):
            return
        if told_at:
            text = f"The target {target.name} keeps refusing the gateway's credential. Renew or correct it."
            self._notify(Event(id=f"{EVENT}:{key}:{told_at}", name=EVENT, text=text, data={"target": target.name}))
