"""The order and annotations of a tool result's blocks, which its `data` and `attachments` do not keep.

No mask reads a layout, so it holds none of the server's own words.
"""

import base64
import re
from collections.abc import Sequence
from typing import Any, Literal

from pydantic_core import to_json

from activities.adapters.mcp.link import Message

# Where a block went: into the data itself, into the data's list of blocks, or among the attachments.
Place = Literal["data", "blocks", "attachments"]

MAX_BLOCKS = 200
_USUAL_ORDER = ("data", "blocks", "attachments")
_TIME = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}(T[0-9:.]{5,18}(Z|[+-][0-9:]{2,5})?)?")


def layout_of(placed: Sequence[tuple[Place, Message]], structured: Any = None) -> tuple[Message, ...]:
    """Empty where one text, then the other blocks, then the attachments say it all."""
    layout: list[Message] = []
    for place, block in placed if len(placed) <= MAX_BLOCKS else ():
        part: Message = {"in": place}
        layout.append(part)
        if place == "data":
            part["lines"] = block["text"].count("\n") + 1
            if block["text"] == _only_text(structured):
                part["unwrapped"] = True
        if place == "blocks" and isinstance(block.get("resource"), dict) and "blob" in block["resource"]:
            part["encoded"] = True
        if place != "blocks" and (annotations := _annotations(block)):
            part["annotations"] = annotations
    places = [part["in"] for part in layout]
    is_usual = places.count("data") < 2 and places == sorted(places, key=_USUAL_ORDER.index)
    # Bytes alone are told apart, because the data then describes their files.
    is_usual = is_usual and set(places) != {"attachments"}
    return () if is_usual and not any(part.keys() - {"in", "lines"} for part in layout) else tuple(layout)


def laid_out(
    layout: Sequence[Message], data: Any, text: str, blocks: Sequence[Message], attachments: Sequence[Message]
) -> list[Message] | None:
    """`text` stands for all of `data`. None if shaping has left other parts than the layout names."""
    lines = [part["lines"] for part in layout if part["in"] == "data"]
    texts = [text] if len(lines) == 1 else _texts(data, lines)
    if any("unwrapped" in part for part in layout):
        texts = [_only_text(data) or text]
    parts = {"data": [{"type": "text", "text": it} for it in texts], "blocks": blocks, "attachments": attachments}
    if any(len(found) != sum(part["in"] == place for part in layout) for place, found in parts.items()):
        return None
    left = {place: iter(found) for place, found in parts.items()}
    unplaced = [{"type": "text", "text": text}] if not (lines or attachments) and data is not None else []
    return unplaced + [_as_given(next(left[part["in"]]), part) for part in layout]


def _as_given(block: Message, part: Message) -> Message:
    if "encoded" in part:
        resource = dict(block["resource"])
        resource["blob"] = base64.b64encode(str(resource.pop("text")).encode()).decode()
        block = block | {"resource": resource}
    return block | {key: part[key] for key in part.keys() & {"annotations"}}


def _only_text(structured: Any) -> str | None:
    """Frameworks wrap a tool's text in an object, to have a structure."""
    values = list(structured.values()) if isinstance(structured, dict) else []
    return values[0] if len(values) == 1 and isinstance(values[0], str) else None


def _texts(data: Any, lines: list[int]) -> list[str]:
    if lines and isinstance(data, list):
        return [it if isinstance(it, str) else to_json(it).decode() for it in data]
    if not isinstance(data, str) or data.count("\n") + 1 != sum(lines):
        return []
    rest = iter(data.split("\n"))
    return ["\n".join(next(rest) for _ in range(count)) for count in lines]


def _annotations(block: Message) -> Message:
    if not isinstance(given := block.get("annotations"), dict):
        return {}
    audience, priority, modified = (given.get(key) for key in ("audience", "priority", "lastModified"))
    is_sound = {
        "audience": isinstance(audience, list)
        and len(audience) < 3
        and all(it in ("user", "assistant") for it in audience),
        "priority": type(priority) in (int, float) and 0 <= given["priority"] <= 1,
        "lastModified": isinstance(modified, str) and bool(_TIME.fullmatch(modified)),
    }
    return {key: given[key] for key in is_sound if is_sound[key]}
