"""The three ways in which sending can fail. An adapter raises one, and the gateway decides what follows.

AdapterFault
├── NeverSent       nothing left: safe to try again, even a write
├── Refused         the target answered no, and did nothing
└── OutcomeUnknown  it left, and may have taken effect
"""

from typing import Any, TypeVar

from agent_reach.results import Next

F = TypeVar("F", bound="AdapterFault")


class AdapterFault(Exception):
    """`message` reaches the agent, so it names no address. `detail` is what the target said; the gateway masks it.

    `transient` says that the same request may work later. Only transient faults are retried or count against a
    target's breaker.

    `next` is the move that can work, where the kind of fault does not tell it. It never makes the gateway send again,
    and a write of unknown outcome always gets `ask_human`. `credential_refused` says that the target did not accept the
    gateway's own login; people are told when that keeps happening. `http_status` is shown in the attempt's record.
    """

    code = "upstream_error"
    transient = True
    next: Next | None = None
    credential_refused = False
    http_status: int | None = None

    def __init__(
        self,
        message: str,
        *,
        code: str | None = None,
        detail: Any = None,
        transient: bool | None = None,
        retry_after_ms: int | None = None,
        next: Next | None = None,
        credential_refused: bool = False,
        http_status: int | None = None,
    ) -> None:
        super().__init__(message)
        self.message = message
        self.detail = detail
        self.retry_after_ms = retry_after_ms
        if code is not None:
            self.code = code
        if transient is not None:
            self.transient = transient
        if next is not None:
            self.next = next
        if credential_refused:
            self.credential_refused = True
        if http_status is not None:
            self.http_status = http_status

    def recast(self, kind: type[F], message: str, *, code: str | None = None, detail: Any = None) -> F:
        """A fault of another kind that has this one as its cause, and so keeps its advice."""
        return kind(
            message,
            code=code,
            detail=detail,
            transient=self.transient,
            retry_after_ms=self.retry_after_ms,
            # Other arguments cannot mend what failed before they were sent, or what may have taken effect.
            next=None if self.next == Next.FIX_ARGUMENTS else self.next,
            credential_refused=self.credential_refused,
            http_status=self.http_status,
        )


class NeverSent(AdapterFault):
    code = "service_unavailable"


class Refused(AdapterFault):
    transient = False


class OutcomeUnknown(AdapterFault):
    pass
