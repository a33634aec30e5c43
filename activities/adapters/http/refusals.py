"""Which refusals prove that a write did not run, for the protocols that ride on HTTP."""

from collections.abc import Iterator
from contextlib import contextmanager

from activities.adapters.base import Dispatch
from activities.adapters.http.advice import TRY_LATER, advised
from activities.adapters.http.reply import Answer
from agent_reach import AdapterFault, Next, OutcomeUnknown, Refused

# These are about the HTTP request itself. Any other 4xx may be a handler's error that the server gave a status.
_BEFORE_THE_HANDLER = (401, 403, 405, 406, 407, 413, 415, 431, *TRY_LATER)


class TurnedAway(Refused):
    """A refusal that the protocol gives only to a request that it did not run."""


def fault_of(answer: Answer, message: str) -> AdapterFault:
    if not 400 <= answer.status < 500:
        return advised(OutcomeUnknown, answer, message)
    refusal = advised(TurnedAway if answer.status in _BEFORE_THE_HANDLER else Refused, answer, message)
    if answer.status in (404, 414):
        # In these protocols no argument goes into the address.
        refusal.next = Next.ASK_HUMAN
    return refusal


@contextmanager
def doubting_refusals(dispatch: Dispatch) -> Iterator[None]:
    """A handler can fail after it has acted. So a write counts as refused only if it was `TurnedAway`."""
    try:
        yield
    except Refused as refusal:
        if dispatch.idempotency == "query_safe" or isinstance(refusal, TurnedAway):
            raise
        raise refusal.recast(OutcomeUnknown, refusal.message, code=refusal.code, detail=refusal.detail) from None
