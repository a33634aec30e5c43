"""Tools as typed Python, for a model that writes a script."""

import builtins
import json
import keyword
import re
import typing

from core.auth.identity import Subject
from core.base.token_counts import count_tokens
from core.catalog.catalog import Catalog
from core.catalog.tools import Tool
from core.discovery.messages import Discovered, Why
from core.discovery.shapes import Shape, masks_on, result_shape, shape_of

HEADER = """\
# Pass and get plain values: await call("tool", {"name": value}). Results may have more fields.
from typing import Any, Literal, NotRequired, Required, TypedDict, overload"""
MAX_DOC_CHARS, MAX_COMMENT_CHARS, MAX_NAME_CHARS = 1000, 160, 40

_TYPES = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None"}
_TAKEN = frozenset({*dir(builtins), *typing.__all__, *keyword.kwlist})
# In a class, Python renames a name with two leading underscores, and a field would hide the type of its name.
_PLAIN_FIELD = re.compile(r"(?!__|(?:str|int|float|bool|list|dict)$)[a-z_][A-Za-z0-9_]*")


class Signatures:
    """One module. Tools whose values have the same shape share its class."""

    def __init__(self, catalog: Catalog, subject: Subject) -> None:
        self._catalog, self._subject = catalog, subject
        # The name of each class, by its definition without that name.
        self._classes: dict[str, str] = {}
        # Of the latest draft.
        self._new: dict[str, str] = {}
        self._lines: list[str] = []
        self._parts = [HEADER]

    @property
    def text(self) -> str:
        return "\n\n".join(self._parts) + "\n" if self._parts[1:] else ""

    def draft(self, tool: Tool) -> str:
        """What the tool would add. Nothing is added until `keep`."""
        self._new, self._lines = {}, []
        arguments = shape_of(tool.input_schema)
        takes = self._type(arguments, f"{_camel(tool.name)}Arguments", True) if arguments.fields else "dict[str, Any]"
        needed = arguments.required & (arguments.fields or {}).keys()
        result = result_shape(tool, masks_on(self._catalog, self._subject, tool))
        gives = self._type(result, f"{_camel(tool.name)}Result", False)
        marks = ["Deprecated."] * (tool.state == "deprecated") + ["A write."] * (not tool.is_read)
        said = " ".join([*marks, *tool.description[:MAX_DOC_CHARS].split()])
        self._lines += [
            "@overload",
            f"async def call(tool: Literal[{_literal(tool.name)}], arguments: {takes}{'' if needed else ' = ...'})"
            f" -> {gives}:",
            f'    ""{_literal(said)}""' if said else "    ...",
        ]
        return "\n".join(self._lines)

    def keep(self) -> None:
        self._classes |= self._new
        self._parts.append("\n".join(self._lines))

    def _type(self, shape: Shape, name: str, explained: bool) -> str:
        options = [f"Literal[{', '.join(map(_literal, shape.choices))}]"] if shape.choices else []
        if shape.items:
            options.append(f"list[{self._type(shape.items, name, explained)}]")
        if shape.fields:
            options.append(self._class(shape, name, explained))
        elif shape.fields is not None:
            options.append(f"dict[str, {self._type(shape.values or Shape(), name, explained)}]")
        return " | ".join([*options, *(_TYPES[kind] for kind in shape.scalars)]) or "Any"

    def _class(self, shape: Shape, name: str, explained: bool) -> str:
        fields = shape.fields or {}
        # Whichever needs fewer marks.
        total = 2 * len(shape.required & fields.keys()) > len(fields)
        plain = all(_PLAIN_FIELD.fullmatch(key) and not keyword.iskeyword(key) for key in fields)
        lines = []
        for key, inner in fields.items():
            kind = self._type(inner, _camel(key), explained)
            if (key in shape.required) != total:
                kind = f"NotRequired[{kind}]" if total else f"Required[{kind}]"
            entry = f"{key}: {kind}" if plain else f"{_literal(key)}: {kind},"
            lines.append(f"    {entry}{_comment(inner, explained)}")
        body, partial = "\n".join(lines), "" if total else ", total=False"
        if known := self._classes.get(body + partial) or self._new.get(body + partial):
            return known
        self._new[body + partial] = name = self._unused(name)
        if plain:
            self._lines.append(f"class {name}(TypedDict{partial}):\n{body}")
        else:
            self._lines.append(f'{name} = TypedDict("{name}", {{\n{body}\n}}{partial})')
        return name

    def _unused(self, wanted: str) -> str:
        taken = {*self._classes.values(), *self._new.values()}
        name, number = wanted, 1
        while name in taken or name in _TAKEN:
            name = f"{wanted}{(number := number + 1)}"
        return name


def with_signatures(answer: Discovered, catalog: Catalog, subject: Subject, max_tokens: int | None) -> Discovered:
    """The signatures are what a model then reads, so the budget is spent on them."""
    module, kept, costs = Signatures(catalog, subject), [], []
    spent = count_tokens(HEADER) + 1
    for tool in answer.tools:
        costs.append(spent + count_tokens(module.draft(catalog.tools[tool.name])) + 1)
        if max_tokens is None or costs[-1] <= max_tokens:
            module.keep()
            kept.append(tool)
            spent = costs[-1]
    reason, warnings, tokens = answer.reason, answer.warnings, count_tokens(module.text)
    if answer.tools and not kept:
        reason = f"No fitting tool is within max_tokens={max_tokens}; the smallest needs {min(costs)}."
    elif left_out := len(answer.tools) - len(kept):
        warnings += (f"{left_out} fitting tools were left out for max_tokens.",)
    names = {tool.name for tool in kept}
    kept = [tool.model_copy(update={"why": _among(tool.why, names)}) for tool in kept]
    saved = max(0, answer.tokens + answer.tokens_saved - tokens)
    changed = {"tools": tuple(kept), "reason": reason, "warnings": warnings, "tokens": tokens, "tokens_saved": saved}
    return answer.model_copy(update={**changed, "signatures": module.text})


def _among(why: Why, offered: set[str]) -> Why:
    """Without the tools that the budget left out."""
    need = why.needed_by if why.needed_by and why.needed_by.tool in offered else None
    return why.model_copy(update={"needed_by": need, "used_with": why.used_with if why.used_with in offered else None})


def _camel(text: str) -> str:
    name = "".join(word[0].upper() + word[1:] for word in re.findall(r"[A-Za-z0-9]+", text))[:MAX_NAME_CHARS]
    return name if name[:1].isalpha() else f"Value{name}"


def _literal(value: str | int) -> str:
    if not isinstance(value, str):
        return repr(value)
    return '"' + "".join('\\"' if letter == '"' else repr(letter)[1:-1] for letter in value) + '"'


def _comment(shape: Shape, explained: bool) -> str:
    """A result's fields go without their descriptions: their names mostly say as much, and there are many."""
    notes = shape.notes
    description = str(notes.get("description", ""))
    said = [description[:MAX_COMMENT_CHARS]] if explained or description == "masked" else []
    if "format" in notes and "string" in shape.scalars:
        said.append(f"({str(notes['format'])[:MAX_NAME_CHARS]})")
    if explained and "default" in notes:
        said.append(f"Default: {json.dumps(notes['default'], ensure_ascii=False, default=str)[:MAX_NAME_CHARS]}")
    text = "".join(letter for letter in " ".join(" ".join(said).split()) if letter.isprintable())
    # Python's tools read a comment that starts so as code.
    return f"  # {re.sub(r'^(type|mypy) *:', lambda found: found[1], text)}" if text else ""
