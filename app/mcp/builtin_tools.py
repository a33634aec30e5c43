"""The tools that `/mcp` offers whatever the catalog holds: what a model reads of them, and what they accept."""

from typing import Any, Literal

import mcp_types as types
from pydantic import AliasChoices, Field

from agent_reach import browsing, scripts
from core.base.model import Frozen
from core.calls.requests import MAX_WAIT_MS, Label
from core.catalog.repair import unquoted as unquoted

SEARCH, CALL, CHAIN, RESULT, CANCEL = "search_tools", "call_tool", "run_chain", "get_result", "cancel_call"
ANSWER, BROWSE, SCRIPT = "answer_call", browsing.NAME, "run_script"
# Below the 60 s after which most clients give up on a request.
WAIT_MS = 25_000
FOLLOW_UP_WAIT_MS = 10_000

INSTRUCTIONS = (
    f"This gateway holds many tools. Describe the task to {SEARCH}, then run one of the tools that it finds with "
    f"{CALL}. A call that is still running, or waits for a person's approval, answers with an invocation_id: follow "
    f"it with {RESULT}, and never make the call again."
)

AS_TASK = types.ToolExecution(task_support="optional")


class Handle(Frozen):
    invocation_id: Label = Field(validation_alias=AliasChoices("invocation_id", "chain_id"))


class FollowUp(Handle):
    wait_ms: int = Field(default=FOLLOW_UP_WAIT_MS, ge=0, le=MAX_WAIT_MS)
    offset: int | None = Field(default=None, ge=0)
    select: str | None = Field(default=None, max_length=1000)


class Answer(Handle):
    action: Literal["accept", "decline", "cancel"]
    content: dict[str, Any] | None = None
    round: Label | None = None
    wait_ms: int = Field(default=WAIT_MS, ge=0, le=MAX_WAIT_MS)


def _field(kind: str, description: str, **more: Any) -> dict[str, Any]:
    return {"type": kind, "description": description, **more}


def _tool(name: str, description: str, fields: dict[str, Any], required: int = 1, **hints: bool) -> types.Tool:
    """The first fields are those that are required."""
    return types.Tool(
        name=name,
        title=name.replace("_", " ").capitalize(),
        description=description,
        input_schema={"type": "object", "properties": fields, "required": list(fields)[:required]},
        annotations=types.ToolAnnotations.model_validate(hints),
        execution=AS_TASK if name in (CALL, CHAIN, SCRIPT) else None,
    )


_OPEN = {"additionalProperties": True}
_CONTEXT = {
    "session_id": _field("string", "The conversation's id, if you were given one."),
    "user": _field("object", "The person you act for, such as {id, role}, if you were told to state it.", **_OPEN),
}
_SENDING = {
    "idempotency_key": _field("string", "A unique text. Sent again, it gives the first result and runs nothing."),
    "wait_ms": _field("integer", f"How long to wait for the end. Default {WAIT_MS}."),
    **_CONTEXT,
}
_HANDLE = {"invocation_id": _field("string", "From the answer to a call or a chain.")}
_SELECT = {"select": _field("string", "JMESPath, to get only part of the data, such as items[].{id: id, n: name}.")}
_SIGNATURES = {"signatures": _field("boolean", "Give the tools as typed Python with their results, for a script.")}
_STEP = {
    "type": "object",
    "properties": {
        "id": {"type": "string"},
        "tool": {"type": "string"},
        "arguments": {"type": "object", **_OPEN},
        "needs": _field("array", "Ids of steps that must end first.", items={"type": "string"}),
        "compensate": _field("object", "{tool, arguments} that undoes this step if the chain fails.", **_OPEN),
    },
    "required": ["id", "tool"],
}

FOLLOWING = [
    _tool(
        RESULT,
        "Get the result of an earlier call or chain: one that was still running, waited for approval, or was cut.",
        {
            **_HANDLE,
            "wait_ms": _field("integer", f"How long to wait for its end. Default {FOLLOW_UP_WAIT_MS}."),
            "offset": _field("integer", "Only for a result that was cut: read its whole text from here. Start at 0."),
            **_SELECT,
        },
        readOnlyHint=True,
        openWorldHint=False,
    ),
    _tool(
        CANCEL,
        "Cancel a call or chain that is running or waits for approval. A write that has been sent cannot be recalled.",
        _HANDLE,
        readOnlyHint=False,
        destructiveHint=False,
        idempotentHint=True,
        openWorldHint=False,
    ),
]
FIXED = [
    _tool(
        SEARCH,
        f"Find the tools that fit a task. Returns their names, descriptions and input schemas, for {CALL}. "
        "Search before you conclude that something cannot be done.",
        {
            "task": _field("string", "What needs doing, in plain words."),
            "max_tools": _field("integer", "The most tools to return. Default 8."),
            **_SIGNATURES,
            **_CONTEXT,
        },
        readOnlyHint=True,
        openWorldHint=False,
    ),
    _tool(
        BROWSE,
        browsing.DESCRIPTION,
        {**browsing.ARGUMENTS, **_SIGNATURES, "user": _CONTEXT["user"]},
        required=0,
        readOnlyHint=True,
        openWorldHint=False,
    ),
    _tool(
        CALL,
        f"Call a tool that {SEARCH} found. Returns its result, or an invocation_id for {RESULT} if it has not ended.",
        {
            "tool": _field("string", "The tool's name."),
            "arguments": _field("object", "As the tool's input schema describes them.", **_OPEN),
            **_SELECT,
            **_SENDING,
        },
        readOnlyHint=False,
    ),
    _tool(
        CHAIN,
        "Run several tool calls as one, side by side where they don't depend on each other. An argument takes a value "
        'from an earlier step\'s result with JMESPath: {"$from": "steps.STEP_ID.items[0].sku"}.',
        {
            "steps": _field("array", "The calls.", items=_STEP),
            "budget_ms": _field("integer", "The time for all steps together. Default 30000."),
            **_SENDING,
        },
        readOnlyHint=False,
    ),
    *FOLLOWING,
]
# Listed unless scripts are switched off.
SCRIPTING = _tool(
    SCRIPT,
    f"{scripts.DESCRIPTION} For the shapes of results, give {SEARCH} `signatures: true`.",
    {**scripts.FIELDS, "input": _field("object", "The script's `input`.", **_OPEN), **_SENDING},
    readOnlyHint=False,
)
# Listed only where a target can ask.
ANSWERING = _tool(
    ANSWER,
    "Give the user's answer to the question of a call whose status is input_required. Never answer for them.",
    {
        **_HANDLE,
        "action": {"type": "string", "enum": ["accept", "decline", "cancel"]},
        "content": _field("object", "To accept a form, what fits its schema.", **_OPEN),
        "round": _field("string", "As given with the question."),
    },
    required=2,
    readOnlyHint=False,
)
FIXED_NAMES = frozenset(tool.name for tool in (*FIXED, SCRIPTING, ANSWERING))
