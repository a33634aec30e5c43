"""Rows as JSON that loses nothing."""

import base64
import math
from datetime import date, time, timedelta
from decimal import Decimal
from typing import Any

from pydantic_core import to_jsonable_python
from sqlalchemy import CursorResult

from activities.adapters.base import MAX_REPLY_BYTES, Reply
from core.catalog.kinds.sql import SqlOperation
from core.policy.sizes import size_up_to


def read_rows(result: CursorResult[Any], operation: SqlOperation, *, to_the_end: bool) -> Reply:
    """A write is read `to_the_end`, so that all of it is done and counted whatever is shown."""
    if not result.returns_rows:
        return Reply({"rows": [], "row_count": result.rowcount if result.rowcount >= 0 else None})
    names = _distinct(list(result.keys()))
    most = 1 if operation.one_row else operation.max_rows
    rows: list[dict[str, Any]] = []
    room, count = MAX_REPLY_BYTES, 0
    for values in result:
        count += 1
        if len(rows) < most and room > 0:
            row = dict(zip(names, map(plain, values), strict=True))
            room -= size_up_to(row, room)
            if room >= 0:
                rows.append(row)
        elif not to_the_end:
            break
    cut = count > len(rows)
    warnings = (f"There are more rows than the {len(rows):,} shown. Narrow the request.",) if cut else ()
    if operation.one_row:
        return Reply(rows[0] if rows else None, cut, warnings)
    return Reply({"rows": rows, "row_count": count if to_the_end else len(rows)}, cut, warnings)


def plain(value: Any) -> Any:
    match value:
        case None | str() | int():
            return value
        case float():
            return value if math.isfinite(value) else str(Decimal(value))
        case Decimal():
            return format(value, "f")
        case date() | time():
            return value.isoformat()
        case timedelta():
            return to_jsonable_python(value)
        case bytes() | bytearray() | memoryview():
            return base64.b64encode(value).decode()
        case list() | tuple():
            return [plain(item) for item in value]
        case dict():
            return {str(key): plain(item) for key, item in value.items()}
    return str(value)


def _distinct(names: list[str]) -> list[str]:
    """A join may give two columns one name: the second becomes `id_2`."""
    distinct: dict[str, None] = {}
    for name in names:
        candidate, number = name, 1
        while candidate in distinct or (number > 1 and candidate in names):
            number += 1
            candidate = f"{name}_{number}"
        distinct[candidate] = None
    return list(distinct)
