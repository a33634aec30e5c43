"""Repairing the slips that models make in arguments: a value sent as text, and null for what is meant to be left out.

Text has at most one other reading, its JSON. The schema only says whether to take that, so nothing is ever guessed.
"""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from pydantic_core import from_json

from core.catalog.schema_parts import Part, whole_schema
from core.catalog.schemas import fits, has_more_values
from core.catalog.tools import Tool

# Of the arguments once they are repaired. With a request around them, that is as deep as a body may be.
MAX_DEPTH = 60
# Values that are looked at. Alternatives within alternatives multiply them.
MAX_VISITS = 20_000
# Of arguments that come as text all in one, which are read on the event loop.
MAX_UNQUOTED_VALUES = 10_000
_EXACT_IN_A_FLOAT = 2**53
_FLAGS = {"true": True, "false": False}
_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}
_NOUNS = {bool: "a boolean", int: "a number", float: "a number", list: "a list", dict: "an object"}


class Unquoted(dict[str, Any]):
    """An object that came as the text of its JSON."""


@dataclass(frozen=True)
class Slip:
    # With `*` for a key that the schema does not name: it is the caller's data, and may be due for masking.
    path: str
    # None for a null, which was left out.
    text: str | None = None
    value: Any = None

    def __str__(self) -> str:
        if self.text is None:
            return f"'{self.path}' was null, and was left out"
        return f"'{self.path}' was text, and was read as {_NOUNS.get(type(self.value), 'null')}"


@dataclass(frozen=True)
class Repaired:
    arguments: dict[str, Any]
    slips: tuple[Slip, ...] = ()


@dataclass
class Allowance:
    """The work that is left for one request, however many calls it holds."""

    visits: int = MAX_VISITS


def repair(tool: Tool, arguments: dict[str, Any], allowance: Allowance | None = None) -> Repaired:
    """What cannot be repaired stays as it is, for validation to refuse. `arguments` itself is never changed."""
    if not may_need_repair(tool, arguments):
        return Repaired(arguments)
    repairer = _Repairer(allowance or Allowance())
    try:
        done = repairer.arguments(tool, arguments)
        if beside := _beside_presets(tool, done.arguments):
            more = repairer.arguments(*beside)
            own = {name: value for name, value in more.arguments.items() if name in done.arguments}
            return Repaired(own, (*done.slips, *more.slips)) if more.slips else done
    except (_TooMuch, RecursionError, ValueError):
        return Repaired(arguments)
    return done


def may_need_repair(tool: Tool, arguments: dict[str, Any]) -> bool:
    return tool.repair_arguments and (not fits(tool, arguments) or _beside_presets(tool, arguments) is not None)


def _beside_presets(tool: Tool, arguments: dict[str, Any]) -> tuple[Tool, dict[str, Any]] | None:
    """The whole schema and all that is sent, unless they fit: a fixed value may decide which alternative holds."""
    # A value that comes from the user is not known yet.
    if (presets := tool.presets) is None or presets.alone:
        return None
    sent = presets.defaults | presets.fixed | arguments
    return None if fits(presets.whole, sent) else (presets.whole, sent)


def unquoted(value: Any) -> Any:
    """The object or list that a text spells. Any other value is returned as it is."""
    if isinstance(value, str):
        with suppress(ValueError):
            if isinstance(read := _read(value, 0, MAX_UNQUOTED_VALUES), dict | list):
                return Unquoted(read) if isinstance(read, dict) else read
    return value


class _TooMuch(Exception):
    pass


class _Repairer:
    def __init__(self, allowance: Allowance) -> None:
        self._allowance = allowance

    def arguments(self, tool: Tool, arguments: dict[str, Any]) -> Repaired:
        schema, done = whole_schema(tool), Repaired(arguments)
        # Again until nothing changes: a repair may decide which `if` or alternative holds.
        while True:
            value, slips = self.value(done.arguments, [schema], "", 0)
            if not slips:
                return done
            done = Repaired(value, (*done.slips, *slips))

    def value(self, value: Any, parts: list[Part], path: str, depth: int) -> tuple[Any, list[Slip]]:
        """`parts` are the schemas that all hold for it."""
        self._allowance.visits -= 1
        if self._allowance.visits < 0:
            raise _TooMuch
        if all(part.fits(value) for part in parts) or (isinstance(value, dict) and "$file" in value):
            return value, []
        parts = _reached(parts, value)
        if isinstance(value, str):
            return self._text(value, parts, path, depth)
        if not isinstance(value, dict | list):
            return value, []
        value, slips = (self._object if isinstance(value, dict) else self._list)(value, parts, path, depth)
        for part in parts:
            for keyword in ("anyOf", "oneOf"):
                value, more = self._alternative(value, part.each(keyword), path, depth)
                slips += more
        return value, slips

    def _text(self, text: str, parts: list[Part], path: str, depth: int) -> tuple[Any, list[Slip]]:
        try:
            read = _FLAGS[text.lower()] if text.lower() in _FLAGS else _read(text, depth)
        except ValueError:
            return text, []
        named = {name for part in _reached(parts, read, "anyOf", "oneOf") for name in _types_named(part)}
        if isinstance(read, float) and read.is_integer() and abs(read) < _EXACT_IN_A_FLOAT and "number" not in named:
            read = int(read)
        kind = _TYPES.get(type(read), "null")
        # The type must be asked for by name, or `{maxLength: 1}` would be passed by reading "31" as a number.
        if kind == "string" or not (kind in named or (kind == "integer" and "number" in named)):
            return text, []
        value, slips = self.value(read, parts, path, depth)
        # Where text will never do, the reading stays even if it does not fit, and the refusal names its true fault.
        if "string" in named and not all(part.fits(value) for part in parts):
            return text, []
        return value, [Slip(path, text, read), *slips]

    def _object(self, fields: Any, parts: list[Part], path: str, depth: int) -> tuple[Any, list[Slip]]:
        required = {name for part in parts for name in part.get("required", list)}
        repaired, slips = {}, []
        for name, item in fields.items():
            own = [below for part in parts for below in _of_field(part, name)]
            declared = any(name in part.get("properties", dict) for part in parts)
            place = f"{path}{'.' if path else ''}{name if declared else '*'}"
            # Not in a map, where null is how an entry is deleted.
            if item is None and declared and name not in required and not all(part.fits(None) for part in own):
                slips.append(Slip(place))
            else:
                repaired[name], more = self.value(item, own, place, depth + 1)
                slips += more
        return repaired, slips

    def _list(self, items: Any, parts: list[Part], path: str, depth: int) -> tuple[Any, list[Slip]]:
        repaired, slips = [], []
        for index, item in enumerate(items):
            own = [below for part in parts for below in _of_item(part, index)]
            value, more = self.value(item, own, f"{path}[{index}]", depth + 1)
            repaired.append(value)
            slips += more
        return repaired, slips

    def _alternative(self, value: Any, branches: list[Part], path: str, depth: int) -> tuple[Any, list[Slip]]:
        """Repaired only if every alternative that can be made to fit comes to the same value."""
        if any(branch.fits(value) for branch in branches):
            return value, []
        tried = ((branch, self.value(value, [branch], path, depth)) for branch in branches)
        fitting = [repaired for branch, repaired in tried if branch.fits(repaired[0])]
        return fitting[0] if fitting and all(other[0] == fitting[0][0] for other in fitting) else (value, [])


def _reached(parts: Iterable[Part], value: Any, *lists: str) -> list[Part]:
    """With the schemas that they bring to bear on the same value, and those under the keywords `lists`."""
    found: dict[str, Part] = {}
    waiting = list(parts)
    while waiting:
        part = waiting.pop()
        if part.pointer not in found:
            found[part.pointer] = part
            waiting += part.referred()
            waiting += (below for keyword in ("allOf", *lists) for below in part.each(keyword))
            for condition in part.at("if"):
                waiting += part.at("then" if condition.fits(value) else "else")
    return list(found.values())


def _types_named(part: Part) -> Iterator[str]:
    yield from part.get("type", list) or filter(None, [part.get("type", str)])
    for choice in (*part.get("enum", list), *(const.node for const in part.at("const"))):
        yield _TYPES.get(type(choice), "null")
    if part.at("properties"):
        yield "object"
    if part.at("items"):
        yield "array"


def _of_field(part: Part, name: str) -> list[Part]:
    own = part.at("properties", name)
    for pattern in part.get("patternProperties", dict):
        try:
            own += part.at("patternProperties", pattern) if re.search(pattern, name) else []
        except re.error:
            return own
    return own or part.at("additionalProperties")


def _of_item(part: Part, index: int) -> list[Part]:
    if part.get("items", list):
        return part.at("items", index) or part.at("additionalItems")
    return part.at("prefixItems", index) or part.at("items")


def _read(text: str, depth: int, most_values: int | None = None) -> Any:
    """The value that JSON text spells. Raises `ValueError` unless that holds all that the text says."""
    # This parser refuses NaN, half a surrogate pair and endless nesting; only the other shows keys and digits.
    rough = from_json(text.encode(), allow_inf_nan=False)
    if most_values is not None and has_more_values(rough, most_values):
        raise ValueError("it holds too many values")
    value = json.loads(text, object_pairs_hook=_with_distinct_keys, parse_float=_exactly)
    level = [value]
    for _ in range(depth, MAX_DEPTH):
        members = (it.values() if isinstance(it, dict) else it for it in level if isinstance(it, dict | list))
        if not (level := [member for each in members for member in each]):
            break
    if any(isinstance(it, dict | list) for it in level):
        raise ValueError("it is nested too deeply")
    return value


def _with_distinct_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(fields := dict(pairs)) < len(pairs):
        raise ValueError("a key is repeated")
    return fields


def _exactly(digits: str) -> float:
    number = float(digits)
    # A float holds any 15 digits, short of the ends of its range.
    if len(digits) <= 15 and (1e-300 < abs(number) < 1e300 or not digits.strip("-+0.eE")):
        return number
    with suppress(ArithmeticError):
        if Decimal(repr(number)) == Decimal(digits):
            return number
    raise ValueError("a float cannot hold this number")
