"""The interpreters in this process: who may compute now, and which are kept for their next turn."""

import asyncio
import contextlib
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import TypeVar

from pydantic_monty import Monty

from core.auth.identity import Subject
from core.base.settings import Settings
from core.base.turns import Turns
from core.catalog.scripts import INLINE_SCRIPT
from core.messages.plan import Plan
from core.scripts.interpreter import Interpreter, Program

T = TypeVar("T")

# How many scripts compute at once: of one user, of one caller, and in all.
_ROOM = (2, 4, 12)
# One that waits keeps its process for a moment, and then its state for a while. After that it is replayed.
_KEPT_PROCESSES, _PROCESS_S = 16, 2.0
_KEPT_BYTES, _STATE_S = 128 * 2**20, 600.0
TIDY_S = 1.0
# On a machine so busy that a script gets less than this share of a core, its time is up all the same.
_LEAST_SHARE = 1 / 50


class Interpreters:
    def __init__(self, settings: Settings) -> None:
        self._cpu_s, self._memory_mb = settings.script_cpu_s, settings.script_memory_mb
        self._threads = ThreadPoolExecutor(_ROOM[-1] + 2, "script")
        self._turns = Turns(*reversed(_ROOM))
        # With when each was last used, the oldest first.
        self._kept: dict[str, tuple[Interpreter, float]] = {}

    @cached_property
    def _pool(self) -> Monty:
        return Monty(
            min_processes=0,
            max_processes=2 * (_ROOM[-1] + _KEPT_PROCESSES),
            # No script gets a process that has held another's data.
            max_checkouts_per_worker=1,
            execution_clock="cpu" if sys.platform == "linux" else "wall",
            request_timeout=self._cpu_s / _LEAST_SHARE,
        ).__enter__()

    def room(self, subject: Subject) -> contextlib.AbstractAsyncContextManager[None]:
        """Each queues behind its own first, so that endless loops hold up only whoever sent them."""
        return self._turns.take((subject.caller.tenant, subject.caller.id), str(subject.user.get("id")))

    async def run(self, work: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._threads, work)

    def take(self, plan: Plan) -> Interpreter:
        """It is the taker's alone, to keep or drop. A new one has had no turn."""
        if kept := self._kept.pop(plan.id, None):
            return kept[0]
        assert plan.chain and plan.chain.code is not None
        given = plan.call.arguments["input"] if plan.call.tool == INLINE_SCRIPT else plan.call.arguments
        program = Program(plan.id, plan.chain.code, given, plan.chain.dry_run, self._cpu_s, self._memory_mb)
        return Interpreter(self._pool, program)

    async def keep(self, interpreter: Interpreter) -> None:
        self.forget(interpreter.program.id)
        self._kept[interpreter.program.id] = (interpreter, time.monotonic())
        if len(self._kept) > _KEPT_PROCESSES:
            for other in [it for it, _ in self._kept.values() if it.parked is None][:-_KEPT_PROCESSES]:
                await self.run(other.park)

    def drop(self, interpreter: Interpreter) -> None:
        with contextlib.suppress(RuntimeError):  # The threads have been shut down.
            self._threads.submit(interpreter.close)

    def forget(self, script_id: str) -> None:
        if kept := self._kept.pop(script_id, None):
            self.drop(kept[0])

    async def tidy(self) -> None:
        kept_bytes = 0
        for script_id, (interpreter, used_at) in reversed(list(self._kept.items())):
            idle_s = time.monotonic() - used_at
            if self._kept.get(script_id) != (interpreter, used_at):
                continue
            if idle_s > _PROCESS_S and interpreter.parked is None:
                await self.run(interpreter.park)
            kept_bytes += len(interpreter.parked or b"")
            if idle_s > _STATE_S or (interpreter.parked and kept_bytes > _KEPT_BYTES):
                self.forget(script_id)

    async def aclose(self) -> None:
        for script_id in list(self._kept):
            self.forget(script_id)
        await asyncio.to_thread(self._threads.shutdown)
        if "_pool" in vars(self):
            self._pool.__exit__(None, None, None)
