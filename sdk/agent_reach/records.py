"""The gateway's other answers. Like results, they keep fields that this version does not know."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from agent_reach.results import OPEN_STATUSES, ErrorInfo, Result, Status


class Answer(BaseModel):
    model_config = ConfigDict(extra="allow")


class StepResult(Result):
    """Beside a call's statuses, a step may be `waiting`, `skipped` or `not_run`; then it has no invocation id."""

    invocation_id: str = ""
    tool: str = ""
    compensation: Result | None = None
    items: list["StepResult"] | None = None


class ChainResult(Answer):
    chain_id: str
    status: str
    steps: dict[str, StepResult] = Field(default_factory=dict)
    output: Any = None
    input: dict[str, Any] | None = None
    error: ErrorInfo | None = None
    undone: list[str] = Field(default_factory=list)
    not_undone: list[str] = Field(default_factory=list)
    needs_human_confirmation: bool = False
    replayed: bool = False
    warnings: list[str] = Field(default_factory=list)

    @property
    def ok(self) -> bool:
        return self.status == Status.SUCCEEDED

    @property
    def ended(self) -> bool:
        return self.status not in OPEN_STATUSES


class Page(Answer):
    """Part of a list. Pass `next_cursor` as `cursor` to get the next part."""

    items: list[dict[str, Any]]
    next_cursor: str | None = None


class TextPage(Answer):
    """Part of a result that was cut. Pass `next_offset` as `offset` to read on."""

    text: str
    next_offset: int | None = None
    total: int
