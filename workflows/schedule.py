"""One run of a schedule."""

from temporalio import workflow

from agent_reach import Status
from core.messages.activities import Admitted
from workflows.call import run_child
from workflows.common import bookkeeping


@workflow.defn(name="schedule")
class ScheduleWorkflow:
    """It lasts as long as its call, so that Temporal skips a run while the one before is still going."""

    @workflow.run
    async def run(self, name: str) -> Status | None:
        return await run_child(await bookkeeping("admit_scheduled", name, Admitted))
