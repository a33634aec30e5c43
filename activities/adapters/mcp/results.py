"""From an MCP tool's result to plain data, which is masked and trimmed, and binary content, which cannot be."""

import base64
import re
from contextlib import suppress
from typing import Any

from pydantic_core import from_json

from activities.adapters.base import Reply
from activities.adapters.mcp.link import Message
from agent_reach import Next, Refused

# Where `data` keeps blocks that are neither the result itself nor binary.
BLOCKS = "_content"
MAX_ATTACHMENT_BYTES = 4 * 1024 * 1024
_TEXTUAL = re.compile(r"^text/|[/+](json|xml|yaml)\b", re.IGNORECASE)


def reply_of(result: Message) -> Reply:
    if result.get("resultType") not in (None, "complete"):
        raise Refused("The tool asks for further input, which the gateway cannot give.", next=Next.ASK_HUMAN)
    content = result.get("content")
    blocks = [_readable(it) for it in content if isinstance(it, dict)] if isinstance(content, list) else []
    binary = [block for block in blocks if _bytes_of(block)]
    blocks = [block for block in blocks if not _bytes_of(block)]
    structured = result.get("structuredContent")
    if binary:
        structured = _without(structured, {_bytes_of(block) for block in binary})
    data = _data(blocks, structured)
    if result.get("isError"):
        raise Refused("The tool reported an error.", detail=data)
    kept, room = [], MAX_ATTACHMENT_BYTES
    for block in binary:
        if (size := len(_bytes_of(block))) <= room:
            kept.append(_bare(block))
            room -= size
    if lost := len(binary) - len(kept):
        warning = f"{lost} of the result's attachments are left out: they may take {MAX_ATTACHMENT_BYTES >> 20} MiB."
        return Reply(data, truncated=True, warnings=(warning,), attachments=tuple(kept))
    return Reply(data, attachments=tuple(kept))


def _data(blocks: list[Message], structured: Any) -> Any:
    if structured is not None:
        # Servers repeat a structured result as text. Left in, the copy would carry what `fields_preserved` removes.
        others = _not_repeating(blocks, structured)
        if not others:
            return structured
        return {**(structured if isinstance(structured, dict) else {"result": structured}), BLOCKS: others}
    if not all(map(_is_text, blocks)):
        return {BLOCKS: blocks}
    values = [_value(block["text"]) for block in blocks]
    if len(values) <= 1:
        return values[0] if values else None
    return "\n".join(values) if all(isinstance(value, str) for value in values) else values


def _not_repeating(blocks: list[Message], structured: Any) -> list[Message]:
    texts = [block["text"] for block in blocks if _is_text(block)]
    wholes = [structured, *(structured.values() if isinstance(structured, dict) else ())]
    values = [_value(text, scalars=True) for text in texts]
    # A list may be repeated as a block for each item.
    if texts in wholes or values in wholes or (len(texts) == 1 and (texts[0] in wholes or values[0] in wholes)):
        return [block for block in blocks if not _is_text(block)]
    return [it for it in blocks if not (_is_text(it) and _value(it["text"]) == structured)]


def _is_text(block: Message) -> bool:
    return block.get("type") == "text" and isinstance(block.get("text"), str)


def _value(text: str, *, scalars: bool = False) -> Any:
    if scalars or text.lstrip().startswith(("{", "[")):
        with suppress(ValueError):
            return from_json(text, allow_inf_nan=False)
    return text


def _resource(block: Message) -> Message:
    resource = block.get("resource")
    return resource if block.get("type") == "resource" and isinstance(resource, dict) else {}


def _bytes_of(block: Message) -> str:
    encoded = block.get("data") if block.get("type") in ("image", "audio") else _resource(block).get("blob")
    return encoded if isinstance(encoded, str) else ""


def _readable(block: Message) -> Message:
    """Text that comes as base64 is decoded, or it would pass the masks unseen."""
    resource = dict(_resource(block))
    if isinstance(blob := resource.pop("blob", None), str) and _TEXTUAL.search(str(resource.get("mimeType"))):
        with suppress(ValueError):
            return {**block, "resource": {**resource, "text": base64.b64decode(blob).decode(errors="replace")}}
    return block


def _bare(block: Message) -> Message:
    """Without the free text around it, which no mask would see."""
    if resource := _resource(block):
        return {"type": "resource", "resource": {k: resource[k] for k in ("uri", "mimeType", "blob") if k in resource}}
    return {"type": block["type"], "mimeType": str(block.get("mimeType")), "data": block["data"]}


def _without(value: Any, encoded: set[str]) -> Any:
    if isinstance(value, dict):
        return {key: _without(item, encoded) for key, item in value.items()}
    if isinstance(value, list):
        return [_without(item, encoded) for item in value]
    return "[attached]" if isinstance(value, str) and value in encoded else value
