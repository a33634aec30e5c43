"""What a target asks of its caller in the middle of a call, and what it is told. All in MCP's own shapes."""

from typing import Any, Literal

from core.base.model import Message

# What a caller can be asked for.
Ability = Literal["form", "url", "sampling", "roots"]


class Question(Message):
    # `elicitation/create`, `sampling/createMessage` or `roots/list`.
    method: str
    params: dict[str, Any] = {}


class Asks(Message):
    """One round of questions, by the target's own keys."""

    questions: dict[str, Question] = {}
    # What a target that has ended its request wants back with the answers.
    state: str | None = None


class Answers(Message):
    # MCP's result of each question, by its key.
    responses: dict[str, dict[str, Any]] = {}
    state: str | None = None
