"""What workflows and activities say to each other.

These values live in the histories of waiting workflows: add fields with defaults, and never remove or rename one.
"""

from typing import Any, Literal

from agent_reach import ErrorInfo, Next, Status
from core.base.model import Frozen
from core.catalog.chains import Chain
from core.catalog.targets import Route
from core.catalog.tools import Tool
from core.messages.call import Call
from core.messages.policy import ApprovalNeed, Limit, Shaping


class CacheSlot(Frozen):
    key: str
    generation: int


class Plan(Frozen):
    """All that an accepted call decides on, so that a reload never changes it."""

    call: Call
    # Without its schemas and prose.
    tool: Tool
    # Only the legs whose conditions won, and what they matched.
    route: Route = Route(legs=())
    matched: str | None = None
    # Instead of a route: the steps and, for each, the indexes of those that it waits for.
    chain: Chain | None = None
    needs: tuple[tuple[int, ...], ...] = ()
    accepted_at: float
    budget_ms: int
    shaping: Shaping
    limits: tuple[Limit, ...] = ()
    # Names the quota charge and its concurrency slots.
    ticket: str
    approval: ApprovalNeed | None = None
    cache: CacheSlot | None = None
    warnings: tuple[str, ...] = ()

    @property
    def id(self) -> str:
        return self.call.invocation_id

    @property
    def workflow(self) -> str:
        return "chain" if self.chain else "call"

    @property
    def deadline(self) -> float:
        """For a call that needs no approval."""
        return self.accepted_at + self.budget_ms / 1000

    @property
    def lease_ms(self) -> int:
        """How long its concurrency slots outlive a crash."""
        return self.budget_ms + 5000


class AttemptNote(Frozen):
    """One attempt, for the record."""

    number: int
    target: str
    reason: str
    started_at: float
    duration_ms: float | None = None
    # `sending` stays behind when the worker died before it knew more.
    outcome: Literal["sending", "working", "succeeded", "never_sent", "refused", "unknown"] = "sending"
    error_code: str | None = None
    # The target's own id for work that goes on.
    task: str | None = None
    refused_polls: int = 0


class Outcome(Frozen):
    """How a call ends, already masked. A failure becomes `outcome_unknown` if a write may have taken effect."""

    status: Status
    data: Any = None
    error: ErrorInfo | None = None
    data_freshness: str = "live"
    data_age_ms: int | None = None
    truncated: bool = False
    warnings: tuple[str, ...] = ()
    # Further fields of the result.
    extra: dict[str, Any] = {}
    trim: dict[str, Any] | None = None
    overflow: str | None = None
    attempt: AttemptNote | None = None
    # Something needs a person, although the call's own outcome is known.
    needs_human: bool = False
    # For a step of a chain: its `Withheld`, sealed and in hex.
    withheld: str | None = None

    @classmethod
    def failure(cls, code: str, message: str, next: Next, status: Status = Status.FAILED) -> "Outcome":
        return cls(status=status, error=ErrorInfo(code=code, message=message, next=next))


def out_of_budget(budget_ms: int, last: ErrorInfo | None = None) -> Outcome:
    cause = f" The last attempt ended with {last.code}: {last.message}" if last else ""
    return Outcome.failure("budget_exceeded", f"The call's budget of {budget_ms} ms ran out.{cause}", Next.RETRY)


EXPIRED = Outcome.failure("approval_expired", "Nobody approved the call in time.", Next.ASK_HUMAN, Status.EXPIRED)


class AttemptRequest(Frozen):
    plan: Plan
    number: int
    deadline: float


class AttemptOutcome(Frozen):
    # Set once the call's row has ended.
    recorded: Status | None = None
    # Otherwise, how the call ends unless it is tried again. Without one, the attempt before has the last word.
    ending: Outcome | None = None
    may_retry: bool = False
    # Or neither: the target has taken the work as a task.
    working: bool = False
    # The fault lay with the target, not with the request, so a read may fall back.
    target_failed: bool = False


class Conclusion(Frozen):
    plan: Plan
    ending: Outcome
    fall_back: bool = False
    # The call of the fallback tool, which has ended.
    fallback_id: str | None = None


class Gate(Frozen):
    """Where a call that needs approval stands."""

    status: Status
    # When it expires or, once it runs, when its budget ends.
    until: float = 0


class Admitted(Frozen):
    """A call made on behalf of another. Without a plan it has ended already: refused, or served from the cache."""

    invocation_id: str | None = None
    plan: Plan | None = None
