"""Which refusals prove that a write did not run, for the protocols that ride on HTTP."""

from collections.abc import Iterator
from contextlib import contextmanager

from activities.adapters.base import Dispatch
from activities.adapters.http.reply import Answer
from agent_reach import AdapterFault, OutcomeUnknown, Refused

TRY_LATER = (408, 425, 429)
# These are about the HTTP request itself. Any other 4xx may be a handler's error that the server gave a status.
_BEFORE_THE_HANDLER = (401, 403, 405, 406, 407, 413, 415, 431, *TRY_LATER)


class TurnedAway(Refused):
    """A refusal that the protocol gives only to a request that it did not run."""


def fault_of(answer: Answer, message: str) -> AdapterFault:
    status, detail, wait_ms = answer.status, answer.detail(), answer.retry_after_ms()
    if 400 <= status < 500:
        refusal = TurnedAway if status in _BEFORE_THE_HANDLER else Refused
        return refusal(message, detail=detail, transient=status in TRY_LATER, retry_after_ms=wait_ms)
    return OutcomeUnknown(message, detail=detail, transient=status >= 500, retry_after_ms=wait_ms)


@contextmanager
def doubting_refusals(dispatch: Dispatch) -> Iterator[None]:
    """A handler can fail after it has acted. So a write counts as refused only if it was `TurnedAway`."""
    try:
        yield
    except Refused as refusal:
        if dispatch.idempotency == "query_safe" or isinstance(refusal, TurnedAway):
            raise
        raise OutcomeUnknown(
            refusal.message, code=refusal.code, detail=refusal.detail, transient=refusal.transient
        ) from None
