"""How an attempt went, and how a call ends."""

from typing import Any, Literal

from agent_reach import ErrorInfo, Next, Status
from core.base.model import Message


class AttemptNote(Message):
    """One attempt, for the record."""

    number: int
    target: str
    reason: str
    started_at: float
    duration_ms: float | None = None
    # `sending` stays behind when the worker died before it knew more.
    outcome: Literal["sending", "working", "asked", "succeeded", "never_sent", "refused", "unknown"] = "sending"
    error_code: str | None = None
    http_status: int | None = None
    # Of its error, masked.
    message: str | None = None
    detail: Any = None
    # The target's own id for work that goes on.
    task: str | None = None
    refused_polls: int = 0
    # The target refused one user, which says nothing of the target.
    refused_user: bool = False
    # It refused their token, and they have a new one.
    renewed: bool = False
    # It carries the answers to what an earlier attempt was asked.
    resumes: bool = False


class Outcome(Message):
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
    # More time would not have mended what needs a person, or lifted a rate limit.
    move = Next(last.next) if last and last.next in (Next.ASK_HUMAN, Next.WAIT) else Next.RETRY
    message = f"The call's budget of {budget_ms} ms ran out.{cause}"
    return Outcome(
        status=Status.FAILED, error=ErrorInfo(code="budget_exceeded", message=message, next=move, **account_in(last))
    )


def account_in(error: ErrorInfo | None) -> dict[str, Any]:
    """For an error that follows from this one: the field that puts the fault on one user's connection to a target."""
    name = (error.model_extra or {}).get("connection") if error else None
    return {"connection": name} if name else {}


EXPIRED = Outcome.failure("approval_expired", "Nobody approved the call in time.", Next.ASK_HUMAN, Status.EXPIRED)
UNANSWERED = Outcome.failure(
    "input_expired", "Nobody answered the target's question in time.", Next.ASK_HUMAN, Status.EXPIRED
)
