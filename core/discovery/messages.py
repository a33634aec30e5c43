"""What an agent asks of discovery, and what it is told."""

from typing import Annotated, Any

from pydantic import AfterValidator, Field

from core.base.model import Asked, Frozen
from core.calls.requests import Label

MAX_TASK_CHARS = 20_000
MAX_TOOLS = 100
MAX_BATCH = 50


def _not_blank(task: str) -> str:
    if not task.strip():
        raise ValueError("it is empty; say what needs doing")
    return task


TaskText = Annotated[str, Field(max_length=MAX_TASK_CHARS), AfterValidator(_not_blank)]


class DiscoverOptions(Asked):
    """What the tasks of a batch can share."""

    max_tools: int = Field(default=8, ge=1, description=f"The most tools to offer. More is lowered to {MAX_TOOLS}.")
    max_tokens: int | None = Field(default=None, gt=0, description="A budget for the offered tools' definitions.")
    signatures: bool = Field(default=False, description="Also give the tools as typed Python, for a script.")
    user: dict[str, Any] | None = Field(default=None, description="The person behind the agent.")
    session_id: Label | None = Field(default=None, description="The conversation, for its replay.")
    request_id: Label | None = Field(
        default=None, description="Give the calls that follow the same one, and discovery learns."
    )


class DiscoverRequest(DiscoverOptions):
    task: TaskText = Field(description="What needs doing, in plain words.")


class ExampleCall(Frozen):
    """A body for `POST /v1/calls`, with sample values."""

    tool: str
    arguments: dict[str, Any]


class Need(Frozen):
    tool: str = Field(description="Another offered tool.")
    argument: str = Field(description="The argument of that tool whose value this one finds.")


class Why(Frozen):
    """Why a tool is offered. Several reasons may hold."""

    words: tuple[str, ...] = Field(default=(), description="The task's words that it matches, the weightiest first.")
    meaning: bool = Field(default=False, description="Its name or description is close to the task in meaning.")
    # Not the example's text: a learnt one is another caller's task.
    example: bool = Field(default=False, description="One of its examples is close to the task in meaning.")
    needed_by: Need | None = Field(default=None, description="It finds a value that another offered tool takes.")
    used_with: str | None = Field(default=None, description="Another offered tool, with which it is often used.")


class OfferedTool(Frozen):
    name: str
    description: str
    input_schema: dict[str, Any]
    score: float = Field(description="What the tools are ordered by: relevance weighed with health, from 0 to 1.")
    relevance: float = Field(description="How well it fits the task, from 0 to 1.")
    example: ExampleCall
    why: Why = Why()


class Discovered(Frozen):
    tools: tuple[OfferedTool, ...]
    tokens: int = Field(default=0, description="An estimate of what these tools' definitions cost in a prompt.")
    tokens_saved: int = Field(default=0, description="Against the definitions of every tool that the caller may use.")
    signatures: str | None = Field(default=None, description="The tools as typed Python, if that was asked for.")
    reason: str | None = Field(default=None, description="Why no tool is offered.")
    warnings: tuple[str, ...] = ()
    cached: bool = Field(default=False, description="Whether the task's similarities came from the cache.")
    catalog_version: str = ""
