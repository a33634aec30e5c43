"""Which calls this process has in flight, and who waits for them to end."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Iterator

from redis import RedisError
from redis.asyncio import Redis

from agent_reach import Result, Status
from core.base.errors import Unavailable
from core.calls.room import Room, Whose

# Announcements through Redis only shorten the wait: the store is asked this often anyway.
POLL_S = 0.5
# The sweep asks after all the calls in flight here with one query, so their waiters need hardly ask at all.
_POLL_HELD_S = 15


class Progress:
    def __init__(self, redis: Redis, channel: str, capacity: int) -> None:
        self.redis = redis
        self._channel = channel
        self._room = Room(capacity)
        self._watchers: dict[str, set[asyncio.Future[Result | None]]] = {}
        self.temporal_up = True
        self.draining = False

    def reserve(self, call_id: str, seconds: float, whose: Whose = ("", "")) -> None:
        """Take one of the gateway's places, or refuse."""
        if self.draining:
            raise Unavailable("This gateway is shutting down. Try again shortly.", retry_after_ms=1000)
        if not self.temporal_up:
            raise Unavailable("Temporal is not available. Try again shortly.", retry_after_ms=1000)
        self._room.take(call_id, whose, seconds)

    def require_room(self, whose: Whose = ("", "")) -> None:
        self._room.require(whose)

    def release(self, call_id: str) -> None:
        self._room.free(call_id)

    def holds(self, call_id: str) -> bool:
        return self._room.holds(call_id)

    def held(self) -> list[str]:
        return self._room.taken()

    def load(self) -> int:
        return len(self._room.taken())

    async def announce(self, result: Result) -> None:
        """Tell those who wait that a call has ended, or has stopped to wait for a person."""
        accepted_here = result.invocation_id in self._room
        self.wake(result.invocation_id, result)
        # The attempt of a cancelled call may be under way in any process.
        if not accepted_here or result.status == Status.CANCELLED:
            await self._publish(result.invocation_id)

    async def stir(self, name: str) -> None:
        """Have all who watch `name`, in any process, look again."""
        self.wake(name)
        await self._publish(name)

    async def _publish(self, name: str) -> None:
        with contextlib.suppress(RedisError, OSError):
            await self.redis.publish(self._channel, name)

    def wake(self, call_id: str, result: Result | None = None) -> None:
        """Free the call's place. Without a result, those who wait for it look in the store."""
        self.release(call_id)
        for watcher in self._watchers.get(call_id, ()):
            if not watcher.done():
                watcher.set_result(result)

    async def listen(self) -> None:
        async with self.redis.pubsub() as subscription:
            await subscription.subscribe(self._channel)
            while True:
                if message := await subscription.get_message(ignore_subscribe_messages=True, timeout=1):
                    self.wake(message["data"].decode())

    async def wait(
        self, known: Result, seconds: float, look: Callable[[], Awaitable[Result]], stop: Callable[[Result], bool]
    ) -> Result:
        """The first state of a call that `stop` accepts, or its latest when time is up. An outage is no error here."""
        call_id, until = known.invocation_id, time.monotonic() + seconds
        # A call that is not in flight here may have ended since `known` was read, with nobody watching.
        stale = not self.holds(call_id)
        while not stop(known) and (stale or time.monotonic() < until):
            # Watching begins before looking, or an end between the two would be slept through.
            with self.watching(call_id) as watcher:
                if stale:
                    with contextlib.suppress(Unavailable):
                        known = await look()
                left = until - time.monotonic()
                if not watcher.done() and (stop(known) or left <= 0 or (self.draining and not self.holds(call_id))):
                    break
                await asyncio.wait([watcher], timeout=min(left, _POLL_HELD_S if self.holds(call_id) else POLL_S))
            told = watcher.result() if watcher.done() else None
            known, stale = told or known, told is None
        if known.ended:
            self.release(call_id)
        return known

    @contextlib.contextmanager
    def watching(self, call_id: str) -> Iterator[asyncio.Future[Result | None]]:
        watcher: asyncio.Future[Result | None] = asyncio.get_running_loop().create_future()
        watchers = self._watchers.setdefault(call_id, set())
        watchers.add(watcher)
        try:
            yield watcher
        finally:
            watchers.discard(watcher)
            if not watchers:
                del self._watchers[call_id]
