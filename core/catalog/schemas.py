"""Tools' schemas: the short form, and checking arguments against them."""

import json
import re
import weakref
from collections.abc import Mapping
from functools import lru_cache
from itertools import islice
from typing import Any

import jsonschema_rs

from core.base.errors import InvalidArguments, pointer_to
from core.catalog.documents import KeyPath, Numeral, as_flag, as_number, as_text
from core.catalog.problems import suggestion
from core.catalog.tools import Tool

MAX_REPORTED = 5
# Of arguments whose every fault is looked for. The validator builds all errors before it yields one.
MAX_EXPLAINED_VALUES = 2000
_ALTERNATIVES = re.compile(r'"(?:any|one)Of":')

SCHEMA_MAPS = frozenset({"properties", "patternProperties", "dependentSchemas", "$defs", "definitions"})
SCHEMA_LISTS = frozenset({"allOf", "anyOf", "oneOf", "prefixItems"})
SUBSCHEMAS = frozenset(
    {"items", "additionalProperties", "additionalItems", "unevaluatedProperties", "unevaluatedItems"}
    | {"not", "if", "then", "else", "contains", "propertyNames"}
)
BOUNDS = frozenset(
    {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minLength", "maxLength"}
    | {"minItems", "maxItems", "minProperties", "maxProperties", "minContains", "maxContains"}
)
VALUES = frozenset({"enum", "const", "default", "example", "examples"})
KEYWORDS = frozenset(
    {*SCHEMA_MAPS, *SCHEMA_LISTS, *SUBSCHEMAS, *BOUNDS, *VALUES}
    | {"type", "required", "description", "title", "format", "pattern", "uniqueItems", "dependentRequired", "$ref"}
    | {"deprecated", "readOnly", "writeOnly", "contentEncoding", "contentMediaType", "nullable", "$comment"}
)
TYPES = {
    **{name: name for name in ("string", "integer", "number", "boolean", "array", "object", "null")},
    **{"str": "string", "text": "string", "int": "integer", "long": "integer", "bool": "boolean", "list": "array"},
    **{"float": "number", "double": "number", "decimal": "number", "dict": "object", "map": "object"},
}


class BadSchema(ValueError):
    def __init__(self, message: str, path: KeyPath = ()) -> None:
        super().__init__(message)
        self.path = path


def is_json_schema(schema: Mapping[str, Any]) -> bool:
    return isinstance(schema.get("type"), str) or any(key in schema for key in ("anyOf", "oneOf", "allOf", "$ref"))


def to_json_schema(schema: Mapping[str, Any]) -> dict[str, Any]:
    """Either form as JSON Schema. Raises `BadSchema`."""
    if is_json_schema(schema):
        return dict(_clean(schema, (), short=False))
    return {"type": "object", **(_fields(schema, (), short=True) if schema else {})}


def check_input_schema(schema: dict[str, Any]) -> None:
    if schema.get("type", "object") != "object":
        raise BadSchema("arguments are an object; for an argument named type, write `type: {type: …}`", ("type",))
    try:
        _compiled(json.dumps(schema))
    except jsonschema_rs.ValidationError as error:
        if error.kind.name == "$ref":
            raise BadSchema(f"a $ref must point into this schema, and is never fetched: {error.message}") from None
        raise BadSchema(f"not valid JSON Schema: {error.message[:300]}", tuple(error.instance_path)) from None
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        raise BadSchema(f"not valid JSON Schema: {str(error)[:300]}") from None


def typed(value: Any, schema: Any) -> Any:
    """A value from a file, with each numeral as the text or the number that the schema asks for."""
    schema = schema if isinstance(schema, dict) else {}
    if isinstance(value, dict):
        return {key: typed(item, schema.get("properties", {}).get(key)) for key, item in value.items()}
    if isinstance(value, list):
        return [typed(item, schema.get("items")) for item in value]
    types = schema.get("type") or ()
    if types in ("string", ["string", "null"]):
        return as_text(value)
    if isinstance(value, Numeral):
        return value.number if "number" in types or "integer" in types else str(value)
    return value


def fits(tool: Tool, arguments: Mapping[str, Any]) -> bool:
    try:
        return _validator_of(tool).is_valid(arguments)
    except ValueError:
        return False


def validate_arguments(tool: Tool, arguments: Mapping[str, Any]) -> None:
    """Raise `InvalidArguments`, naming fields but never their values, which may be due for masking."""
    validator = _validator_of(tool)
    try:
        if validator.is_valid(arguments):
            return
        causes = _causes(validator, tool, arguments)
    except ValueError:
        causes = [("", "they hold something that is not valid JSON, or are nested too deeply")]
    message = f"The arguments do not fit {tool.name}: {'; '.join(cause for _, cause in causes)}."
    raise InvalidArguments(message, fields={pointer: cause for pointer, cause in causes if pointer})


def has_more_values(value: Any, most: int) -> bool:
    """At any depth. It looks at no more than `most`."""
    waiting = [value]
    while waiting:
        if isinstance(item := waiting.pop(), dict | list):
            if (most := most - len(item)) < 0:
                return True
            waiting += item.values() if isinstance(item, dict) else item
    return False


def _causes(validator: jsonschema_rs.Validator, tool: Tool, arguments: Mapping[str, Any]) -> list[tuple[str, str]]:
    """Each with the pointer to its value."""
    if not has_more_values(arguments, MAX_EXPLAINED_VALUES):
        return [
            (_pointer(error), _cause(error, tool)) for error in islice(validator.iter_errors(arguments), MAX_REPORTED)
        ]
    # Even the first error of a schema with alternatives holds every error of each.
    if not _ALTERNATIVES.search(json.dumps(tool.input_schema)):
        try:
            validator.validate(arguments)
        except jsonschema_rs.ValidationError as error:
            return [(_pointer(error), _cause(error, tool))]
    return [("", f"with over {MAX_EXPLAINED_VALUES:,} values, they are too many to say where. Send fewer to find out")]


def _pointer(error: jsonschema_rs.ValidationError) -> str:
    missing = [error.kind.property] if isinstance(error.kind, jsonschema_rs.ValidationErrorKind.Required) else []
    return pointer_to([str(key)[:100] for key in (*error.instance_path, *missing)])


def _cause(error: jsonschema_rs.ValidationError, tool: Tool) -> str:
    path = "".join(f"[{key}]" if isinstance(key, int) else f".{key[:100]}" for key in error.instance_path)
    match error.kind:
        case jsonschema_rs.ValidationErrorKind.Required(property=name):
            return f"'{f'{path}.{name}'.lstrip('.')}' is required"
        case jsonschema_rs.ValidationErrorKind.AdditionalProperties(unexpected=names):
            hint = "" if path else suggestion(names[0][:100], tool.input_schema.get("properties", ()))
            return f"'{f'{path}.{names[0][:100]}'.lstrip('.')}' is not a known field{hint.rstrip('?')}"
        case jsonschema_rs.ValidationErrorKind.Enum(options=options):
            return f"'{path.lstrip('.')}' must be one of {json.dumps(options, ensure_ascii=False)[:500]}"
    return f"'{path.lstrip('.')}': {error.message[:300]}" if path else error.message[:300]


# Tools are not hashable, and serialising a schema for each call would cost more than validating against it.
_by_tool: dict[int, jsonschema_rs.Validator] = {}


def _validator_of(tool: Tool) -> jsonschema_rs.Validator:
    validator = _by_tool.get(id(tool))
    if validator is None:
        validator = _by_tool[id(tool)] = _compiled(json.dumps(tool.input_schema))
        weakref.finalize(tool, _by_tool.pop, id(tool), None)
    return validator


@lru_cache(maxsize=8192)
def _compiled(schema: str) -> jsonschema_rs.Validator:
    return jsonschema_rs.validator_for(json.loads(schema), offline=True, validate_formats=False, mask="the value")


def _fields(fields: Mapping[str, Any], path: KeyPath, short: bool) -> dict[str, Any]:
    properties, required = {}, []
    for name, spec in fields.items():
        if spec is None or isinstance(spec, str):
            spec = {"type": spec} if spec else {}
        elif short and not isinstance(spec, dict):
            raise BadSchema(
                f"'{name}' should be like {{type: string}}; JSON Schema needs `type: object`", (*path, name)
            )
        if isinstance(spec, dict) and as_flag(spec.get("required")):
            required.append(name)
        properties[name] = _clean(spec, (*path, name), short)
    return {"properties": properties, "required": required} if required else {"properties": properties}


def _clean(schema: Any, path: KeyPath, short: bool) -> Any:
    if isinstance(schema, list):
        return [_clean(item, (*path, index), short) for index, item in enumerate(schema)]
    if isinstance(schema, str):
        schema = {"type": schema}
    if not isinstance(schema, dict):
        return schema
    clean: dict[str, Any] = {}
    required: list[Any] = []
    for key, value in schema.items():
        if short and key not in KEYWORDS and not key.startswith("x-"):
            hint = "; JSON Schema needs `type: object`" if path == ("properties",) else suggestion(key, KEYWORDS)
            raise BadSchema(f"unknown key '{key}'{hint}", (*path, key))
        if key == "type":
            clean[key] = _type(value, (*path, key))
        elif key == "required":
            if as_flag(value) is None and value is not None:
                required += map(as_text, value if isinstance(value, list) else [value])
        elif key in SCHEMA_MAPS and isinstance(value, dict):
            fields = _fields(value, (*path, key), short)
            clean[key] = fields["properties"]
            required += fields.get("required", ()) if key == "properties" else ()
        elif key in SUBSCHEMAS or key in SCHEMA_LISTS:
            clean[key] = _clean(value, (*path, key), short)
        elif key in BOUNDS:
            clean[key] = as_number(value)
        elif key in ("description", "title", "pattern"):
            clean[key] = as_text(value) or ""
        else:
            clean[key] = value if key in VALUES else typed(value, None)
    if required:
        clean["required"] = list(dict.fromkeys(map(str, required)))
    if clean.get("nullable") is True and isinstance(clean.get("type"), str):
        clean["type"] = [clean["type"], "null"]
        del clean["nullable"]
    for key in VALUES & clean.keys():
        clean[key] = typed(clean[key], {"items": clean} if key in ("enum", "examples") else clean)
    return clean


def _type(name: Any, path: KeyPath) -> Any:
    if isinstance(name, list):
        return [_type(item, path) for item in name]
    word = "null" if name is None else str(name).lower()
    if word not in TYPES:
        hint = suggestion(word, TYPES.values()) or "; use string, integer, number, boolean, array or object"
        raise BadSchema(f"unknown type '{word[:100]}'{hint}", path)
    return TYPES[word]
