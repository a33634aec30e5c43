"""Keeping Temporal's schedules in step with the catalog's."""

import contextlib
import hashlib
import time
from collections.abc import Iterator
from datetime import timedelta

import structlog
from temporalio import client as temporal
from temporalio.service import RPCError, RPCStatusCode

from app.runtime.launcher import RPC_TIMEOUT, Launcher
from core.catalog.live import LiveCatalog
from core.catalog.schedules import Schedule
from workflows.common import TASK_TIMEOUT

log = structlog.get_logger()
# Temporal's list of schedules lags, and another replica or a person may have changed one.
RECHECK_S = 60


class Scheduler:
    def __init__(self, live: LiveCatalog, launcher: Launcher) -> None:
        self._live = live
        self._client = launcher.client
        self._task_queue = launcher.task_queue
        self._prefix = f"{launcher.task_queue}/"
        self._applied: tuple[Schedule, ...] = ()
        self._recheck_at = 0.0

    async def reconcile(self) -> None:
        wanted = self._live.current.schedules
        if wanted == self._applied and time.monotonic() < self._recheck_at:
            return
        listed = [entry.id async for entry in await self._client.list_schedules(rpc_timeout=RPC_TIMEOUT)]
        known = {it.removeprefix(self._prefix) for it in listed if it.startswith(self._prefix)}
        for name in (known | {it.name for it in self._applied}) - {it.name for it in wanted}:
            with _unless(RPCStatusCode.NOT_FOUND):
                await self._client.get_schedule_handle(self._prefix + name).delete(rpc_timeout=RPC_TIMEOUT)
        for schedule in wanted:
            # One that Temporal refuses must not keep the others from running.
            with _unless(RPCStatusCode.INVALID_ARGUMENT, schedule.name):
                await self._put(schedule)
        self._applied, self._recheck_at = wanted, time.monotonic() + RECHECK_S

    async def _put(self, schedule: Schedule) -> None:
        schedule_id = self._prefix + schedule.name
        timing = schedule.model_dump_json(include={"cron", "every", "timezone", "catch_up_s", "paused"})
        note = f"Managed by the gateway ({hashlib.sha256(timing.encode()).hexdigest()[:12]})"
        every = [temporal.ScheduleIntervalSpec(timedelta(seconds=schedule.every_s))] if schedule.every_s else []
        made = temporal.Schedule(
            action=temporal.ScheduleActionStartWorkflow(
                "schedule", schedule.name, id=schedule_id, task_queue=self._task_queue, task_timeout=TASK_TIMEOUT
            ),
            spec=temporal.ScheduleSpec(
                cron_expressions=[schedule.cron] if schedule.cron else [],
                intervals=every,
                time_zone_name=schedule.timezone,
            ),
            policy=temporal.SchedulePolicy(
                overlap=temporal.ScheduleOverlapPolicy.SKIP, catchup_window=timedelta(seconds=schedule.catch_up_s)
            ),
            state=temporal.ScheduleState(note=note, paused=schedule.paused),
        )

        def if_changed(found: temporal.ScheduleUpdateInput) -> temporal.ScheduleUpdate | None:
            return None if found.description.schedule.state.note == note else temporal.ScheduleUpdate(made)

        try:
            await self._client.create_schedule(schedule_id, made, rpc_timeout=RPC_TIMEOUT)
        except temporal.ScheduleAlreadyRunningError:
            await self._client.get_schedule_handle(schedule_id).update(if_changed, rpc_timeout=RPC_TIMEOUT)


@contextlib.contextmanager
def _unless(status: RPCStatusCode, schedule: str | None = None) -> Iterator[None]:
    try:
        yield
    except RPCError as error:
        if error.status != status:
            raise
        if schedule:
            log.error("Temporal refused a schedule", schedule=schedule, cause=error.message)
