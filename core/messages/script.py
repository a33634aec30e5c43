"""What a script's workflow asks of its activities, and what they answer. None of it holds code or data."""

from core.base.model import Message
from core.messages.chain import Slot, Stop
from core.messages.plan import PlanSummary

# In place of a step, in the slot of an `asyncio.sleep`.
SLEEP = -1


class Errand(Message):
    """What a script waits for: a call, or a time."""

    slot: Slot
    has_undo: bool = False
    until: float | None = None


class TurnRequest(Message):
    """A turn runs the code on from where it waited, until it must wait again."""

    script_id: str
    number: int
    deadline: float
    # What has ended and is yet to be told to the code, in the order of its ending.
    ended: tuple[Slot, ...] = ()


class TurnReply(Message):
    # What the code was told. If the journal already had this turn, that may differ from the request.
    told: tuple[Slot, ...] = ()
    errands: tuple[Errand, ...] = ()
    finished: bool = False
    stop: Stop | None = None


class ScriptState(PlanSummary):
    """With what a script takes along when it goes on in a new history."""

    turns: int = 0
    finished: bool = False
    errands: tuple[Errand, ...] = ()
    ended: tuple[Slot, ...] = ()
    to_undo: tuple[Slot, ...] = ()
