"""What a target asks of its caller in the middle of a call, and what it is told. All in MCP's own shapes."""

from typing import Any, Literal

from core.base.model import Message

# What a caller can be asked for.
Ability = Literal["form", "url", "sampling", "roots"]
# What a person can answer, over REST, the SDK or the console.
PERSON: frozenset[Ability] = frozenset({"form", "url"})
ELICIT = "elicitation/create"


class Question(Message):
    # `elicitation/create`, `sampling/createMessage` or `roots/list`.
    method: str
    params: dict[str, Any] = {}

    def as_input(self) -> dict[str, Any]:
        """As a result's `input`."""
        if self.method != ELICIT:
            return {"message": f"The target asks its MCP client for {self.method}."}
        message = self.params.get("message", "")
        if "url" in self.params:
            return {"message": message, "url": self.params["url"]}
        return {"message": message, "schema": self.params.get("requestedSchema") or {"type": "object"}}


class Asks(Message):
    """One round of questions, by the target's own keys."""

    questions: dict[str, Question] = {}
    # What a target that has ended its request wants back with the answers.
    state: str | None = None


class Answers(Message):
    # MCP's result of each question, by its key.
    responses: dict[str, dict[str, Any]] = {}
    state: str | None = None
    # The values that masks hide, in these answers and in earlier ones. The target may repeat them.
    hidden: tuple[str, ...] = ()


class Round(Message):
    """The questions that a call waits on, masked. A result has it as `round`."""

    # It changes with each answer, so an answer that is sent again never meets the next question.
    id: str
    questions: dict[str, Question]
    expires_at: float


class Remark(Message):
    """What a target says while it works, masked."""

    kind: Literal["progress", "log"]
    # Those of MCP's notification: `{progress, total?, message?}` or `{level, logger?, data}`.
    params: dict[str, Any]
