"""What a call's workflow asks of its activities, and what they answer."""

from pydantic import Field

from agent_reach import Status
from core.base.model import Message
from core.messages.outcome import Outcome
from core.messages.plan import Plan, PlanSummary


class AttemptRequest(Message):
    plan: PlanSummary
    number: int
    deadline: float


class AttemptReport(Message):
    # Set once the call's row has ended.
    recorded: Status | None = None
    # Otherwise, how the call ends unless it is tried again. Without one, the attempt before has the last word.
    outcome: Outcome | None = Field(default=None, validation_alias="ending")
    may_retry: bool = False
    # Or neither: the target has taken the work as a task.
    working: bool = False
    # The attempt goes on outside its activity, or has left a question. `check_attempt` tells what comes of it.
    waits: bool = False
    # The question has its answer, which the next attempt carries.
    answered: bool = False
    # The fault lay with the target, not with the request, so a read may fall back.
    target_failed: bool = False


class Standing(Message):
    """Where a call stands whose attempt `waits`."""

    report: AttemptReport | None = None
    # When to look again or, with a report, when the budget ends.
    until: float = 0


class EndRequest(Message):
    call_id: str
    outcome: Outcome
    fall_back: bool = False
    # The call of the fallback tool, which has ended.
    fallback_id: str | None = None


class Gate(Message):
    """Where a call that needs approval stands."""

    status: Status
    # When to look again or, once it runs, when its budget ends.
    until: float = 0


class Admitted(Message):
    """A call made on behalf of another. Without a plan it has ended already: refused, or served from the cache."""

    invocation_id: str | None = None
    plan: PlanSummary | None = None

    @classmethod
    def of(cls, call_id: str, plan: Plan | None) -> "Admitted":
        return cls(invocation_id=call_id, plan=PlanSummary.of(plan) if plan else None)
