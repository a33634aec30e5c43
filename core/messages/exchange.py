"""What a call's row keeps of a target that talks back."""

from typing import Any

from core.base.model import Message
from core.messages.activities import AttemptReport
from core.messages.questions import Answers, Round

# For clients that take a status which they do not know for an end, and whose model would then call anew.
NOT_ENDED = "This call has not ended: it waits for the answer to its `input`. Do not make it again."

# How long an attempt outside an activity counts as alive after it last said so.
HOLD_S = 10
# The holder of a call that was accepted on demand.
FIRST_ATTEMPT = "first"


class Private(Answers):
    """The sealed part of a round."""

    # By question and field, what each masked choice stands for.
    choices: dict[str, dict[str, dict[str, str]]] = {}


class Wait(Message):
    began: float
    ended: float | None = None


class Exchange(Message):
    progress: dict[str, Any] | None = None
    round: Round | None = None
    # The latest round's `Private`, sealed and in hex.
    sealed: str | None = None
    # Every question of that round has its answer, and no attempt has taken them.
    answered: bool = False
    # What was left of the budget when the round began.
    left_s: float = 0
    # One for each round.
    waits: tuple[Wait, ...] = ()
    # An attempt that has outlived its activity or never had one, and until when it counts as alive.
    holder: str | None = None
    held_until: float = 0
    # What that attempt would have told its workflow.
    report: AttemptReport | None = None

    def shown(self) -> dict[str, Any]:
        """The fields that it adds to the result of an open call."""
        fields: dict[str, Any] = {"progress": self.progress} if self.progress else {}
        if self.round:
            first = next(iter(self.round.questions.values()))
            fields |= {"input": first.as_input(), "round": self.round.model_dump(mode="json"), "warnings": [NOT_ENDED]}
        return fields
