"""What a chain's workflow says to its activities. Like plans, these live in histories: only ever add to them."""

from agent_reach import ErrorInfo, Status
from core.base.model import Frozen
from core.messages.plan import Admitted, Plan


class Slot(Frozen):
    """One call of a chain: a step, or one item of it."""

    step: int
    item: int | None = None

    def call_id(self, chain_id: str, *, undo: bool = False) -> str:
        return f"{chain_id}.{self.step}{'' if self.item is None else f'-{self.item}'}{'-undo' if undo else ''}"


class StepRequest(Frozen):
    plan: Plan
    # When the budget ends, if no step waits for approval.
    deadline: float
    slot: Slot
    undo: bool = False
    # What the chain has used of its limits.
    calls_made: int = 0
    bytes_used: int = 0


class Stop(Frozen):
    """Why a chain goes no further."""

    status: Status = Status.FAILED
    error: ErrorInfo


class StepStart(Frozen):
    # With none of these, there is nothing to do: the step is skipped.
    admitted: Admitted | None = None
    # A `for_each` has this many items, each to be started in turn.
    items: int | None = None
    stop: Stop | None = None
    size: int = 0


class ChainEnd(Frozen):
    plan: Plan
    stop: Stop | None = None
