"""Telling one webhook of one event."""

from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy

from core.messages.delivery import Delivery

# Pauses of 1 s, 3 s, 9 s and so on up to an hour: about seven hours in all.
RETRIES = RetryPolicy(
    initial_interval=timedelta(seconds=1),
    backoff_coefficient=3,
    maximum_interval=timedelta(hours=1),
    maximum_attempts=15,
)


@workflow.defn(name="notify")
class NotifyWorkflow:
    @workflow.run
    async def run(self, delivery: Delivery) -> None:
        await workflow.execute_activity(
            "deliver", delivery, start_to_close_timeout=timedelta(seconds=15), retry_policy=RETRIES
        )
