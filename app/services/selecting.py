"""`select`: a part of a result, picked on the way out. What is stored, cached and replayed stays whole.

An expression only ever meets data that its reader may see, and no mask meets what it gives: masking that would tell
whether a literal in it is one of the masked values.
"""

import asyncio
import contextlib
import sys
from collections import deque
from collections.abc import Callable, Hashable, MutableMapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from cachetools import TTLCache
from pydantic_core import to_json
from sqlalchemy import Connection

from activities.results.shaping import READ_ON, change_warnings, cut_warning
from activities.results.uncut import overflow_for, uncut
from agent_reach import Result
from app.services.read_access import reader_masks, result_for
from core.auth.identity import Caller
from core.base.errors import InvalidRequest, NotFound
from core.catalog.catalog import Catalog
from core.catalog.live import LiveCatalog
from core.chains.expressions import Query
from core.messages.policy import Shaping
from core.policy.sizes import as_json, cut, size_up_to
from core.store import chains
from core.store.calls import CallRow
from core.store.database import Store

T = TypeVar("T")

# By how much a selection may be larger than the data that it is taken from.
MAX_ADDED_BYTES = 4 * 1024 * 1024
_MAX_FIELDS, _MAX_PLACES = 40, 400
# Its own threads, so that slow expressions never keep a target's reply waiting for one.
_THREADS = ThreadPoolExecutor(4, "select")
# The texts whose pages are being read. Making one takes seconds for a large result, and a page is a slice of it.
_TEXTS: MutableMapping[Hashable, str] = TTLCache(96 * 1024 * 1024, ttl=600, getsizeof=sys.getsizeof)


def query_of(select: str | None) -> Query | None:
    if not select or select.isspace():
        return None
    try:
        query = Query(select)
        query.check_functions()
    except ValueError as error:
        raise InvalidRequest(f"select: {error}.") from None
    return query


@dataclass(frozen=True)
class _Stored:
    """A call's row, and the text of all its data if the row has only a part."""

    row: CallRow
    overflow: str | None = None
    # The result of a chain is made of its steps' results, as they were cut.
    steps_were_cut: bool = False

    def seen_by(self, catalog: Catalog, reader: Caller) -> Result:
        result = uncut(self.row.answer(), self.overflow, steps_were_cut=self.steps_were_cut)
        return result_for(catalog, reader, self.row.model_copy(update={"result": result}))

    def select(self, query: Query, data: Any) -> tuple[Any, list[str]]:
        """Raises `ValueError` with the cause."""
        selected = query.search(data)
        most = MAX_ADDED_BYTES + len((self.overflow or "").encode())
        if size_up_to(selected, most) > most:
            raise ValueError(f"`{query.text}` makes far more than the data holds")
        changes: set[str] = set()
        return as_json(selected, changes=changes), list(change_warnings(changes))


@dataclass(frozen=True)
class Selecting:
    live: LiveCatalog
    store: Store

    async def result(self, reader: Caller, row: CallRow, query: Query) -> Result:
        return await _in_thread(partial(_selected, self.live.current, reader, await self._stored(row), query))

    async def text(self, reader: Caller, row: CallRow, query: Query | None) -> str:
        """What a result's pages add up to."""
        catalog = self.live.current
        # A reader counts only for its masks. A late reply gives the row another result, and another end.
        key = (row.id, row.ended_at, catalog.version, reader_masks(catalog, reader, row), query and query.text)
        text = _TEXTS.get(key) or await self._text(catalog, reader, row, query)
        # One that is larger than the whole cache is refused.
        with contextlib.suppress(ValueError):
            _TEXTS[key] = text
        return text

    async def _text(self, catalog: Catalog, reader: Caller, row: CallRow, query: Query | None) -> str:
        stored = await self._stored(row)
        if row.answer().data is None or (stored.overflow is None and query is None):
            raise NotFound("This call has no further pages.")
        if stored.overflow is not None and query is None and not reader_masks(catalog, reader, row):
            return stored.overflow
        return await _in_thread(partial(_text, catalog, reader, stored, query))

    async def _stored(self, row: CallRow) -> _Stored:
        def read(connection: Connection) -> _Stored:
            steps = chains.children(connection, row.id).values() if row.kind == "chain" and not row.is_script else ()
            return _Stored(row, overflow_for(connection, row), any(it.answer().truncated for it in steps))

        return await self.store.read(read) if row.answer().truncated else _Stored(row)


async def _in_thread(work: Callable[[], T]) -> T:
    return await asyncio.get_running_loop().run_in_executor(_THREADS, work)


def _selected(catalog: Catalog, reader: Caller, stored: _Stored, query: Query) -> Result:
    whole = stored.seen_by(catalog, reader)
    if whole.data is None:
        return whole
    try:
        selected, warnings = stored.select(query, whole.data)
    except ValueError as error:
        plain = result_for(catalog, reader, stored.row)
        said = f"`select` was not applied, so this is the result without it: {error}. {_fields(whole.data)}"
        return plain.model_copy(update={"warnings": [*plain.warnings, said]})
    truncated = whole.truncated or bool(warnings)
    if _is_nothing(selected) and not _is_nothing(whole.data):
        warnings.append(f"`select` matched nothing. {_fields(whole.data)}")
    room = (catalog.tools.get(stored.row.tool) or Shaping()).max_result_bytes
    notes: list[str] = []
    data = cut(selected, room, notes)
    if notes:
        read_on = READ_ON.replace("{invocation_id}", stored.row.id)
        warnings.append(f"{cut_warning(room, notes)} Give the same `select` to read on. {read_on}")
    update = {"data": data, "truncated": truncated or bool(notes), "warnings": [*whole.warnings, *warnings]}
    return whole.model_copy(update=update)


def _text(catalog: Catalog, reader: Caller, stored: _Stored, query: Query | None) -> str:
    data = stored.seen_by(catalog, reader).data
    if data is None:
        raise NotFound("Only its caller sees a chain's output. Read its steps.")
    if query:
        try:
            data, _ = stored.select(query, data)
        except ValueError as error:
            raise InvalidRequest(f"select: {error}.") from None
    return data if isinstance(data, str) else to_json(data).decode()


def _is_nothing(value: Any) -> bool:
    """A misspelt name gives null, an empty list, or lists and objects of nulls."""
    if isinstance(value, dict | list):
        return all(map(_is_nothing, value.values() if isinstance(value, dict) else value))
    return value is None


def _fields(data: Any) -> str:
    """The paths in the data, outermost first, as an expression would spell them."""
    paths: dict[str, None] = {}
    waiting = deque([("", data)])
    for _ in range(_MAX_PLACES):
        if not waiting or len(paths) > _MAX_FIELDS:
            break
        path, value = waiting.popleft()
        if isinstance(value, list):
            waiting.extend((f"{path}[]", item) for item in value[:3])
        elif isinstance(value, dict):
            for key in list(value)[: _MAX_FIELDS + 1]:
                name = key[:60] if key.isidentifier() else to_json(key[:60]).decode()
                paths[below := f"{path}.{name}" if path else name] = None
                if isinstance(value[key], dict | list) and len(below) < 120:
                    waiting.append((below, value[key]))
    if not paths:
        return f"The data is {'a list' if isinstance(data, list) else 'one value'} with no fields."
    return f"The data has: {', '.join(list(paths)[:_MAX_FIELDS])}{', and more' if len(paths) > _MAX_FIELDS else ''}."
