"""Keeping Temporal in step with the store: every accepted call gets its workflow, and every decision reaches it."""

import asyncio
import contextlib
import time
from datetime import timedelta
from typing import Any

import structlog
from sqlalchemy import Connection
from temporalio.client import Client, WorkflowExecutionStatus
from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from agent_reach import Next, Status
from app.runtime.pacing import Pacing
from core.calls.progress import Progress
from core.calls.recorder import Recorder
from core.messages.plan import EXPIRED, Outcome, Plan, out_of_budget
from core.store import calls, sweep
from core.store.calls import CallRow
from core.store.database import Store
from workflows.approval import WAKE
from workflows.common import TASK_TIMEOUT

log = structlog.get_logger()
RPC_TIMEOUT = timedelta(seconds=3)
START_TIMEOUT = timedelta(seconds=15)
SWEEP_S = 1.0
_MISSES_TO_GO_DOWN = 2
_CHAIN_LOOK_S = 60
_CHAIN_LOST = Outcome.failure(
    "workflow_lost", "The chain's workflow is gone, and nothing was undone.", Next.ASK_HUMAN, Status.OUTCOME_UNKNOWN
)


class Launcher:
    def __init__(self, client: Client, task_queue: str, store: Store, outcomes: Recorder, progress: Progress) -> None:
        self._pacing = Pacing()
        self.client = self._pacing.watch(client)
        self.task_queue = task_queue
        self._store = store
        self._outcomes = outcomes
        self._progress = progress
        self._misses = 0

    async def start_once(self, workflow: str, argument: Any, workflow_id: str) -> bool:
        """Whether the workflow is known to exist. If not, it may run all the same."""
        async with self._pacing.turn(workflow_id) as began:
            if self._misses:
                return False
            starting = asyncio.create_task(self._request_start(workflow, argument, workflow_id, began))
            try:
                # A Temporal that is slow gets its time: a start that is given up still costs it the work.
                while not self._misses and not starting.done():
                    await asyncio.wait([starting], timeout=0.25)
                return starting.done() and starting.result()
            finally:
                starting.cancel()

    async def _request_start(self, workflow: str, argument: Any, workflow_id: str, began: asyncio.Event) -> bool:
        try:
            async with asyncio.timeout(START_TIMEOUT.total_seconds()):
                handle = await self.client.start_workflow(
                    workflow,
                    argument,
                    id=workflow_id,
                    task_queue=self.task_queue,
                    id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
                    task_timeout=TASK_TIMEOUT,
                    request_eager_start=True,
                    rpc_timeout=START_TIMEOUT,
                )
        except WorkflowAlreadyStartedError:
            return True
        except (RPCError, TimeoutError) as error:
            log.warning("a workflow's start failed and will be retried", workflow_id=workflow_id, cause=str(error))
            return False
        # Otherwise its first task waits in Temporal, where no timeout runs, and may go to another worker.
        if getattr(handle, "__temporal_eagerly_started", False):
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(began.wait(), TASK_TIMEOUT.total_seconds())
        return True

    async def start(self, plan: Plan) -> bool:
        started = await self.start_once(plan.workflow, plan, plan.id)
        if not started:
            self._progress.release(plan.id)
        return started

    async def wake(self, call_id: str) -> None:
        """Tell a workflow that its row changed. If this fails, `wake_pending` stays and the sweep tries again."""
        try:
            await self.client.get_workflow_handle(call_id).signal(WAKE, rpc_timeout=RPC_TIMEOUT)
        except RPCError as error:
            if error.status != RPCStatusCode.NOT_FOUND:
                return
            # It has ended, has yet to start, or was lost. One that starts now reads the row first.
            await self._store.write(lambda connection: sweep.doubt_start(connection, call_id))
        await self._store.write(lambda connection: calls.update(connection, call_id, wake_pending=False))

    async def check_temporal(self) -> None:
        try:
            await self.client.service_client.check_health(timeout=RPC_TIMEOUT)
            self._misses = 0
        except RPCError:
            self._misses += 1
        self._progress.temporal_up = self._misses < _MISSES_TO_GO_DOWN

    async def sweep(self) -> None:
        held = self._progress.held()

        def look(connection: Connection) -> tuple[list[CallRow], list[str], list[str], list[str]]:
            ended = sweep.not_running(connection, held)
            return sweep.overdue(connection), sweep.unstarted(connection), sweep.unwoken(connection), ended

        overdue, unstarted, unwoken, ended = await self._store.read(look)
        # Another process ended these, and its word did not come through Redis.
        for call_id in ended:
            self._progress.wake(call_id)
        chores = [self._close(row) for row in overdue]
        if self._progress.temporal_up:
            orphans = [call_id for call_id in unstarted if not self._progress.holds(call_id)]
            chores += [*map(self._adopt, orphans[:100]), *map(self.wake, unwoken)]
        # One row that cannot be helped must not keep the others waiting for ever.
        for outcome in await asyncio.gather(*chores, return_exceptions=True):
            if isinstance(outcome, Exception):
                raise outcome

    async def _adopt(self, call_id: str) -> None:
        row = await self._outcomes.row(call_id)
        if row.is_open and (plan := self._outcomes.plan_of(row)) and await self.start(plan):
            await self._store.write(lambda connection: calls.update(connection, call_id, started=True))

    async def _close(self, seen: CallRow) -> None:
        """End a call whose workflow did not: Temporal is down, has lost it, or someone terminated it."""
        plan = self._outcomes.plan_of(seen)
        if plan is None:
            return
        ending = EXPIRED if seen.status == Status.PENDING_APPROVAL else out_of_budget(plan.budget_ms)
        if plan.chain and seen.status == Status.RUNNING:
            # A chain has steps to undo, so only its workflow may end it while there is one.
            if not seen.started or await self._may_be_running(seen.id):
                later = time.time() + _CHAIN_LOOK_S
                await self._store.write(lambda connection: calls.update(connection, seen.id, deadline=later))
                return
            ending = _CHAIN_LOST

        def close(connection: Connection, row: CallRow) -> CallRow:
            if not row.is_open or row.deadline != seen.deadline:
                return row
            return calls.end(connection, row, ending)

        await self._outcomes.outdate_cache(plan)
        await self._outcomes.change(seen.id, close, plan)

    async def _may_be_running(self, workflow_id: str) -> bool:
        try:
            described = await self.client.get_workflow_handle(workflow_id).describe(rpc_timeout=RPC_TIMEOUT)
        except RPCError as error:
            return error.status != RPCStatusCode.NOT_FOUND
        return described.status == WorkflowExecutionStatus.RUNNING
