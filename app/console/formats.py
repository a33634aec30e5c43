"""How values are written on a page. All of these give plain text, which the templates escape."""

import json
import re
from datetime import UTC, datetime
from typing import Any
from urllib.parse import quote, urlencode

from app.api.prefix import public_path

# These hide or reorder what follows, so an approver would read something other than what will be sent.
_INVISIBLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u202a-\u202e\u2060-\u2069\ufeff]")
NOTHING = "–"


def visible(text: str) -> str:
    return _INVISIBLE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def as_json(value: Any) -> str:
    return visible(json.dumps(value, ensure_ascii=False, indent=2, default=str))


def as_text(value: Any) -> str:
    return visible(value) if isinstance(value, str) and value else as_json(value)


def duration(ms: float | None) -> str:
    if ms is None:
        return NOTHING
    for unit, size, least in (("h", 3_600_000, 2), ("min", 60_000, 2), ("s", 1000, 1)):
        if ms >= size * least:
            return f"{round(ms / size, 1):g} {unit}"
    return f"{ms:.0f} ms"


def percent(ratio: float | None) -> str:
    return NOTHING if ratio is None else f"{round(ratio * 100, 1):g}%"


def number(count: float) -> str:
    return f"{count:,.0f}"


def moment(value: datetime | float) -> datetime:
    return value.astimezone(UTC) if isinstance(value, datetime) else datetime.fromtimestamp(value, UTC)


def minutes_until(value: datetime) -> int:
    return max(0, int((value - datetime.now(UTC)).total_seconds() // 60))


def url(*parts: str, **query: Any) -> str:
    """A page of the console, under the prefix of the public URL. Empty parameters are left out."""
    given = urlencode({name: value for name, value in query.items() if value not in (None, "")})
    return public_path("/console/") + "/".join(quote(part, safe="") for part in parts) + (f"?{given}" if given else "")
