"""Quotas, bursts and concurrency, counted in Redis. A call is charged to all its limits or to none."""

import hashlib
import json
import math
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

from redis.asyncio import Redis

from core.base.errors import QuotaExceeded
from core.base.model import Frozen
from core.base.redis_keys import ROOT, key_in
from core.catalog.catalog import Catalog
from core.messages.event import Event, Notify
from core.messages.policy import Limit, Period
from core.policy import facts
from core.policy.access import limits_of

TICKET_MS = 60_000
MAX_USAGE_ROWS = 200
# The braces keep every key in one slot of a Redis Cluster, as a script needs.
_SLOT = "{quota}"
_SECONDS = {"second": 1, "minute": 60, "hour": 3600, "day": 86_400}

# A quota is a field in its period's hash. A burst or the slots are a sorted set of tickets, scored by when they lapse.
# The ticket's own hash lists what it was charged, which makes a second charge free and a refund exact.
_CHARGE = """
local ticket, ticket_ms, limits = ARGV[1], tonumber(ARGV[2]), cjson.decode(ARGV[3])
local looking = ticket == ''
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
local refused, longest, spent, due = 0, 0, {}, {}

local function tell(i, limit)
  if limit.told and not looking and redis.call('SET', limit.told, 1, 'NX', 'PX', math.max(limit.ms, 60000)) then
    table.insert(spent, i)
  end
end
local function outlive(key, ms)
  if redis.call('PTTL', key) < ms then redis.call('PEXPIRE', key, ms) end
end

for i, limit in ipairs(limits) do
  local key, wait = KEYS[i + 1], 0
  if ticket_ms == 0 or redis.call('HEXISTS', KEYS[1], limit.id) == 0 then
    table.insert(due, i)
    if limit.kind == 'quota' then
      if tonumber(redis.call('HGET', key, limit.who) or 0) >= limit.amount then
        wait = limit.ms
        tell(i, limit)
      end
    else
      redis.call('ZREMRANGEBYSCORE', key, '-inf', now)
      local over = redis.call('ZCARD', key) - limit.amount
      if over >= 0 and not redis.call('ZSCORE', key, ticket) then
        wait = math.min(redis.call('ZRANGE', key, over, over, 'WITHSCORES')[2] - now, 1000)
      end
    end
  end
  if wait > longest then refused, longest = i, wait end
end
if refused > 0 or looking then return {refused, longest, spent} end

for _, i in ipairs(due) do
  local key, limit = KEYS[i + 1], limits[i]
  if limit.kind == 'quota' then
    if redis.call('HINCRBY', key, limit.who, 1) >= limit.amount then tell(i, limit) end
    outlive(key, limit.ms + 60000)
  else
    redis.call('ZADD', key, now + limit.ms, ticket)
    outlive(key, limit.ms)
    if limit.holders then
      redis.call('ZREMRANGEBYSCORE', limit.holders, '-inf', now)
      redis.call('ZADD', limit.holders, 'GT', now + limit.ms, limit.who)
      outlive(limit.holders, limit.ms)
    end
  end
  if ticket_ms > 0 then redis.call('HSET', KEYS[1], limit.id, key) end
end
if ticket_ms > 0 and #due > 0 then redis.call('PEXPIRE', KEYS[1], ticket_ms) end
return {0, 0, spent}
"""

_REFUND = """
for i, limit in ipairs(cjson.decode(ARGV[2])) do
  local charged = redis.call('HGET', KEYS[1], limit.id)
  if limit.kind ~= 'quota' then
    redis.call('ZREM', KEYS[i + 1], ARGV[1])
  elseif charged and tonumber(redis.call('HGET', charged, limit.who) or 0) > 0 then
    redis.call('HINCRBY', charged, limit.who, -1)
  end
  redis.call('HDEL', KEYS[1], limit.id)
end
"""


class Usage(Frozen):
    """One counter that is in use."""

    policy: str
    kind: str
    per: str
    # A tool, `tenant`, `tenant/caller`, or `tenant/user/` and a digest of the user's id.
    who: str
    used: int
    limit: int
    period: Period | None = None
    resets_at: datetime | None = None


class Quotas:
    def __init__(self, redis: Redis, notify: Notify, *, inherits: bool = False) -> None:
        self._prefix, self._inherits = key_in(redis, _SLOT), inherits
        self._redis, self._notify = redis, notify
        self._charge = redis.register_script(_CHARGE)
        self._refund = redis.register_script(_REFUND)

    async def inherit(self) -> None:
        """Once, and before anything is counted here: take over what was spent under keys that name no deployment."""
        if not self._inherits:
            return
        old, done = f"{ROOT}:{_SLOT}".encode(), f"{self._prefix}:inherited"
        if not await self._redis.exists(done):
            # Copied, not moved: another deployment may have counted there too. COPY leaves a key that exists alone.
            async for key in self._redis.scan_iter(match=old + b":*", count=1000):
                # Not slots: nobody would free the copies of another deployment's.
                if not key.startswith((old + b":ticket:", old + b":concurrency:")):
                    await self._redis.copy(key, self._prefix + key.removeprefix(old).decode())
            await self._redis.set(done, 1)
        self._inherits = False

    async def charge(self, ticket: str, limits: Sequence[Limit], *, lease_ms: int) -> None:
        """Raises QuotaExceeded. Slots lapse after `lease_ms`; with 0, none is needed or taken."""
        due = [limit for limit in limits if lease_ms > 0 or limit.kind != "concurrency"]
        if refusal := await self._take(ticket, due, lease_ms, TICKET_MS):
            raise refusal

    async def hold(self, ticket: str, limits: Sequence[Limit], *, lease_ms: int) -> bool:
        """Take, or renew, the slots alone."""
        return await self._take(ticket, _slots(limits), lease_ms, 0) is None

    async def refusal(self, limits: Sequence[Limit]) -> QuotaExceeded | None:
        """What a call would be told now. Nothing is charged."""
        return await self._take(None, limits, 0, 0)

    async def release(self, ticket: str, limits: Sequence[Limit]) -> None:
        if slots := _slots(limits):
            async with self._redis.pipeline(transaction=False) as pipeline:
                for limit in slots:
                    pipeline.zrem(f"{_family(self._prefix, limit)}:{_who(limit)}", _digest(ticket))
                await pipeline.execute()

    async def refund(self, ticket: str, limits: Sequence[Limit]) -> None:
        """Undo the charge of a call that was not accepted after all. It works once, within a minute of the charge."""
        if limits:
            keys, specs = _describe(self._prefix, ticket, limits, 0, facts.now())
            await self._refund(keys, [_digest(ticket), specs])

    async def usage(self, catalog: Catalog) -> list[Usage]:
        """The quotas and slots in use: for each limit, its 200 fullest counters."""
        await self.inherit()
        now, rows = facts.now(), []
        for limit in (limit for policy in catalog.policies for limit in limits_of(policy, "", ())):
            resets_at = None
            if limit.period:
                start, resets_at = _window(limit.period, now)
                fields = self._redis.hscan_iter(f"{_family(self._prefix, limit)}:{start:%Y%m%d%H%M%S}", count=1000)
                counts = {_text(who): int(used) async for who, used in fields}
            else:
                counts = await self._held(limit) if limit.kind == "concurrency" else {}
            common = {**limit.model_dump(include={"policy", "kind", "per", "period"}), "resets_at": resets_at}
            fullest = sorted(counts.items(), key=lambda count: (-count[1], count[0]))[:MAX_USAGE_ROWS]
            rows += [Usage(who=who, used=used, limit=limit.amount, **common) for who, used in fullest if used]
        return rows

    async def _held(self, limit: Limit) -> dict[str, int]:
        seconds, microseconds = await self._redis.time()
        now_ms = seconds * 1000 + microseconds // 1000
        holders = [_text(who) for who in await self._redis.zrangebyscore(_family(self._prefix, limit), now_ms, "+inf")]
        async with self._redis.pipeline(transaction=False) as pipeline:
            for who in holders:
                pipeline.zcount(f"{_family(self._prefix, limit)}:{who}", now_ms, "+inf")
            return dict(zip(holders, await pipeline.execute(), strict=True))

    async def _take(
        self, ticket: str | None, limits: Sequence[Limit], lease_ms: int, ticket_ms: int
    ) -> QuotaExceeded | None:
        if not limits:
            return None
        await self.inherit()
        now = facts.now()
        keys, specs = _describe(self._prefix, ticket or "", limits, lease_ms, now)
        member = "" if ticket is None else _digest(ticket)
        refused, wait_ms, spent = await self._charge(keys, [member, ticket_ms, specs])
        for place in spent:
            self._notify(_exhausted(limits[place - 1], now))
        return _refusal(limits[refused - 1], wait_ms) if refused else None


def _slots(limits: Sequence[Limit]) -> list[Limit]:
    return [limit for limit in limits if limit.kind == "concurrency"]


def _text(reply: Any) -> str:
    return str(reply, "utf-8")


def _digest(text: str) -> str:
    return hashlib.blake2b(text.encode(errors="replace"), digest_size=12).hexdigest()


def _family(prefix: str, limit: Limit) -> str:
    # Without the amount, so that raising or lowering a limit keeps the count.
    return f"{prefix}:{limit.period or limit.kind}:{limit.per}:{_digest(limit.policy)}"


def _who(limit: Limit) -> str:
    if limit.per == "tool":
        return limit.tool
    # A user's id may be a phone number or an address that is masked everywhere else.
    parts = (*limit.who[:2], *map(_digest, limit.who[2:]))
    return "/".join(part.replace("%", "%25").replace("/", "%2F") for part in parts)


def _window(period: Period, now: datetime) -> tuple[datetime, datetime]:
    if period == "month":
        start = now.replace(day=1, hour=0, minute=0, second=0, microsecond=0)
        return start, (start + timedelta(days=32)).replace(day=1)
    length = _SECONDS[period]
    start = datetime.fromtimestamp(now.timestamp() // length * length, now.tzinfo)
    return start, start + timedelta(seconds=length)


def _describe(prefix: str, ticket: str, limits: Sequence[Limit], lease_ms: int, now: datetime) -> tuple[list[str], str]:
    keys, specs = [f"{prefix}:ticket:{_digest(ticket)}"], []
    for limit in limits:
        family, who = _family(prefix, limit), _who(limit)
        spec: dict[str, Any] = {"id": f"{family}:{who}", "kind": limit.kind, "amount": limit.amount, "who": who}
        if limit.period:
            start, end = _window(limit.period, now)
            keys.append(f"{family}:{start:%Y%m%d%H%M%S}")
            spec["ms"] = math.ceil((end - now).total_seconds() * 1000)
            if limit.per == "tool":
                spec["told"] = f"{family}:told:{limit.amount}:{who}"
        else:
            keys.append(spec["id"])
            spec |= {"ms": 1000} if limit.kind == "burst" else {"ms": lease_ms, "holders": family}
        specs.append(spec)
    return keys, json.dumps(specs)


def _refusal(limit: Limit, wait_ms: int) -> QuotaExceeded:
    span = f"each {limit.period}" if limit.period else "in one second" if limit.kind == "burst" else "at once"
    whose = f"to `{limit.tool}`" if limit.per == "tool" else f"for this {limit.per}"
    return QuotaExceeded(
        f"Policy `{limit.policy}` allows {limit.amount} call{'s' * (limit.amount != 1)} {span} {whose}. "
        f"Nothing was sent or charged; try again in {math.ceil(wait_ms / 1000)} s.",
        retry_after_ms=wait_ms,
    )


def _exhausted(limit: Limit, now: datetime) -> Event:
    start, end = _window(limit.period or "second", now)
    quota = f"{limit.amount}/{limit.period}"
    return Event(
        id=f"quota:{_digest(f'{limit.policy}:{limit.tool}:{quota}:{start}')}",
        name="quota.exhausted",
        text=f"{limit.tool} has reached its quota of {quota} (policy {limit.policy}) and is cut off until "
        f"{end:%Y-%m-%d %H:%M:%S} UTC.",
        data={"tool": limit.tool, "policy": limit.policy, "quota": quota, "resets_at": end.isoformat()},
    )
