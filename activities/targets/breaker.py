"""A circuit breaker for each target, shared through Redis. While Redis is down, every breaker counts as closed."""

import hashlib
import time
from collections import Counter
from collections.abc import Iterable

from redis import RedisError
from redis.asyncio import Redis

from core.base.redis_keys import key_in
from core.catalog.targets import Target
from core.messages.event import Event, Notify

# A closed breaker is believed this long without asking, so that a healthy target costs a call no round trip.
_TRUST_S = 0.2

# Returns {milliseconds until it may be tried, what changed, when it last opened}.
_SCRIPT = """
local op, successes = ARGV[1], tonumber(ARGV[2])
local max_run, max_rate, min_calls = tonumber(ARGV[3]), tonumber(ARGV[4]), tonumber(ARGV[5])
local window, open_for, probe_for = tonumber(ARGV[6]), tonumber(ARGV[7]), tonumber(ARGV[8])
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
local raw = redis.call('GET', KEYS[1])
local s = raw and cjson.decode(raw) or {}
local wait, change, opened = 0, '', s.opened or 0

if s.opened then
  if op == 'probe_succeeded' then
    s, change = {}, 'closed'
  elseif op == 'probe_failed' then
    s.closed_to, wait = now + open_for, open_for
  elseif now < s.closed_to or op ~= 'ask' then
    wait = math.max(s.closed_to - now, 1)
  else
    s.closed_to, change = now + probe_for, 'probe'
  end
else
  -- Two half windows: the one that is filling, and the one before it.
  local half = math.floor(now / (window / 2))
  if s.half ~= half then
    local adjacent = s.half == half - 1
    s = {half = half, run = s.run or 0, calls = 0, failures = 0,
         old_calls = adjacent and s.calls or 0, old_failures = adjacent and s.failures or 0}
  end
  if successes > 0 then s.run, s.calls = 0, s.calls + successes end
  if op == 'failed' or op == 'probe_failed' then
    s.run, s.calls, s.failures = s.run + 1, s.calls + 1, s.failures + 1
    local calls, failures = s.calls + s.old_calls, s.failures + s.old_failures
    if s.run >= max_run or (calls >= min_calls and failures / calls >= max_rate) then
      s, wait, change, opened = {opened = now, closed_to = now + open_for}, open_for, 'opened', now
    end
  end
end
redis.call('SET', KEYS[1], cjson.encode(s), 'PX', 86400000 + open_for)
return {wait, change, opened}
"""


class BreakerOpen(Exception):
    def __init__(self, retry_after_ms: int) -> None:
        self.retry_after_ms = retry_after_ms


def target_key(target: Target) -> str:
    """With the address in it, so that a corrected address starts with a clean record."""
    return f"{target.name}:{hashlib.sha256(target.url.encode()).hexdigest()[:8]}"


class Breakers:
    def __init__(self, redis: Redis, notify: Notify) -> None:
        self.redis = redis
        self._script = redis.register_script(_SCRIPT)
        self.notify = notify
        self._trusted_until: dict[str, float] = {}
        self._unreported: Counter[str] = Counter()

    async def enter(self, target: Target, timeout_s: float) -> bool:
        """Raise `BreakerOpen`, or say whether this attempt is the one probe of a half-open breaker."""
        if self._trusted_until.get(target_key(target), 0) > time.monotonic():
            return False
        wait_ms, change = await self._run(target, "ask", timeout_s)
        if wait_ms:
            raise BreakerOpen(wait_ms)
        return change == "probe"

    async def report(self, target: Target, *, healthy: bool, probe: bool) -> None:
        if probe:
            await self._run(target, "probe_succeeded" if healthy else "probe_failed")
        elif healthy:
            self._unreported[target_key(target)] += 1
        else:
            await self._run(target, "failed")

    async def open_among(self, targets: Iterable[Target]) -> set[str]:
        """The names of those whose breaker is open or half open."""
        keys = {target.name: key_in(self.redis, f"breaker:{target_key(target)}") for target in targets}
        states = await self.redis.mget(keys.values()) if keys else []
        return {name for name, state in zip(keys, states, strict=True) if state and b'"opened"' in state}

    async def _run(self, target: Target, operation: str, timeout_s: float = 0) -> tuple[int, str]:
        key, rule = target_key(target), target.breaker
        limits = (rule.consecutive_failures, rule.failure_rate, rule.min_calls)
        times = (max(2, round(seconds * 1000)) for seconds in (rule.window_s, rule.open_s, timeout_s + 1))
        try:
            wait_ms, raw_change, opened = await self._script(
                [key_in(self.redis, f"breaker:{key}")], [operation, self._unreported.pop(key, 0), *limits, *times]
            )
        except (RedisError, OSError):
            wait_ms, raw_change, opened = 0, b"", 0
        change = raw_change.decode()
        self._trusted_until[key] = 0 if wait_ms or change == "probe" else time.monotonic() + _TRUST_S
        if change in ("opened", "closed"):
            state = "is failing, and its breaker is open" if change == "opened" else "answers again"
            name, text = f"breaker.{change}", f"The target {target.name} {state}."
            self.notify(Event(id=f"{name}:{key}:{opened}", name=name, text=text, data={"target": target.name}))
        return wait_ms, change
