"""Results of reads, already masked and trimmed: served again within `ttl_s`, or for a failed read within `stale_s`.

Each tool has a generation, a random number in Redis that an invalidation discards. An entry counts only while the
generation that its read began under still stands, which is also how an invalidation reaches other processes' memory.
"""

import asyncio
import hashlib
import json
import math
import secrets
import time
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import structlog
from redis.asyncio import Redis
from redis.exceptions import RedisError

from core.base.redis_keys import key_in
from core.messages.call import Call
from core.messages.policy import Mask, Shaping
from core.messages.tool import PlannedCache, PlannedLeg, PlannedRoute, PlannedTarget, PlannedTool

log = structlog.get_logger()

# From this lifetime on, a result is also kept in the process.
LOCAL_FROM_S = 3600
MAX_LOCAL_BYTES = 64 << 20
MAX_REDIS_BYTES = 256 << 20
NO_GENERATION = -1
_ENTRY_OVERHEAD = 400
_TIMEOUT_S = 2
_OUTAGE = (RedisError, OSError)

_GET = """
local generation = redis.call('GET', KEYS[1])
if not generation then
  generation = ARGV[1]
  redis.call('SET', KEYS[1], generation)
end
if generation == ARGV[2] then return {generation} end
return {generation, redis.call('GET', KEYS[2]) or nil}
"""

# Redis also holds quotas, so it cannot be left to evict. The entries nearest their end make room instead.
_PUT = """
if redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end
local entry, ends, sizes = KEYS[2], KEYS[3], KEYS[4]
local now, size = redis.call('TIME')[1] * 1000, tonumber(ARGV[4])
local total = redis.call('HINCRBY', sizes, 'total', size - (redis.call('HGET', sizes, entry) or 0))
redis.call('SET', entry, ARGV[2], 'PX', ARGV[3])
redis.call('HSET', sizes, entry, size)
redis.call('ZADD', ends, now + ARGV[3] + 1000, entry)
for round = 1, 2000 do
  local first = redis.call('ZRANGE', ends, 0, 0, 'WITHSCORES')
  if not first[1] or (total <= tonumber(ARGV[5]) and (round > 20 or tonumber(first[2]) > now)) then break end
  total = redis.call('HINCRBY', sizes, 'total', 0 - (redis.call('HGET', sizes, first[1]) or 0))
  redis.call('DEL', first[1])
  redis.call('HDEL', sizes, first[1])
  redis.call('ZREM', ends, first[1])
end
return 1
"""


@dataclass(frozen=True)
class Cached:
    data: Any
    truncated: bool
    warnings: tuple[str, ...]
    age_ms: int
    # Further fields of the result.
    extra: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Lookup:
    hit: Cached | None
    # To be handed to `put` with the result of the read that follows a miss.
    generation: int


@dataclass(frozen=True)
class _Entry:
    generation: int
    stored_ms: int
    # Kept as JSON, so that no reader can change what the next one gets.
    body: bytes

    @property
    def age_ms(self) -> int:
        return max(0, int(time.time() * 1000) - self.stored_ms)

    def read(self) -> Cached:
        data, truncated, warnings, *extra = json.loads(self.body)
        return Cached(data, truncated, tuple(warnings), self.age_ms, *extra)


def cache_key(
    tool: PlannedTool,
    route: PlannedRoute | None,
    legs: Sequence[PlannedLeg],
    call: Call,
    masks: Iterable[Mask],
    shaping: Shaping | None = None,
) -> str:
    """Equal for two calls only if either may be given the other's result. `legs` are those that matched the request."""
    subject = call.subject
    sees_caller = route is None or route.python or any(_tells_callers_apart(leg.target) for leg in legs)
    parts: list[object] = [
        tool.model_dump_json(),
        [leg.model_dump_json() for leg in legs],
        subject.caller.tenant,
        sorted({(each.field, each.rule or "") for each in masks}),
        [subject.caller.id, subject.user, subject.roles] if sees_caller else None,
        call.arguments,
        shaping and shaping.model_dump_json(exclude={"masks"}),
    ]
    if call.connections or subject.caller.bound_user is not None:
        parts.append([call.connections, subject.caller.bound_user])
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()


def _tells_callers_apart(target: PlannedTarget) -> bool:
    """It is told who asks, or it keeps an MCP session for each."""
    return target.forward_identity or target.options.get("session") in ("user", "caller")


class ResultCache:
    """A Redis outage is a miss, never an error."""

    cache_key = staticmethod(cache_key)

    def __init__(
        self, redis: Redis, *, max_local_bytes: int = MAX_LOCAL_BYTES, max_redis_bytes: int = MAX_REDIS_BYTES
    ) -> None:
        self._redis, self._prefix = redis, key_in(redis, "{cache}")
        self._get, self._put = redis.register_script(_GET), redis.register_script(_PUT)
        self._max_local_bytes, self._max_redis_bytes = max_local_bytes, max_redis_bytes
        self._local: OrderedDict[str, _Entry] = OrderedDict()
        self._local_bytes = 0
        # Invalidations that Redis has not yet taken, each with a mark that tells it from a later one.
        self._owed: dict[str, object] = {}
        self._retrying: asyncio.Task[None] | None = None

    async def get(self, tool_name: str, key: str, rule: PlannedCache) -> Lookup:
        return await self._find(tool_name, key, rule, rule.ttl_s)

    async def stale(self, tool_name: str, key: str, rule: PlannedCache) -> Cached | None:
        return (await self._find(tool_name, key, rule, rule.stale_s)).hit if rule.stale_s else None

    async def put(
        self,
        tool_name: str,
        key: str,
        rule: PlannedCache,
        generation: int,
        data: Any,
        truncated: bool = False,
        warnings: Iterable[str] = (),
        extra: dict[str, Any] | None = None,
    ) -> None:
        keep_ms = math.ceil(max(rule.ttl_s, rule.stale_s) * 1000)
        if not keep_ms or generation == NO_GENERATION:
            return
        parts = [data, truncated, list(warnings), *([extra] if extra else [])]
        body = json.dumps(parts, ensure_ascii=False, separators=(",", ":"))
        entry = _Entry(generation, int(time.time() * 1000), body.encode(errors="replace"))
        raw = b"%d %d %b" % (generation, entry.stored_ms, entry.body)
        keys = [
            self._generation_key(tool_name),
            f"{self._prefix}:entry:{key}",
            f"{self._prefix}:ends",
            f"{self._prefix}:sizes",
        ]
        try:
            async with asyncio.timeout(_TIMEOUT_S):
                kept = await self._put(
                    keys, [generation, raw, keep_ms, len(raw) + _ENTRY_OVERHEAD, self._max_redis_bytes]
                )
        except _OUTAGE as error:
            log.warning("cache_unavailable", error=type(error).__name__)
            return
        if kept:
            self._keep(key, entry, rule)

    async def invalidate(self, tool_names: Iterable[str]) -> None:
        self._owed.update((name, object()) for name in tool_names)
        if not await self._settle() and (self._retrying is None or self._retrying.done()):
            self._retrying = asyncio.create_task(self._retry())

    async def aclose(self) -> None:
        if self._retrying:
            self._retrying.cancel()
            await asyncio.wait([self._retrying])

    async def _settle(self) -> bool:
        if owed := dict(self._owed):
            try:
                async with asyncio.timeout(_TIMEOUT_S):
                    await self._redis.delete(*map(self._generation_key, owed))
            except _OUTAGE:
                return False
            self._owed = {name: mark for name, mark in self._owed.items() if owed.get(name) is not mark}
        return True

    async def _retry(self) -> None:
        log.warning("cache_invalidation_delayed", tools=sorted(self._owed))
        while self._owed:
            await asyncio.sleep(0.25)
            await self._settle()

    async def _find(self, tool_name: str, key: str, rule: PlannedCache, max_age_s: float) -> Lookup:
        if tool_name in self._owed and not await self._settle():
            return Lookup(None, NO_GENERATION)
        entry = self._local.get(key)
        if entry and entry.age_ms >= max_age_s * 1000:
            entry = None
        keys = [self._generation_key(tool_name), f"{self._prefix}:entry:{key}"]
        try:
            async with asyncio.timeout(_TIMEOUT_S):
                # 48 bits: a generation travels in workflow input, where a number must fit a double.
                current, *stored = await self._get(keys, [secrets.randbits(48), entry.generation if entry else ""])
        except _OUTAGE as error:
            log.warning("cache_unavailable", error=type(error).__name__)
            return Lookup(None, NO_GENERATION)
        if stored:
            generation, stored_ms, body = stored[0].split(b" ", 2)
            entry = _Entry(int(generation), int(stored_ms), body)
        if entry is None or entry.generation != int(current) or entry.age_ms >= max_age_s * 1000:
            return Lookup(None, int(current))
        self._keep(key, entry, rule)
        return Lookup(entry.read(), int(current))

    def _keep(self, key: str, entry: _Entry, rule: PlannedCache) -> None:
        if rule.ttl_s < LOCAL_FROM_S:
            return
        if earlier := self._local.pop(key, None):
            self._local_bytes -= len(earlier.body) + _ENTRY_OVERHEAD
        self._local[key] = entry
        self._local_bytes += len(entry.body) + _ENTRY_OVERHEAD
        while self._local_bytes > self._max_local_bytes:
            self._local_bytes -= len(self._local.popitem(last=False)[1].body) + _ENTRY_OVERHEAD

    def _generation_key(self, tool_name: str) -> str:
        return f"{self._prefix}:generation:{tool_name}"
