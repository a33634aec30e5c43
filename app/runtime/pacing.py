"""Starting workflows no faster than this process's worker takes them up.

A workflow task's timeout runs while it queues inside the worker. If a burst makes that queue long, tasks time out and
are replayed, which makes it longer: the gateway would stay overloaded long after the burst. Before the start, waiting
is free.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import Any

from temporalio import client, worker, workflow

from core.base.turns import Turns

STARTS_AT_ONCE = 6


class Pacing(client.Interceptor, worker.Interceptor):
    """A worker takes over the interceptors of its client."""

    def __init__(self) -> None:
        self._turns = Turns(STARTS_AT_ONCE)
        self._waiting: dict[str, asyncio.Event] = {}
        self._loop: asyncio.AbstractEventLoop | None = None

    def watch(self, temporal: client.Client) -> client.Client:
        config = temporal.config()
        config["interceptors"] = [*config["interceptors"], self]
        return client.Client(**config)

    @contextlib.asynccontextmanager
    async def turn(self, workflow_id: str, whose: tuple[str, ...] = ()) -> AsyncIterator[asyncio.Event]:
        """Yields an event that is set when the workflow begins to run in this process."""
        async with self._turns.take(*whose):
            self._loop = asyncio.get_running_loop()
            try:
                yield self._waiting.setdefault(workflow_id, asyncio.Event())
            finally:
                self._waiting.pop(workflow_id, None)

    def _began(self, workflow_id: str) -> None:
        """Runs on a workflow's thread."""
        if self._loop and (began := self._waiting.get(workflow_id)):
            self._loop.call_soon_threadsafe(began.set)

    def workflow_interceptor_class(
        self, input: worker.WorkflowInterceptorClassInput
    ) -> type[worker.WorkflowInboundInterceptor]:
        began = self._began

        class Announcing(worker.WorkflowInboundInterceptor):
            async def execute_workflow(self, input: worker.ExecuteWorkflowInput) -> Any:
                began(workflow.info().workflow_id)
                return await self.next.execute_workflow(input)

        return Announcing
