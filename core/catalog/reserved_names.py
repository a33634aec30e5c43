"""The arguments that an overlay keeps from callers, under every spelling that a target may take for them."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from core.base.errors import InvalidArguments
from core.catalog.kinds.base import Operation
from core.catalog.kinds.http import HttpOperation
from core.catalog.kinds.http_wire import TEMPLATE
from core.catalog.tools import Presets
from core.chains.expressions import FROM

_NESTING = re.compile(r"[.\[\0]")
_NOT_LETTERS = re.compile(r"[\W_]+")
# Normalising takes time by the square of a run of accents, so a name is normalised in pieces of this length.
_PIECE = 64
_QUERY_PAIR = re.compile(r"[?&]([^=&]+)=([^&]*)")


def refuse_reserved(presets: Presets, arguments: Mapping[str, Any]) -> None:
    if not presets.reserved:
        return
    spellings = presets.spellings
    for name, value in arguments.items():
        found: list[str] | None = [] if name not in presets.open and _is_among(name, spellings) else None
        if found is None and isinstance(value, dict) and (presets.spread is None or name in presets.spread):
            # The fields of a form's whole body are spread in their turn.
            found = _reserved_key(value, _letters(name), spellings, levels=2 if presets.spread is None else 1)
        if found is not None:
            raise InvalidArguments(f"'{'.'.join([name, *found])[:100]}' is not the caller's to give. Leave it out.")


def _reserved_key(fields: Mapping[str, Any], start: str, spellings: Collection[str], levels: int) -> list[str] | None:
    """The path to a key that is reserved after `start`, as in `filter[a][b]`, or alone within the first `levels`."""
    endings = {it.removeprefix(start) for it in spellings if it.startswith(start)}
    if levels < 1 and not endings:
        return None
    for key, value in fields.items():
        letters = _letters(key)
        if letters in endings or (levels > 0 and _is_among(key, spellings)):
            return [key]
        if isinstance(value, dict):
            # Only a start that can still match is extended, or a long one would be copied for each key.
            starts = ([start + letters] if endings else []) + ([letters] if levels > 1 else [])
            for longer in starts:
                if below := _reserved_key(value, longer, spellings, levels - 1):
                    return [key, *below]
    return None


def known_in(template: Mapping[str, Any]) -> dict[str, Any]:
    """The names in a step's arguments, before `$from` is filled in."""
    return dict.fromkeys(template.keys() - {FROM})


def _is_among(name: str, spellings: Collection[str]) -> bool:
    """Many servers read `owner[]` and `owner.login` as parts of `owner`."""
    return _fold(name) in spellings or _fold(_NESTING.split(name, 1)[0]) in spellings


def _fold(name: str) -> str:
    """Servers variously ignore case, and take `owner_id`, `ownerId` and `owner.id` for one name."""
    return _letters(name) or name


def _letters(name: str) -> str:
    if not name.isascii():
        name = "".join(unicodedata.normalize("NFKC", name[at : at + _PIECE]) for at in range(0, len(name), _PIECE))
    return _NOT_LETTERS.sub("", name.upper().casefold())


def spellings_of(reserved: Collection[str], values: Mapping[str, Any], operations: Iterable[Operation]) -> set[str]:
    # With `filter[owner]` reserved, an undeclared `filter` could hold an `owner`.
    names = {part for name in reserved for part in (name, _NESTING.split(name, 1)[0]) if part}
    for operation in _http(operations):
        spread = spread_of([operation])
        for name in reserved:
            names.update(wire for _, wire in _on_the_wire(operation, name))
            if isinstance(value := values.get(name), dict) and (spread is None or name in spread):
                names.update(key for key in value if key != FROM)
    return set(map(_fold, names))


def aliases_of(reserved: Collection[str], others: Iterable[str], operations: Iterable[Operation]) -> set[str]:
    """The other arguments that go to the same place under the same name."""

    def places(name: str) -> set[tuple[str, str]]:
        return {(place, wire.casefold()) for it in http for place, wire in _on_the_wire(it, name)}

    http = _http(operations)
    taken = {place for name in reserved for place in places(name)}
    return {name for name in others if places(name) & taken} if taken else set()


def spread_of(operations: Iterable[Operation]) -> frozenset[str] | None:
    """The arguments whose keys, if they are objects, may become parameters. None stands for all, as in a form."""
    http = _http(operations)
    if any(operation.params_in == "form" for operation in http):
        return None
    listed = (item for operation in http for item in operation.parameters.items())
    bodies = (it.body for it in http if it.body and it.params_in == "multipart")
    return frozenset(name for name, it in listed if it.place in ("query", "cookie") and not it.as_json).union(bodies)


def _http(operations: Iterable[Operation]) -> list[HttpOperation]:
    return [operation for operation in operations if isinstance(operation, HttpOperation)]


def _on_the_wire(operation: HttpOperation, argument: str) -> Iterator[tuple[str, str]]:
    """Each place outside the path that an argument goes to, and its name there."""
    query = [*operation.query.items(), *_QUERY_PAIR.findall(operation.path)]
    for place, templates in (("query", query), ("header", operation.headers.items())):
        for name, template in templates:
            if any(match["argument"] == argument for match in TEMPLATE.finditer(template)):
                yield place, name
    if parameter := operation.parameters.get(argument):
        if parameter.place != "path":
            yield parameter.place, parameter.name or argument
    elif argument != operation.body and argument not in operation.placeholders():
        encoding = operation.params_in or ("query" if operation.method in ("GET", "HEAD", "DELETE") else "json")
        yield "query" if encoding == "query" or operation.body else "body", argument
