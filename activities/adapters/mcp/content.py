"""The content of resources and prompts on its way through a call: text where masks read it, and bytes beside it."""

import base64
import copy
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from activities.adapters.base import Reply
from activities.adapters.mcp.link import Message

TEXTUAL = re.compile(r"^text/|[/+](json|xml|yaml)\b", re.IGNORECASE)
# Stands in the place of bytes: their index among the result's attachments.
ATTACHMENT = "attachment"
# Beside a text that came as base64.
ENCODED = "encoded"
NOT_UTF8 = "A resource is not valid UTF-8, so some characters of its text became U+FFFD."


def make_public(blocks: Any, prefix: str) -> None:
    """Spell the URIs in content blocks so that the gateway can read them. A link to the web needs no gateway."""
    for block in blocks if isinstance(blocks, list) else ():
        if not isinstance(block, dict):
            continue
        is_link = block.get("type") == "resource_link"
        holder = block if is_link else block.get("resource")
        uri = holder.get("uri") if isinstance(holder, dict) else None
        if holder and isinstance(uri, str) and not (is_link and uri.lower().startswith(("http://", "https://"))):
            holder["uri"] = prefix + uri


def taken_apart(result: Message, prefix: str, *, is_shaped: bool) -> Reply:
    """Changes `result`, which is that of `resources/read` or `prompts/get`."""
    result.pop("resultType", None)
    make_public([it.get("content") for it in _objects(result.get("messages"))], prefix)
    make_public([{"resource": it} for it in _objects(result.get("contents"))], prefix)
    attachments: list[Message] = []
    warnings = []
    for holder, key in _holders(result):
        holder.pop(ATTACHMENT, None)
        holder.pop(ENCODED, None)
        if not isinstance(encoded := holder.pop(key, None), str):
            continue
        media_type = str(holder.get("mimeType", ""))
        if key == "blob" and TEXTUAL.search(media_type):
            # Or it would pass the masks unseen.
            with suppress(ValueError):
                content = base64.b64decode(encoded)
                text = content.decode(errors="replace")
                if (is_exact := text.encode() == content) or is_shaped:
                    holder |= {"text": text, ENCODED: True}
                    warnings += [] if is_exact else [NOT_UTF8]
                    continue
        holder[ATTACHMENT] = len(attachments)
        if key == "blob":
            resource = {"uri": f"{ATTACHMENT}:{len(attachments)}", "mimeType": media_type, "blob": encoded}
            attachments.append({"type": "resource", "resource": resource})
        else:
            attachments.append({"type": holder["type"], "mimeType": media_type, "data": encoded})
    return Reply(result, truncated=bool(warnings), warnings=tuple(set(warnings)), attachments=tuple(attachments))


def put_together(data: Message, attachments: Sequence[Message]) -> Message:
    """Raises `LookupError` or `TypeError` if some bytes are missing."""
    result = copy.deepcopy(data)
    for holder, key in _holders(result):
        if ATTACHMENT in holder:
            block = attachments[holder.pop(ATTACHMENT)]
            holder[key] = block.get("resource", block)[key]
        elif holder.pop(ENCODED, None):
            holder[key] = base64.b64encode(str(holder.pop("text")).encode()).decode()
    return result


def _holders(result: Message) -> Iterator[tuple[Message, str]]:
    """Each object that may have bytes, and their key."""
    yield from ((it, "blob") for it in _objects(result.get("contents")))
    for block in _objects([it.get("content") for it in _objects(result.get("messages"))]):
        if block.get("type") in ("image", "audio"):
            yield block, "data"
        elif isinstance(block.get("resource"), dict):
            yield block["resource"], "blob"


def _objects(items: Any) -> list[Message]:
    return [it for it in items if isinstance(it, dict)] if isinstance(items, list) else []
