"""A target's progress and log lines, on their way from its attempt to listeners in any process."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import structlog
from redis import RedisError

from agent_reach import Result
from core.base.redis_keys import key_in
from core.calls.progress import Progress
from core.messages.questions import Remark

log = structlog.get_logger()

Listener = Callable[[Remark], Awaitable[None]]

# How far a listener may fall behind.
MAX_REMARKS = 1000
_KEEP_S = 300
_POLL_S = 2


class Remarks:
    """They pass through Redis alone, so its outage loses them and nothing else."""

    def __init__(self, progress: Progress) -> None:
        self._redis = progress.redis
        self._progress = progress

    def _key(self, call_id: str) -> str:
        return f"{key_in(self._redis, 'remarks')}:{call_id}"

    async def add(self, call_id: str, remarks: Sequence[Remark]) -> None:
        key = self._key(call_id)
        with contextlib.suppress(RedisError, OSError):
            async with self._redis.pipeline() as pipeline:
                for remark in remarks:
                    pipeline.xadd(key, {"remark": remark.model_dump_json()}, maxlen=MAX_REMARKS)
                pipeline.expire(key, _KEEP_S)
                await pipeline.execute()
            await self._progress.stir(key)

    async def skip(self, call_id: str, heard: dict[str, bytes]) -> None:
        """Count all that has been said as heard."""
        with contextlib.suppress(RedisError, OSError):
            latest: Any = await self._redis.xrevrange(self._key(call_id), count=1)
            for place, _ in latest:
                heard[call_id] = place

    async def during(
        self, wait: Awaitable[Result], call_id: str, listener: Listener, heard: dict[str, bytes], *, new: bool = False
    ) -> Result:
        """An attempt adds its remarks before it stores a result or a question, so one look after the wait has all.

        A `new` call has said nothing yet. If it ends in this process without a word, Redis is not asked at all.
        """
        waiting: asyncio.Future[Result] = asyncio.ensure_future(wait)
        try:
            if new:
                with self._progress.watching(self._key(call_id)) as stirred, self._progress.watching(call_id) as told:
                    await _either(waiting, stirred)
                if told.done() and told.result() and not stirred.done():
                    return await waiting
            while True:
                with self._progress.watching(self._key(call_id)) as stirred:
                    over = waiting.done()
                    if not await self._feed(call_id, listener, heard) or over:
                        return await waiting
                    await _either(waiting, stirred)
        finally:
            waiting.cancel()

    async def _feed(self, call_id: str, listener: Listener, heard: dict[str, bytes]) -> bool:
        """Whether the listener still listens. Its failure is none of the call's."""
        try:
            streams: Any = await self._redis.xread({self._key(call_id): heard.get(call_id, b"0")})
        except (RedisError, OSError):
            return True
        try:
            for place, fields in streams[0][1] if streams else ():
                heard[call_id] = place
                await listener(Remark.model_validate_json(fields[b"remark"]))
        except Exception as error:
            log.info("a listener failed", invocation_id=call_id, error=type(error).__name__)
            return False
        return True


async def _either(*futures: asyncio.Future[Any]) -> None:
    await asyncio.wait(futures, timeout=_POLL_S, return_when=asyncio.FIRST_COMPLETED)
