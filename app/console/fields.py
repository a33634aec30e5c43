"""A form for a tool's arguments, and the arguments from a form."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from app.api.middleware import check_json
from core.base.errors import InvalidArguments, InvalidRequest, pointer_to
from core.files import handles

# An object that lies deeper, or comes after so many fields, is typed as JSON.
MAX_DEPTH, MAX_FIELDS = 3, 300
_MAX_HOPS = 50
_NUMBER = re.compile(r"([+-]?)(\d+)?(\.\d+)?([eE][+-]?\d+)?", re.ASCII)
_SCALARS = ("string", "number", "integer")
_BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}
_LEFT_OUT = object()


@dataclass(frozen=True)
class Field:
    name: str
    # `string`, `number`, `integer`, `file`, `object`, `array`, or another type whose value is typed as JSON.
    type: str
    required: bool
    description: str
    choices: list[Any]
    title: str = ""
    default: Any = None
    # What to show for each choice, where the schema names them.
    labels: tuple[str, ...] = ()
    # Its format, bounds and pattern.
    limits: tuple[str, ...] = ()
    # For a list, what it holds.
    item: "Field | None" = None
    # For an object whose keys are known.
    fields: tuple["Field", ...] = ()
    # A file's content may also be typed.
    takes_text: bool = False
    # The objects that it lies in, outermost first.
    parents: tuple[str, ...] = ()

    @property
    def path(self) -> tuple[str, ...]:
        return (*self.parents, self.name)

    @property
    def pointer(self) -> str:
        return pointer_to(self.path)

    @property
    def key(self) -> str:
        return f"argument.{self.pointer[1:]}"

    @property
    def options(self) -> list[tuple[str, Any]]:
        return list(zip(map(json.dumps, self.choices), self.labels or self.choices, strict=False))

    @property
    def suggested(self) -> str:
        """Its default, as it would be typed."""
        if self.default is None:
            return ""
        return str(self.default) if self.type == "string" and not self.choices else json.dumps(self.default)

    @property
    def by_lines(self) -> bool:
        """A list of plain values takes one on each line."""
        return self.item is not None and self.item.type in (*_SCALARS, "file")

    @property
    def shape(self) -> Any:
        """An outline of the JSON that it takes."""
        if self.item:
            return [self.item.shape]
        return {field.name: field.shape for field in self.fields} if self.fields else self.type

    def within(self) -> Iterator["Field"]:
        yield self
        for field in self.fields:
            yield from field.within()

    def read(self, text: str) -> Any:
        name = ".".join(self.path)
        if self.type == "file" and handles.ID.fullmatch(text.strip()):
            return {handles.KEY: text.strip()}
        if (self.type == "string" and not self.choices) or self.takes_text:
            return text
        if self.item and self.by_lines and not text.lstrip().startswith("["):
            lines = filter(None, map(str.strip, text.splitlines()))
            return [line if self.item.type == "string" else self.item.read(line) for line in lines]
        # People type `+5`, `.5` and `007`, which JSON does not allow.
        if (number := _NUMBER.fullmatch(text.strip())) and (number[2] or number[3]):
            text = f"{number[1].strip('+')}{(number[2] or '').lstrip('0') or 0}{number[3] or ''}{number[4] or ''}"
        elif self.type in ("number", "integer") and not self.choices:
            raise InvalidRequest(f"{name}: give a number, such as 1200.")
        return read_json(name, text)


class _Reader:
    def __init__(self, root: Mapping[str, Any]) -> None:
        self._root = root
        self._fields_left = MAX_FIELDS

    def fields(self, schema: Mapping[str, Any], path: tuple[str, ...]) -> list[Field]:
        given, required = _mapping(schema.get("properties")), _list(schema.get("required"))
        self._fields_left -= len(given)
        names = sorted(given, key=lambda name: name not in required)
        return [self._field(given[name], (*path, name), name in required, len(path) + 1) for name in names]

    def plain(self, schema: Any) -> dict[str, Any]:
        """With its references followed, `allOf` merged, and "this or null" taken for this."""
        merged: dict[str, Any] = {}
        waiting = [schema]
        for _ in range(_MAX_HOPS):
            if not waiting:
                break
            part = dict(_mapping(waiting.pop(0)))
            waiting += _list(part.pop("allOf", None))
            if "$ref" in part:
                waiting.append(self._referred(part.pop("$ref")))
            for key in ("anyOf", "oneOf"):
                if len(options := [it for it in _list(part.get(key)) if _mapping(it).get("type") != "null"]) == 1:
                    waiting += options
                    del part[key]
            properties = {**_mapping(merged.get("properties")), **_mapping(part.get("properties"))}
            required = [*_list(merged.get("required")), *_list(part.get("required"))]
            merged = {**part, **merged, "properties": properties, "required": required}
        return merged

    def _referred(self, reference: Any) -> Any:
        node: Any = self._root
        for part in str(reference).split("/")[1:]:
            node = _mapping(node).get(part.replace("~1", "/").replace("~0", "~"))
        return node if str(reference).startswith("#") else None

    def _field(self, schema: Any, path: tuple[str, ...], required: bool, depth: int) -> Field:
        rule = self.plain(schema)
        options = [_mapping(it) for it in _list(rule.get("anyOf"))]
        named = rule.get("type", ["object"] if rule["properties"] else [it.get("type") for it in options])
        kinds = [kind for kind in ([named] if isinstance(named, str) else named) if kind != "null"]
        kind = kinds[0] if len(kinds) == 1 and isinstance(kinds[0], str) else "JSON"
        if any(handles.KEY in _mapping(it.get("properties")) for it in options):
            kind = "file"
        choices = rule.get("enum") or ([True, False] if kind == "boolean" else [])
        choices = [rule["const"]] if "const" in rule else choices
        labels = tuple(map(str, rule.get("enumNames") or ()))
        if (titled := rule.get("oneOf")) and all(isinstance(it, dict) and "const" in it for it in titled):
            choices, labels = [it["const"] for it in titled], tuple(str(it.get("title", it["const"])) for it in titled)
        opens = depth <= MAX_DEPTH and len(rule["properties"]) <= self._fields_left and not choices
        # With alternatives or free keys, fields alone could not say all that it takes.
        is_fixed = not (options or rule.get("oneOf") or rule.get("additionalProperties") or "patternProperties" in rule)
        return Field(
            path[-1],
            kind,
            required,
            description=str(rule.get("description", "")).removesuffix(handles.HELP),
            title=str(rule.get("title", "")),
            choices=choices,
            default=rule.get("default"),
            labels=labels,
            limits=(
                *(str(rule[key]) for key in ("format", "pattern") if key in rule),
                *(f"{sign} {rule[key]}" for key, sign in _BOUNDS.items() if key in rule),
            ),
            item=self._field(rule["items"], path, True, depth + 1) if opens and rule.get("items") else None,
            fields=tuple(self.fields(rule, path)) if opens and is_fixed and kind == "object" else (),
            takes_text=kind == "file" and "string" in kinds,
            parents=path[:-1],
        )


def _mapping(value: Any) -> Mapping[str, Any]:
    return value if isinstance(value, Mapping) else {}


def _list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def fields_of(schema: Mapping[str, Any]) -> list[Field]:
    """The required ones first, at each level."""
    reader = _Reader(schema)
    return reader.fields(reader.plain(schema), ())


def arguments_from(schema: Mapping[str, Any], form: Mapping[str, str]) -> Any:
    """An empty field is left out, and so is an optional object whose fields are all empty."""
    if "json" in form:
        return read_json("arguments", form["json"].strip() or "{}")
    faults: dict[str, str] = {}

    def value_of(field: Field) -> Any:
        if field.fields:
            typed = any(form.get(it.key) for it in field.within())
            return object_of(field.fields) if typed or field.required else _LEFT_OUT
        try:
            return field.read(form[field.key]) if form.get(field.key) else _LEFT_OUT
        except InvalidRequest as error:
            faults[field.pointer] = error.message
            return _LEFT_OUT

    def object_of(fields: Sequence[Field]) -> dict[str, Any]:
        return {field.name: value for field in fields if (value := value_of(field)) is not _LEFT_OUT}

    arguments = object_of(fields_of(schema))
    if faults:
        raise InvalidArguments(" ".join(faults.values()), fields=faults)
    return arguments


def faults_by_field(fields: Sequence[Field], problem: object) -> dict[str, str]:
    """Each fault, under the key of the innermost field that holds its value."""
    keys = {it.pointer: it.key for field in fields for it in field.within()}
    found: dict[str, str] = {}
    for pointer, cause in problem.fields.items() if isinstance(problem, InvalidArguments) else ():
        while pointer and pointer not in keys:
            pointer = pointer.rpartition("/")[0]
        if pointer:
            found.setdefault(keys[pointer], cause)
    return found


def read_json(name: str, text: str) -> Any:
    try:
        # Then within a list, as it will be within a body: the door looks for overflow only inside one.
        for body in (text, f"[{text}]"):
            check_json(body.encode())
    except InvalidRequest as error:
        raise InvalidRequest(f"{name}: {error.message.replace('The body', 'This')}") from None
    return json.loads(text)
