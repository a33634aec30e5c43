"""Finding and changing one argument in a schema, also where `allOf`, `$ref` or their like declare it."""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any
from urllib.parse import unquote

Schema = dict[str, Any]

_BRANCHES = ("allOf", "anyOf", "oneOf")
_CONDITIONAL = ("then", "else")


def declarations(schema: Schema) -> dict[str, list[Any]]:
    """Each argument, with the schemas that are given for it."""
    found: dict[str, list[Any]] = {}
    for part in _parts(schema, schema, _BRANCHES + _CONDITIONAL):
        for name, own in part.get("properties", {}).items():
            found.setdefault(name, []).append(own)
        for name in part.get("required", ()):
            found.setdefault(name, [])
    return found


def always_required(schema: Schema) -> set[str]:
    return {name for part in _parts(schema, schema, ("allOf",)) for name in part.get("required", ())}


def is_closed(schema: Schema) -> bool:
    """Whether it surely refuses the arguments that it does not declare."""
    parts = _parts(schema, schema, ("allOf",))
    return any(part.get("additionalProperties") is False and "patternProperties" not in part for part in parts)


def admitting(schema: Schema, names: Collection[str]) -> Schema:
    """One that takes these undeclared arguments too, whatever it says of undeclared ones."""

    def edit(part: Schema) -> Schema:
        if part.keys() & {"additionalProperties", "unevaluatedProperties"}:
            return part | {"properties": part.get("properties", {}) | {name: {} for name in sorted(names)}}
        return dict(part)

    result: Schema = _rebuilt(schema, schema, edit, ()) if names else schema
    return result


def edited(
    schema: Schema, *, removed: Collection[str], optional: Collection[str], notes: Mapping[str, Schema]
) -> Schema:
    """A copy without some arguments, with others no longer required, and with `notes` added to their schemas."""

    def edit(part: Schema) -> Schema:
        part = dict(part)
        if "oneOf" in part and "anyOf" not in part and (removed or optional):
            # What told its branches apart may be gone. Calls are still checked against the whole schema.
            part["anyOf"] = part.pop("oneOf")
        if "properties" in part:
            part["properties"] = {
                name: (own if isinstance(own, dict) else {}) | notes[name]
                if name in notes and own is not False
                else own
                for name, own in part["properties"].items()
                if name not in removed
            }
        if required := [name for name in part.pop("required", ()) if name not in removed and name not in optional]:
            part["required"] = required
        if needs := part.pop("dependentRequired", None):
            given = {*removed, *optional}
            part["dependentRequired"] = {
                name: [it for it in others if it not in given] for name, others in needs.items() if name not in removed
            }
        return part

    result: Schema = _rebuilt(schema, schema, edit, ())
    # An argument that only `required` or a placeholder names has no schema yet to hold its note.
    declared = declarations(result) if notes else {}
    if bare := {name: note for name, note in notes.items() if not declared.get(name)}:
        result["properties"] = result.get("properties", {}) | bare
    return result


def _parts(part: Any, root: Schema, keys: tuple[str, ...], seen: tuple[str, ...] = ()) -> Iterator[Schema]:
    """The schemas that describe the arguments as a whole."""
    if not isinstance(part, dict):
        return
    yield part
    if (target := _referenced(part, root, seen)) is not None:
        yield from _parts(target, root, keys, (*seen, part["$ref"]))
    for key in keys:
        for branch in part.get(key, ()) if key in _BRANCHES else [part.get(key)]:
            yield from _parts(branch, root, keys, seen)


def _rebuilt(part: Any, root: Schema, edit: Callable[[Schema], Schema], seen: tuple[str, ...]) -> Any:
    if not isinstance(part, dict):
        return part
    new = edit(part)
    for key in new.keys() & _BRANCHES:
        new[key] = [_rebuilt(branch, root, edit, seen) for branch in new[key]]
    for key in part.keys() & _CONDITIONAL:
        new[key] = _rebuilt(part[key], root, edit, seen)
    if (target := _referenced(part, root, seen)) is not None:
        # A copy, since nested values may refer to the same definition.
        new["allOf"] = [*new.get("allOf", ()), _rebuilt(target, root, edit, (*seen, new.pop("$ref")))]
        if part is root:
            _drop_if_unused(new, part["$ref"])
    return new


def _drop_if_unused(schema: Schema, reference: str) -> None:
    group, _, name = reference.removeprefix("#/").partition("/")
    if group in ("$defs", "definitions") and name in schema[group] and reference not in repr(schema):
        schema[group] = {key: value for key, value in schema[group].items() if key != name}


def _referenced(part: Schema, root: Schema, seen: tuple[str, ...]) -> Schema | None:
    reference = part.get("$ref")
    if not isinstance(reference, str) or not reference.startswith("#/") or reference in seen:
        return None
    found: Any = root
    for key in unquote(reference[2:]).split("/"):
        found = found.get(key.replace("~1", "/").replace("~0", "~")) if isinstance(found, dict) else None
    return found if isinstance(found, dict) else None
