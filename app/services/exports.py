"""Records as files: JSON Lines for programs, CSV for spreadsheets."""

import asyncio
import csv
import io
import json
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from typing import Any, Literal, TypeVar

from pydantic import BaseModel

from core.base.paging import Page

M = TypeVar("M", bound=BaseModel)
Format = Literal["jsonl", "csv"]
MEDIA_TYPES = {"jsonl": "application/x-ndjson", "csv": "text/csv; charset=utf-8"}
PAGE = 100

# What a spreadsheet would run as a formula, or turn into a number and so lose zeros and digits of.
_NOT_TAKEN_AS_TEXT = re.compile(r"\s*[-=+@＝＋－＠]|[\t\r\n']|\s*[\d.]+(e[-+]?\d+)?\s*\Z", re.IGNORECASE)


async def export(
    kind: type[M], page_at: Callable[[str | None], Awaitable[Page[M]]], form: Format
) -> AsyncIterator[bytes]:
    """The first page is read at once, so that a failure can still be answered as one."""
    first = await page_at(None)

    async def chunks() -> AsyncIterator[bytes]:
        if form == "csv":
            # Without the byte order mark, Excel reads the file in the machine's own encoding.
            yield _csv([list(kind.model_fields)]).encode("utf-8-sig")
        page = first
        while True:
            yield await asyncio.to_thread(_lines, page.items, form)
            if page.next_cursor is None:
                return
            page = await page_at(page.next_cursor)

    return chunks()


def _lines(items: Sequence[BaseModel], form: Format) -> bytes:
    if form == "jsonl":
        return "".join(f"{item.model_dump_json()}\n" for item in items).encode()
    return _csv(map(cell, item.model_dump(mode="json").values()) for item in items).encode()


def _csv(rows: Iterable[Iterable[str]]) -> str:
    text = io.StringIO()
    # All quoted: where the list separator is a semicolon, one in a bare cell would start a new cell.
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows(rows)
    return text.getvalue()


def cell(value: Any) -> str:
    if isinstance(value, str):
        return f"'{value}" if _NOT_TAKEN_AS_TEXT.match(value) else value
    return "" if value is None else json.dumps(value, ensure_ascii=False)
