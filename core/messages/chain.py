"""What a chain's workflow asks of its activities, and what they answer."""

from agent_reach import ErrorInfo, Status
from core.base.model import Message
from core.messages.activities import Admitted

# With these, a chain's history stays inside Temporal's 51,200 events.
MAX_CALLS = 500
MAX_AT_ONCE = 10


class Slot(Message):
    """One call of a chain: a step, or one item of it."""

    step: int
    item: int | None = None

    def call_id(self, chain_id: str, *, undo: bool = False) -> str:
        return f"{chain_id}.{self.step}{'' if self.item is None else f'-{self.item}'}{'-undo' if undo else ''}"


class StepRequest(Message):
    chain_id: str
    # When the budget ends, if no step waits for approval.
    deadline: float
    slot: Slot
    undo: bool = False
    calls_made: int = 0
    # Waiting out a limit adds to the chain's history, so this ends once that is long.
    may_wait: bool = True


class Stop(Message):
    """Why a chain goes no further."""

    status: Status = Status.FAILED
    error: ErrorInfo
    # False if nothing more may be sent, not even a compensation.
    undo: bool = True


class StepStart(Message):
    # With none of these, there is nothing to do: the step is skipped.
    admitted: Admitted | None = None
    # A `for_each` has this many items, each to be started in turn.
    items: int | None = None
    stop: Stop | None = None


class ChainEnd(Message):
    chain_id: str
    stop: Stop | None = None
    # The answer may be `running`: there is more to undo, and the chain has not ended.
    may_undo_more: bool = False
