"""Turns a target's reply into what the caller may see: trimmed, masked, compressed and bounded.

This runs before an activity returns, because whatever an activity returns is stored in workflow history.
"""

import asyncio
import hashlib
import hmac
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any

from pydantic_core import to_json

from activities.results.compression import Compressor, Embed
from agent_reach import ErrorInfo
from core.messages.policy import Shaping as Shaping
from core.messages.policy import Trim
from core.policy.masking import Masker, strike
from core.policy.recurrences import MAX_DEPTH
from core.policy.sizes import as_json, cut, size_up_to
from core.policy.trimming import trim

# Up to this size, shaping costs less than a trip to a thread.
INLINE_BYTES = 16_384
MAX_MESSAGE_BYTES = 2000
MAX_DETAIL_BYTES = 4096
# Only this much of an error's body is masked. What is shown of it ends far short of where this cut falls.
_MAX_ERROR_BYTES = 65_536
_MAX_QUERY_CHARS = 2000
# Whoever stores the overflow fills in the id.
READ_ON = "Read all of it in pages: GET /v1/calls/{invocation_id}/pages?offset=0"
CHANGED = "The data could not be kept exactly"


@dataclass(frozen=True)
class Shaped:
    data: Any
    truncated: bool = False
    warnings: tuple[str, ...] = ()
    trim: Trim | None = None
    # The whole result, trimmed and masked, when `data` is less than that.
    overflow: str | None = None
    untrimmed: Any = None


class Shaper:
    def __init__(self, secret: bytes, embed: Embed) -> None:
        self._secret = hmac.digest(secret, b"trimmed fields", hashlib.sha256)
        self._compressor = Compressor(embed)

    async def aclose(self) -> None:
        await self._compressor.aclose()

    async def shape(
        self, data: Any, shaping: Shaping, *, arguments: Mapping[str, Any], secrets: Collection[str]
    ) -> Shaped:
        read = [data, arguments] if shaping.masks else data
        if shaping.compress is None and size_up_to(read, INLINE_BYTES) <= INLINE_BYTES:
            shaped = self._clean(data, shaping, Masker(shaping.masks), arguments, secrets)
            return _bound(shaped, shaped.data, shaping)
        masker = Masker(shaping.masks)
        shaped = await asyncio.to_thread(self._clean, data, shaping, masker, arguments, secrets)
        whole = shaped.data
        if budget := shaping.compress:
            query = await asyncio.to_thread(lambda: _query(masker.apply(dict(arguments)), budget.query_from))
            short, note = await self._compressor.compress(whole, query, budget, shaping.summarizer)
            if note:
                shaped = replace(shaped, data=as_json(short), truncated=True, warnings=(*shaped.warnings, note))
        return await asyncio.to_thread(_bound, shaped, whole, shaping)

    def shape_error(
        self, error: ErrorInfo, shaping: Shaping, *, arguments: Mapping[str, Any], secrets: Collection[str]
    ) -> ErrorInfo:
        return shape_error(error, shaping, arguments=arguments, secrets=secrets)

    def _clean(
        self, data: Any, shaping: Shaping, masker: Masker, arguments: Mapping[str, Any], secrets: Collection[str]
    ) -> Shaped:
        # Secrets go first: masking part of one would leave the rest unrecognised.
        data = strike(as_json(data), secrets)
        masker.learn(arguments)
        if isinstance(data, str) and not data.lstrip().startswith(("{", "[")):
            # Prose or a table has no field names to go by.
            masker.learn_lookalikes(data)
        if not shaping.fields_preserved or data is None:
            return Shaped(masker.apply(data))
        if not isinstance(data, dict | list):
            return Shaped(
                masker.apply(data), warnings=("The reply has no fields, so `fields_preserved` was not used.",)
            )
        # All of it is read, as a number in a field that goes may recur in a field that stays.
        masker.learn(data)
        kept, record = trim(data, shaping.fields_preserved, secret=self._secret, clean=masker.apply)
        untrimmed = cut(masker.apply(data), shaping.max_result_bytes, []) if shaping.show_untrimmed else None
        warnings = ("None of the fields in `fields_preserved` is in the reply.",) if data and not kept else ()
        return Shaped(masker.apply(kept), warnings=warnings, trim=record, untrimmed=untrimmed)


def shape_error(
    error: ErrorInfo, shaping: Shaping, *, arguments: Mapping[str, Any], secrets: Collection[str]
) -> ErrorInfo:
    masker = Masker(shaping.masks)
    masker.learn(arguments)
    detail = strike(as_json(_start_of(error.detail, [_MAX_ERROR_BYTES])), secrets)
    message = strike(as_json(error.message[:_MAX_ERROR_BYTES]), secrets)
    masker.learn(message)
    detail = masker.apply_to_error(detail)
    # Cut after masking, or half a number could be left that nothing recognises.
    return error.model_copy(
        update={
            "message": cut(masker.apply_to_error(message), MAX_MESSAGE_BYTES, []),
            "detail": cut(detail, min(MAX_DETAIL_BYTES, shaping.max_result_bytes), []),
        }
    )


def _start_of(value: Any, left: list[int], depth: int = 0) -> Any:
    """Values in reading order until the bytes run out. A text is kept whole, or far longer than will be shown."""
    left[0] -= 8
    if isinstance(value, dict) and depth < MAX_DEPTH:
        return {key: _start_of(value[key], left, depth + 1) for key in takewhile(lambda _: left[0] > 0, value)}
    if isinstance(value, list) and depth < MAX_DEPTH:
        return [_start_of(item, left, depth + 1) for item in takewhile(lambda _: left[0] > 0, value)]
    if isinstance(value, str):
        left[0] -= min(len(value), MAX_DETAIL_BYTES * 4)
        return value[:_MAX_ERROR_BYTES]
    return value


def _bound(shaped: Shaped, whole: Any, shaping: Shaping) -> Shaped:
    notes: list[str] = []
    data = cut(shaped.data, shaping.max_result_bytes, notes)
    if not notes and not (shaped.truncated and shaping.compress and shaping.compress.keep_pages):
        return shaped
    warnings = list(shaped.warnings)
    if notes:
        warnings.append(cut_warning(shaping.max_result_bytes, notes))
    warnings[-1] += f" {READ_ON}"
    overflow = whole if isinstance(whole, str) else to_json(whole).decode()
    return replace(shaped, data=data, truncated=True, warnings=tuple(warnings), overflow=overflow)


def cut_warning(room: int, notes: list[str]) -> str:
    more = f"; and {len(notes) - 5} more cuts" if len(notes) > 5 else ""
    return f"The result was cut to {room} bytes: {'; '.join(notes[:5])}{more}."


def change_warnings(changes: Collection[str]) -> tuple[str, ...]:
    return (f"{CHANGED}: {'; '.join(sorted(changes))}.",) if changes else ()


def _query(arguments: dict[str, Any], query_from: str | None) -> str:
    return str(as_json(" ".join(_texts(arguments.get(query_from) if query_from else arguments))[:_MAX_QUERY_CHARS]))


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
