"""From an MCP tool's result to plain data, which is masked and trimmed, and binary content, which cannot be."""

import asyncio
import base64
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any
from urllib.parse import unquote

from pydantic_core import from_json

from activities.adapters.base import Dispatch, Reply
from activities.adapters.common.files import not_kept
from activities.adapters.mcp.content import NOT_UTF8, TEXTUAL, make_public
from activities.adapters.mcp.layout import Place, layout_of
from activities.adapters.mcp.link import Message
from agent_reach import Next, Refused
from agent_reach.files import File
from core.base.errors import InvalidRequest, ReachError

# Where `data` keeps blocks that are neither the result itself nor binary.
BLOCKS = "_content"
MAX_ATTACHMENT_BYTES = 4 * 1024 * 1024
MAX_FILES = 100


async def reply_with_files(result: Message, dispatch: Dispatch) -> Reply:
    """Its binary content is also stored, so that a later call can send it on."""
    kept: dict[str, File] = {}
    content, files, warnings = result.get("content"), dispatch.files, []
    if prefix := dispatch.target.options.get("uri_prefix"):
        make_public(content, prefix)
    blocks = [it for it in content if isinstance(it, dict) and _bytes_of(it)] if isinstance(content, list) else []
    if not blocks or not files or result.get("isError"):
        return reply_of(result)
    for block in blocks[:MAX_FILES]:
        encoded, about = _bytes_of(block), _resource(block) or block
        media_type = str(about.get("mimeType", ""))
        if encoded not in kept and (files.reply_as == "file" or not (files.is_shaped and _is_text_blob(block))):
            name = unquote(str(about.get("uri", "")).rpartition("/")[2])
            try:
                chunks = _decoded(encoded)
                kept[encoded] = await files.keep(
                    chunks, dispatch.variables.secrets, filename=name, content_type=media_type
                )
            except ReachError as error:
                warnings.append(not_kept(error).message)
    reply = await asyncio.to_thread(reply_of, result, kept)
    if kept and (files.reply_as == "file" or (reply.data is None and len(kept) == 1)):
        layout = () if files.reply_as == "file" else reply.layout
        reply = replace(reply, data=next(iter(kept.values())).model_dump(), layout=layout)
    return replace(reply, files=tuple(kept.values()), warnings=(*reply.warnings, *dict.fromkeys(warnings)))


async def _decoded(encoded: str) -> AsyncIterator[bytes]:
    try:
        yield await asyncio.to_thread(base64.b64decode, encoded)
    except ValueError:
        raise InvalidRequest("It is not valid base64.") from None


def reply_of(result: Message, files: Mapping[str, File] | None = None) -> Reply:
    """`files` are by their base64."""
    if result.get("resultType") not in (None, "complete"):
        raise Refused("The tool asks for further input, which the gateway cannot give.", next=Next.ASK_HUMAN)
    content = result.get("content")
    warnings: list[str] = []
    given = [it for it in content if isinstance(it, dict)] if isinstance(content, list) else []
    blocks = [_readable(it, warnings) for it in given]
    every, binary = blocks, [block for block in blocks if _bytes_of(block)]
    blocks = [block for block in blocks if not _bytes_of(block)]
    structured = result.get("structuredContent")
    if binary:
        structured = _without(structured, {encoded: (files or {}).get(encoded) for encoded in map(_bytes_of, binary)})
    data = _data(blocks, structured)
    if result.get("isError"):
        raise Refused("The tool reported an error.", detail=data)
    kept, room, lost = [], MAX_ATTACHMENT_BYTES, 0
    for block in binary:
        if (size := len(_bytes_of(block))) <= room:
            kept.append(_bare(block))
            room -= size
        elif _bytes_of(block) not in (files or ()):
            lost += 1
    if lost:
        warnings.append(
            f"{lost} of the result's attachments are left out: they may take {MAX_ATTACHMENT_BYTES >> 20} MiB."
        )
    layout = layout_of(_placed(every, given, data, is_structured=structured is not None), structured)
    return Reply(data, bool(warnings), tuple(dict.fromkeys(warnings)), attachments=tuple(kept), layout=layout)


def _placed(
    blocks: list[Message], given: list[Message], data: Any, *, is_structured: bool
) -> list[tuple[Place, Message]]:
    """Where each of the readable `blocks` went, with the block as it was `given`."""
    listed = data.get(BLOCKS) if isinstance(data, dict) else None
    in_list = set(map(id, listed)) if isinstance(listed, list) else set()
    placed: list[tuple[Place, Message]] = []
    has_text = False
    for block, as_given in zip(blocks, given, strict=True):
        if _bytes_of(block):
            placed.append(("attachments", block))
        elif id(block) in in_list:
            placed.append(("blocks", as_given))
        # A structure is shown once, however many blocks repeated it.
        elif _is_text(block) and not (is_structured and has_text):
            placed.append(("data", block))
            has_text = True
    return placed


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


def _is_text_blob(block: Message) -> bool:
    resource = _resource(block)
    return isinstance(resource.get("blob"), str) and bool(TEXTUAL.search(str(resource.get("mimeType"))))


def _readable(block: Message, warnings: list[str]) -> Message:
    """Text that comes as base64 is decoded, or it would pass the masks unseen."""
    if _is_text_blob(block):
        resource = dict(_resource(block))
        with suppress(ValueError):
            content = base64.b64decode(resource.pop("blob"))
            if (text := content.decode(errors="replace")).encode() != content:
                warnings.append(NOT_UTF8)
            return {**block, "resource": {**resource, "text": text}}
    return block


def _bare(block: Message) -> Message:
    """Without the free text around it, which no mask would see."""
    if resource := _resource(block):
        return {"type": "resource", "resource": {k: resource[k] for k in ("uri", "mimeType", "blob") if k in resource}}
    return {"type": block["type"], "mimeType": str(block.get("mimeType")), "data": block["data"]}


def _without(value: Any, encoded: Mapping[str, File | None]) -> Any:
    """Never a word in place of the bytes, which a chain would upload as the file."""
    if isinstance(value, dict):
        return {key: _without(item, encoded) for key, item in value.items()}
    if isinstance(value, list):
        return [_without(item, encoded) for item in value]
    if isinstance(value, str) and value in encoded:
        return file.model_dump() if (file := encoded[value]) else None
    return value
