"""A timer asks for a call, through the same admission as anyone."""

import time
from dataclasses import dataclass

import structlog
from temporalio import activity

from core.auth.keys import Keys
from core.base.errors import Busy, ReachError, Unauthenticated, Unavailable
from core.calls.admission import Admission, Origin
from core.calls.requests import CallRequest
from core.calls.states import CallStates
from core.catalog.live import LiveCatalog
from core.messages.activities import Admitted
from core.messages.event import Event, Notify

log = structlog.get_logger()


@dataclass(frozen=True)
class Scheduled:
    live: LiveCatalog
    admission: Admission
    states: CallStates
    keys: Keys
    notify: Notify

    @activity.defn(name="admit_scheduled")
    async def admit_scheduled(self, name: str) -> Admitted:
        schedule = next((it for it in self.live.current.schedules if it.name == name), None)
        if schedule is None:
            return Admitted()
        request = CallRequest(
            tool=schedule.tool,
            arguments=schedule.arguments,
            user={"id": schedule.user} if schedule.user else None,
            session_id=f"schedule:{name}",
            channel="schedule",
            wait_ms=0,
        )
        try:
            caller = await self.keys.caller_named(schedule.caller, schedule.tenant)
            if caller is None:
                raise Unauthenticated(f"The tenant {schedule.tenant} has no active key named {schedule.caller}.")
            # The workflow's id holds the time of this run, so a repeated activity joins the same call.
            entry = await self.admission.admit(caller, request, Origin(activity.info().workflow_id, from_workflow=True))
        except ReachError as refusal:
            if isinstance(refusal, Busy | Unavailable) and refusal.retry_after_ms:
                raise
            log.warning("a scheduled call was refused", schedule=name, cause=refusal.message)
            text, hour = f"The schedule {name} was refused: {refusal.message}", int(time.time() // 3600)
            event = {"name": "schedule.refused", "text": text, "tenant": schedule.tenant, "data": {"schedule": name}}
            self.notify(Event.model_validate({"id": f"schedule.refused:{name}:{hour}", **event}))
            return Admitted()
        return Admitted.of(entry.row.id, self.states.plan_to_run(entry.row))
