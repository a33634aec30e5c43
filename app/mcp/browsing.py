"""What `browse_tools` answers."""

import mcp_types as types
from pydantic_core import to_json

from agent_reach.browsing import describe_browsed
from core.base.errors import InvalidRequest
from core.discovery.browsing import Browsed

# What a call's result may take by default.
MAX_BYTES = 65_536
# Up to four bytes each.
PART_CHARS = 16_000


def of_browsed(browsed: Browsed, cursor: str | None) -> types.CallToolResult:
    said = browsed.model_dump(exclude_defaults=True, exclude={"tool": {"example"}})
    text = describe_browsed(said)
    if len(text.encode()) > MAX_BYTES and browsed.tool:
        return _part(text, cursor or "0")
    if len(text.encode()) > MAX_BYTES:
        # One tool's signature alone. Browsing that tool gives it in parts.
        del said["signatures"]
        text = describe_browsed(said)
    if "signatures" in said:
        # Some clients show a model only the structure, and the schemas would say it all again.
        said = {key: said[key] for key in ("groups", "count", "signatures", "next_cursor") if key in said}
    return types.CallToolResult(content=[types.TextContent(text=text)], structured_content=said)


def _part(text: str, cursor: str) -> types.CallToolResult:
    if not (cursor.isascii() and cursor.isdigit() and int(cursor) < len(text)):
        raise InvalidRequest("cursor: it is not a `next_cursor` that browsing this tool gave.")
    end = min(int(cursor) + PART_CHARS, len(text))
    said = {"text": text[int(cursor) : end], **({"next_cursor": str(end)} if end < len(text) else {})}
    onward = f"To read on, ask again with the cursor {to_json(str(end)).decode()}." if end < len(text) else "The end."
    place = f"Characters {cursor} to {end} of {len(text)}. {onward}"
    return types.CallToolResult(content=[types.TextContent(text=f"{place}\n{said['text']}")], structured_content=said)
