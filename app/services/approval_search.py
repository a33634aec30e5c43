"""Searching the calls that wait for approval.

Their arguments are encrypted, and what an approver may see of them depends on who they are, so the store cannot search
them. Each process keeps the masked text of those calls in memory, and reads only the ones that are new to it.
"""

import asyncio
import sys
import time
import unicodedata
from collections import OrderedDict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from app.services.approval_views import shown_to
from core.auth.identity import Caller
from core.calls.states import CallStates
from core.catalog.catalog import Catalog
from core.policy.conditions import compile_condition
from core.store import approvals
from core.store.calls import CallRow
from core.store.database import Store

MAX_QUERY_CHARS, MAX_SEARCHED_CHARS = 200, 20_000
_VIEWPOINTS, _BATCH = 32, 100


@dataclass
class _Texts:
    by_id: dict[str, str] = field(default_factory=dict)
    reading: asyncio.Lock = field(default_factory=asyncio.Lock)


@dataclass
class WaitingTexts:
    _kept: OrderedDict[Hashable, _Texts] = field(default_factory=OrderedDict)

    async def matching(self, store: Store, states: CallStates, catalog: Catalog, approver: Caller, q: str) -> set[str]:
        """The waiting calls that have every word of `q`, whoever may decide on them."""
        tenant = None if approver.is_admin else approver.tenant
        texts = self._texts_for((tenant, catalog.version, _viewpoint(catalog, approver)))

        def read(rows: list[CallRow]) -> dict[str, str]:
            own = (row for row in rows if tenant in (None, row.tenant))
            # Most approvers see the same text, and then share it.
            found = {row.id: sys.intern(_text_of(catalog, approver, row, states)) for row in own}
            return {row.id: found.get(row.id, "") for row in rows}

        async with texts.reading:
            ids = await store.read(approvals.pending_ids)
            new = list(ids.difference(texts.by_id))
            for start in range(0, len(new), _BATCH):
                rows = await store.read(partial(approvals.pending_rows, ids=new[start : start + _BATCH]))
                texts.by_id |= await asyncio.to_thread(read, rows)
            for gone in texts.by_id.keys() - ids:
                del texts.by_id[gone]
            return await asyncio.to_thread(_with_every_word, texts.by_id, q)

    def _texts_for(self, viewpoint: Hashable) -> _Texts:
        texts = self._kept.setdefault(viewpoint, _Texts())
        self._kept.move_to_end(viewpoint)
        if len(self._kept) > _VIEWPOINTS:
            self._kept.popitem(last=False)
        return texts


def _viewpoint(catalog: Catalog, approver: Caller) -> Hashable:
    """All that masks depend on, beside the catalog and the call."""
    conditions = [policy.condition for policy in catalog.policies if policy.mask_fields and policy.condition]
    timed = any("time" in compile_condition(condition).roots for condition in conditions)
    return approver.model_dump_json() if conditions else None, time.time() // 60 if timed else None


def _text_of(catalog: Catalog, approver: Caller, row: CallRow, states: CallStates) -> str:
    shown = shown_to(catalog, approver, row, states.plan_of(row))
    said = [phrase.text for phrase in shown.summary_parts if not phrase.from_caller]
    user = [shown.user.get(name) for name in ("id", "name", "email")]
    text = "\n".join(_leaves([row.tool, row.caller, shown.caller_name, user, said, shown.arguments]))
    return _folded(text[:MAX_SEARCHED_CHARS])


def _leaves(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list | tuple):
        for item in value.items() if isinstance(value, dict) else value:
            yield from _leaves(item)
    elif value is not None:
        yield str(value)


def _folded(text: str) -> str:
    """Also the wide letters and digits of a Chinese keyboard."""
    return unicodedata.normalize("NFKC", text).casefold()


def _with_every_word(texts: dict[str, str], q: str) -> set[str]:
    found = set(texts)
    for word in set(_folded(q).split()):
        found = {call_id for call_id in found if word in texts[call_id]}
    return found
