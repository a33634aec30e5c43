"""Which changes to a tool can make a call fail that works today, or take away what a caller reads."""

from collections.abc import Iterator
from typing import Any

from core.catalog.majors import major_of
from core.catalog.tools import Tool
from core.chains.expressions import is_literal
from core.policy.patterns import split_path

_FLOORS = ("minimum", "exclusiveMinimum", "minLength", "minItems", "minProperties")
_CEILINGS = ("maximum", "exclusiveMaximum", "maxLength", "maxItems", "maxProperties")
# Whether a change to one of these narrows cannot be told cheaply, so it counts as if it did.
_OPAQUE = ["const", "pattern", "multipleOf", "uniqueItems", "anyOf", "oneOf", "allOf", "not", "if", "then", "else"]
_OPAQUE += ["$ref", "prefixItems", "dependentRequired"]


def breaks(old: Tool, new: Tool | None) -> Iterator[str]:
    if old.state == "retired":
        return
    if new is None:
        yield "it is removed"
        return
    if new.state == "retired":
        yield "it is retired" + (f"; its successor is {new.successor}" if new.successor else "")
        return
    if major_of(old.version) != major_of(new.version):
        yield f"its version goes from {old.version} to {new.version}"
    if needed := sorted(set(new.permissions) - set(old.permissions)):
        yield f"it now needs the permission {', '.join(needed)}"
    if old.action not in (new.action, "invoke_tool"):
        yield f"its action is no longer {old.action}"
    if old.idempotency != new.idempotency and (old.is_read or new.idempotency == "none"):
        yield f"it is no longer {old.idempotency}"
    yield from _narrowed(old.input_schema, new.input_schema, "")
    yield from _preset(old, new)
    yield from _dropped(old.output_schema, new.output_schema, "")
    if new.fields_preserved and not old.fields_preserved:
        yield f"its result now keeps only {', '.join(new.fields_preserved)}"
    elif new.fields_preserved:
        kept = [split_path(path) for path in new.fields_preserved]
        for path in old.fields_preserved:
            if not any(split_path(path)[: len(start)] == start for start in kept):
                yield f"its result no longer keeps {path}"


def _preset(old: Tool, new: Tool) -> Iterator[str]:
    if new.presets is None:
        return
    reserved, fixed = (old.presets.reserved, old.presets.fixed) if old.presets else (frozenset(), {})
    # A declared argument is reported as removed.
    for name in sorted(new.presets.reserved - reserved - old.input_schema.get("properties", {}).keys()):
        yield f"the argument {name} is no longer accepted"
    for name, value in new.presets.fixed.items():
        if not is_literal(value) and value != fixed.get(name):
            yield "it now takes a value from the user or caller, and refuses calls that have none"
            return


def _narrowed(old: Any, new: Any, path: str) -> Iterator[str]:
    if old == new or old is False or new is True:
        return
    what = f"the argument {path}" if path else "the arguments"
    if not isinstance(new, dict):
        yield f"{what} is no longer accepted"
        return
    old = old if isinstance(old, dict) else {}
    if "type" in new and not ("type" in old and _types(old) <= _types(new)):
        yield f"{what} must now be of type {_shown(new['type'])}"
    if "enum" in new and ("enum" not in old or any(value not in new["enum"] for value in old["enum"])):
        yield f"{what} takes fewer values"
    for key in (*_FLOORS, *_CEILINGS):
        if key in new and (key not in old or (new[key] > old[key] if key in _FLOORS else new[key] < old[key])):
            yield f"{what} now has {key} {new[key]}"
    for key in _OPAQUE:
        if key in new and new[key] != old.get(key):
            yield f"{what} has another {key}"
    if new.get("additionalProperties") is False and old.get("additionalProperties") is not False:
        yield f"{what} may no longer have undeclared keys"
    for name in new.get("required", ()):
        if name not in old.get("required", ()):
            yield f"the argument {_join(path, name)} is now required"
    for group in ("properties", "$defs", "definitions"):
        for name, schema in old.get(group, {}).items():
            if name in new.get(group, {}):
                yield from _narrowed(schema, new[group][name], _join(path, name))
            elif group == "properties":
                yield f"the argument {_join(path, name)} is removed"
    if isinstance(new.get("items"), dict):
        yield from _narrowed(old.get("items", {}), new["items"], f"{path}[]")


def _dropped(old: Any, new: Any, path: str) -> Iterator[str]:
    """An output schema is not validated, so it may have any shape."""
    if old == new or not isinstance(old, dict) or not isinstance(new, dict):
        return
    if "type" in old and "type" in new and not _types(new) <= _types(old):
        yield f"the result{path and f' field {path}'} is now of type {_shown(new['type'])}"
    before, after = (it if isinstance(it := schema.get("properties"), dict) else {} for schema in (old, new))
    for name, schema in before.items():
        if name in after:
            yield from _dropped(schema, after[name], _join(path, name))
        else:
            yield f"the result field {_join(path, name)} is removed"
    yield from _dropped(old.get("items"), new.get("items"), f"{path}[]")


def _types(schema: dict[str, Any]) -> set[str]:
    types = set(map(str, schema["type"] if isinstance(schema["type"], list) else [schema["type"]]))
    return types | {"integer"} if "number" in types else types


def _shown(types: Any) -> str:
    return " or ".join(map(str, types)) if isinstance(types, list) else str(types)


def _join(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name
