"""Results and refusals as MCP tool results: text for the model, and the same facts for programs."""

import json
from contextlib import suppress
from typing import Any

import mcp_types as types
from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_json

from activities.adapters.mcp.layout import laid_out
from activities.adapters.mcp.results import BLOCKS
from activities.results.shaping import READ_ON
from agent_reach import Result, Status
from agent_reach.names import Renaming
from agent_reach.prose import CHECK_AGAIN, describe_error, describe_files, describe_result
from app.mcp.builtin_tools import ANSWER, BROWSE, RESULT
from app.mcp.listing import AS_THEY_ARE
from app.services.calls import ResultPage
from core.base.errors import ReachError
from core.chains.report import ChainResult, StepResult
from core.discovery.messages import Discovered

RESULT_META = "agent-reach/result"
_BESIDE_DATA = ("headers", "next_page")
_OF_A_STEP = {"invocation_id", "status", "data", "error", "data_freshness", "truncated", "warnings", *_BESIDE_DATA}
_MOST_WARNINGS_OF_ITEMS = 10
_REPORTED = "The tool reported an error."
_BLOCK: TypeAdapter[types.ContentBlock] = TypeAdapter(types.ContentBlock)


def of_result(result: Result, *, direct: bool = False) -> types.CallToolResult:
    """`direct`: the tool was called under its own name, and its client expects that tool's own structure."""
    call_id = result.invocation_id
    if direct and result.status == Status.FAILED and (passed_on := _servers_error(result)):
        return passed_on
    if result.truncated:
        result = result.model_copy(update={"warnings": _warnings(result)})
    shown, blocks = _split(result)
    envelope = result.model_dump(exclude={"data", "attachments", "layout"})
    text = describe_result(result.model_copy(update={"data": shown}) if blocks else result, name_files=False)
    if result.status == Status.INPUT_REQUIRED:
        envelope["advice"] = text = _question(result)
    elif not result.ended:
        follow = f'To follow it, call {RESULT} with {{"invocation_id": "{call_id}"}}. Do not make the call again.'
        envelope["advice"] = text = text.replace(CHECK_AGAIN, follow)
    elif result.status == Status.OUTCOME_UNKNOWN:
        envelope["advice"] = text
    plain = result.ok and not (
        result.warnings or result.truncated or result.data_freshness == "stale" or result.printed
    )
    beside = {f"agent-reach/{name}": value for name in _BESIDE_DATA if (value := getattr(result, name))}
    bare = plain and not (result.replayed or beside)
    if direct and bare and shown and isinstance(shown, str):
        text = shown
    if direct and bare and (in_order := _in_order(result, shown, text)):
        blocks = in_order
        # The server gave bytes alone, and no structure.
        shown = None if any(shown == file.model_dump() for file in result.stored_files) else shown
    elif not (blocks and shown is None and bare):
        blocks.insert(0, types.TextContent(text=text))
    # Apart, since programs parse the first block.
    if not direct and (named := describe_files(result)):
        blocks.append(types.TextContent(text=named))
    structured: dict[str, Any] | None = {**envelope, "data": result.data}
    if direct and result.ok:
        # Some clients show a model only the structure, so there is none when the text has a warning to give.
        structured = shown | beside if plain and isinstance(shown, dict) else None
    return types.CallToolResult(
        content=blocks,
        is_error=result.ended and not result.ok,
        _meta={RESULT_META: envelope},
        **({} if structured is None else {"structured_content": structured}),
    )


def of_chain(chain: ChainResult) -> types.CallToolResult:
    steps = {
        name: step.model_copy(update={"warnings": _step_warnings(step)}).model_dump(
            include=_OF_A_STEP, exclude_defaults=True
        )
        for name, step in chain.steps.items()
    }
    said = {name: getattr(chain, name) for name in ("output", "undone", "not_undone")}
    data = {"steps": steps, **{name: value for name, value in said.items() if value not in (None, [])}}
    facts = chain.model_dump(include={"chain_id", *Result.model_fields})
    facts |= {"input": chain.input} if chain.input else {}
    facts["attachments"] = [block for step in chain.steps.values() for block in _attachments(step)]
    if files := [file.model_dump() for step in chain.steps.values() for file in step.stored_files]:
        facts["files"] = files
    return of_result(Result(invocation_id=chain.chain_id, data=data, **facts))


def text_of(answer: types.CallToolResult) -> str:
    return "\n".join(block.text for block in answer.content if isinstance(block, types.TextContent))


def files_of(answer: types.CallToolResult) -> list[Any]:
    return (answer.meta or {}).get(RESULT_META, {}).get("files") or []


def of_refusal(refusal: ReachError, names: Renaming = AS_THEY_ARE) -> types.CallToolResult:
    error = names.error(refusal.info())
    return _answer(describe_error(error), {"error": error.model_dump(exclude_none=True)}, is_error=True)


def of_search(found: Discovered) -> types.CallToolResult:
    listed = [
        tool.model_dump(exclude={"example"}) | {"why": tool.why.model_dump(mode="json", exclude_defaults=True)}
        for tool in found.tools
    ]
    said: dict[str, Any] = {"tools": listed}
    reason = found.reason and found.reason.replace("browse the groups of tools", f"browse the tools with {BROWSE}")
    said |= {key: value for key, value in (("reason", reason), ("warnings", list(found.warnings))) if value}
    if found.signatures:
        said |= {"tools": [{"name": it["name"], "why": it["why"]} for it in listed], "signatures": found.signatures}
        needs = (
            f"{it.name} finds {need.argument} for {need.tool}." for it in found.tools if (need := it.why.needed_by)
        )
        return _answer("".join(f"# {note!r}\n" for note in (*found.warnings, *needs)) + found.signatures, said)
    return _answer(to_json(said).decode(), said)


def of_page(call_id: str, offset: int, page: ResultPage, select: str | None = None) -> types.CallToolResult:
    onward = "This is the end." if page.next_offset is None else _read_on(call_id, page.next_offset, select)
    place = f"Characters {min(offset, page.total)} to {page.next_offset or page.total} of {page.total}. {onward}"
    return _answer(f"{place}\n{page.text}", page.model_dump())


def _answer(text: str, structured: dict[str, Any], *, is_error: bool = False) -> types.CallToolResult:
    content: list[types.ContentBlock] = [types.TextContent(text=text)]
    return types.CallToolResult(content=content, structured_content=structured, is_error=is_error)


def _servers_error(result: Result) -> types.CallToolResult | None:
    """An MCP tool's error in its own words. Not where the gateway has something to add, as to an unknown outcome."""
    if result.error is None or result.error.message != _REPORTED or not result.error.detail or result.warnings:
        return None
    said, blocks = _split(result.model_copy(update={"data": result.error.detail}))
    if said is not None:
        blocks.insert(0, types.TextContent(text=said if isinstance(said, str) else to_json(said).decode()))
    return types.CallToolResult(content=blocks, is_error=True, _meta={RESULT_META: result.model_dump(exclude={"data"})})


def _question(result: Result) -> str:
    """For a client that cannot be asked, so that its model asks the user."""
    asked, call_id = result.input or {}, result.invocation_id
    handle = {"invocation_id": call_id, **({"round": result.round["id"]} if result.round else {})}
    lines = [f"Call {call_id} has the status {result.status}. Its tool asks: {asked.get('message', '')}"]
    if "url" in asked:
        lines.append(f"Show the user this link, and do not open it yourself: {asked['url']}")
    elif "schema" in asked:
        lines.append(f"Ask the user. The answer's `content` must fit: {to_json(asked['schema']).decode()}")
    else:
        return f"{lines[0]}\nOnly the client that made the call can answer. Do not make the call again."
    lines.append(f"Then call {ANSWER} with {json.dumps(handle)} and their answer. Do not make the call again.")
    return "\n".join(lines)


def _warnings(result: Result) -> list[str]:
    """With the way to read on that is open to a model."""
    over_rest = READ_ON.replace("{invocation_id}", result.invocation_id)
    return [warning.replace(over_rest, _read_on(result.invocation_id, 0)) for warning in result.warnings]


def _step_warnings(step: StepResult) -> list[str]:
    """A model is not shown a step's items, so their warnings stand with the step."""
    of_items = dict.fromkeys(warning for item in step.items or () for warning in _warnings(item))
    return [*_warnings(step), *list(of_items)[:_MOST_WARNINGS_OF_ITEMS]]


def _attachments(result: Result) -> list[Any]:
    return (result.model_extra or {}).get("attachments") or []


def _read_on(call_id: str, offset: int, select: str | None = None) -> str:
    arguments = {"invocation_id": call_id, "offset": offset, **({"select": select} if select else {})}
    return f"To read on, call {RESULT} with {json.dumps(arguments, ensure_ascii=False)}."


def _in_order(result: Result, shown: Any, text: str) -> list[types.ContentBlock] | None:
    """The blocks as their server gave them, where that is not how `_split` gives them."""
    if not (layout := (result.model_extra or {}).get("layout")):
        return None
    listed = result.data[BLOCKS] if shown is not result.data else []
    # An auditor's masks may have met the layout.
    with suppress(ValidationError, LookupError, TypeError):
        return list(map(_BLOCK.validate_python, laid_out(layout, shown, text, listed, _attachments(result)) or ()))
    return None


def _split(result: Result) -> tuple[Any, list[types.ContentBlock]]:
    """The data that is shown as text, and the rest as content blocks."""
    data = result.data
    blocks: list[types.ContentBlock] = []
    if isinstance(data, dict) and isinstance(data.get(BLOCKS), list):
        # A mask or a cut may have left a block invalid. Then they stay in the data.
        with suppress(ValidationError):
            blocks = [_BLOCK.validate_python(block) for block in data[BLOCKS]]
            data = {key: value for key, value in data.items() if key != BLOCKS} or None
    for attachment in _attachments(result):
        with suppress(ValidationError):
            blocks.append(_BLOCK.validate_python(attachment))
    return data, blocks
