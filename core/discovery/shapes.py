"""What a schema describes, as a small tree without references, and what trimming and masks leave of a result's."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from core.auth.identity import Subject
from core.catalog.catalog import Catalog
from core.catalog.chain_links import tools_of
from core.catalog.tools import Tool
from core.messages.policy import Mask
from core.policy.access import policies_naming
from core.policy.conditions import compile_condition
from core.policy.facts import CallFacts
from core.policy.masking import mask
from core.policy.trimming import trim

MAX_DEPTH, MAX_NODES, MAX_CHOICES = 6, 600, 30
_SCALARS = ("string", "integer", "number", "boolean", "null")
_PROBE = "a value that any mask alters, 0123456789"

# The keys that lead to a value. None is a list's item.
Steps = tuple[str | None, ...]


@dataclass(frozen=True)
class Shape:
    """A value is any of `scalars`, `choices`, a list of `items` or an object. With none of them, it is anything."""

    scalars: tuple[str, ...] = ()
    choices: tuple[str | int, ...] = ()
    items: "Shape | None" = None
    fields: "dict[str, Shape] | None" = None
    required: frozenset[str] = frozenset()
    # Of an object without named fields.
    values: "Shape | None" = None
    # The schema's `description`, `format` and `default`.
    notes: dict[str, Any] = field(default_factory=dict)

    @property
    def is_any(self) -> bool:
        return not (self.scalars or self.choices or self.items or self.fields is not None)

    def schema(self) -> dict[str, Any]:
        kinds = [*self.scalars, *({"string" if isinstance(it, str) else "integer": 0 for it in self.choices})]
        schema = dict(self.notes)
        if self.choices and set(self.scalars) <= {"null"}:
            schema["enum"] = [*self.choices, *(None for _ in self.scalars)]
        if self.items:
            kinds.append("array")
            schema["items"] = self.items.schema()
        if self.fields is not None:
            kinds.append("object")
            schema |= {"properties": {name: it.schema() for name, it in self.fields.items()}} if self.fields else {}
            schema |= {"additionalProperties": self.values.schema()} if self.values else {}
        kinds = list(dict.fromkeys(kinds))
        return ({"type": kinds if kinds[1:] else kinds[0]} if kinds else {}) | schema


def shape_of(schema: Any) -> Shape:
    """Never fails: an output schema is not validated. What is too deep, too large or unreadable is anything."""
    return _Reader(schema).read(schema, 0, ())


def result_shape(tool: Tool, masks: Sequence[Mask]) -> Shape:
    if tool.reply_as != "auto":
        return Shape()
    shape = shape_of(tool.output_schema)
    return _left_of(shape, (), tool.fields_preserved, masks) if masks or tool.fields_preserved else shape


def masks_on(catalog: Catalog, subject: Subject, tool: Tool) -> list[Mask]:
    """Those that may meet this subject's call, whatever its arguments. A chain's result has met its steps' too."""
    masks = []
    for each in _with_steps(catalog, tool, set()):
        for policy in policies_naming(catalog, each):
            if policy.mask_fields and (
                not policy.condition
                or "arguments" in compile_condition(policy.condition).roots
                or CallFacts(subject, each, {}).judge(policy).holds is not False
            ):
                masks += [Mask(field=name) for name in policy.mask_fields]
    return masks


def _with_steps(catalog: Catalog, tool: Tool, seen: set[str]) -> Iterator[Tool]:
    seen.add(tool.name)
    yield tool
    for name in tools_of(catalog.chains.get(tool.name)):
        if name in catalog.tools and name not in seen:
            yield from _with_steps(catalog, catalog.tools[name], seen)


def _left_of(shape: Shape, steps: Steps, preserved: tuple[str, ...], masks: Sequence[Mask]) -> Shape:
    """Each field is tried on the code that trims and masks results, so the two cannot disagree."""

    def is_kept(at: Steps, inner: Shape) -> bool:
        probe = _nested(at, {} if inner.is_any or inner.items or inner.fields is not None else _PROBE)
        return not preserved or bool(trim(probe, preserved, secret=b"", clean=str)[0] == probe)

    if masks and mask(probe := _nested(steps, _PROBE), masks) != probe:
        # Each value within it becomes text. Its choices, default and description could tell what that was.
        if shape.items or shape.fields is not None or shape.is_any:
            return Shape(notes={"description": "masked"})
        return Shape(("string", *(it for it in shape.scalars if it == "null")), notes={"description": "masked"})
    parts: dict[str, Any] = {}
    if shape.items:
        kept = is_kept((*steps, None), shape.items)
        parts["items"] = _left_of(shape.items, (*steps, None), preserved, masks) if kept else Shape()
    if shape.fields is not None:
        parts["fields"] = {
            name: _left_of(inner, (*steps, name), preserved, masks)
            for name, inner in shape.fields.items()
            if is_kept((*steps, name), inner)
        }
    if parts:
        # The keys of a map are unknown, and a default or a description may show the fields that have gone.
        parts |= {"values": None, "notes": {}}
    return replace(shape, **parts)


def _nested(steps: Steps, value: Any) -> Any:
    for step in reversed(steps):
        value = [value] if step is None else {step: value}
    return value


class _Reader:
    def __init__(self, root: Any) -> None:
        self._root, self._left = root, MAX_NODES

    def read(self, schema: Any, depth: int, within: tuple[str, ...]) -> Shape:
        # The top fields are read however large those before them were.
        self._left -= 1
        if not isinstance(schema, dict) or depth > MAX_DEPTH or len(within) > 4 * MAX_DEPTH:
            return Shape()
        notes = {key: schema[key] for key in ("description", "format", "default") if schema.get(key) is not None}
        shape = self._own(schema, depth, within)
        if self._left > 0 or (depth <= 1 and self._left > -MAX_NODES):
            reference = schema.get("$ref")
            if isinstance(reference, str) and reference not in within:
                shape = _both(shape, self.read(resolve(self._root, reference), depth, (*within, reference)))
            for part in _listed(schema.get("allOf")):
                shape = _both(shape, self.read(part, depth, (*within, "")))
            if options := _listed(schema.get("anyOf")) or _listed(schema.get("oneOf")):
                shape = _both(shape, _either([self.read(it, depth, (*within, "")) for it in options]))
        return replace(shape, notes=shape.notes | notes)

    def _own(self, schema: dict[str, Any], depth: int, within: tuple[str, ...]) -> Shape:
        kinds = _listed(schema.get("type")) or [schema.get("type")]
        choices = [schema["const"]] if "const" in schema else _listed(schema.get("enum"))
        named = tuple(dict.fromkeys(it for it in choices if type(it) in (str, int)))
        if named and len(named) <= MAX_CHOICES and all(it is None or type(it) in (str, int) for it in choices):
            return Shape(("null",) * (None in choices), named)
        opens = self._left > 0 or (depth == 0 and self._left > -MAX_NODES)
        items, fields, values = None, None, None
        if "array" in kinds or (kinds == [None] and "items" in schema):
            items = self.read(schema.get("items") if opens else None, depth + 1, within)
        if "object" in kinds or (kinds == [None] and "properties" in schema):
            declared = found if opens and isinstance(found := schema.get("properties"), dict) else {}
            fields = {str(name): self.read(it, depth + 1, within) for name, it in declared.items() if it is not False}
            if opens and not fields and isinstance(others := schema.get("additionalProperties"), dict):
                values = self.read(others, depth + 1, within)
        required = frozenset(name for name in _listed(schema.get("required")) if isinstance(name, str))
        return Shape(tuple(kind for kind in _SCALARS if kind in kinds), (), items, fields, required, values)


def resolve(root: Any, reference: str) -> Any:
    """What a `$ref` within the schema names, or None."""
    node = root
    for part in reference.split("/")[1:]:
        node = node.get(part.replace("~1", "/").replace("~0", "~")) if isinstance(node, dict) else None
    return node if reference.startswith("#") else None


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _both(first: Shape, second: Shape) -> Shape:
    required = first.required | second.required
    if first.fields is None or second.fields is None:
        says_more = first.is_any or second.choices or (first.items and first.items.is_any and second.items)
        return replace(second if says_more else first, required=required, notes=second.notes | first.notes)
    fields = dict(first.fields)
    for name, inner in second.fields.items():
        fields[name] = _both(fields[name], inner) if name in fields else inner
    return replace(first, fields=fields, required=required, values=first.values or second.values)


def _either(options: Sequence[Shape]) -> Shape:
    """Objects are merged into one, which requires what each of them does."""
    if len(options) == 1:
        return options[0]
    if any(option.is_any for option in options):
        return Shape()
    objects = [option for option in options if option.fields is not None]
    by_name: dict[str, list[Shape]] = {}
    for option in objects:
        for name, inner in (option.fields or {}).items():
            by_name.setdefault(name, []).append(inner)
    lists = [option.items for option in options if option.items]
    return Shape(
        scalars=tuple(kind for kind in _SCALARS if any(kind in option.scalars for option in options)),
        choices=tuple(dict.fromkeys(choice for option in options for choice in option.choices)),
        items=_either(lists) if lists else None,
        fields={name: _either(shapes) for name, shapes in by_name.items()} if objects else None,
        required=frozenset.intersection(*(option.required for option in objects)) if objects else frozenset(),
        values=objects[0].values if len(objects) == 1 else None,
        notes=next((option.notes for option in options if option.notes), {}),
    )
