"""`{"$file": ID}`: how arguments name a stored file, and how a schema offers that."""

import base64
import re
import secrets
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from typing import Any

from pydantic_core import from_json

KEY = "$file"
ID = re.compile(r"file_[a-z2-7]{32}")
# What a caller may say beside the id, in place of the file's own.
_OVERRIDES = ("filename", "content_type")
_MAX_TEXT = 2000
_SCHEMA = {
    "type": "object",
    "properties": {name: {"type": "string"} for name in (KEY, *_OVERRIDES)},
    "required": [KEY],
    "additionalProperties": False,
}
HELP = 'A stored file is given as {"$file": "ID"}.'


def new_file_id() -> str:
    return f"file_{base64.b32encode(secrets.token_bytes(20)).decode().lower()}"


def is_handle(value: Any) -> bool:
    return isinstance(value, dict) and isinstance(value.get(KEY), str)


def with_handles(arguments: Mapping[str, Any], places: Collection[str]) -> dict[str, Any]:
    """Each other way to point at a stored file becomes its handle, or the pointer itself would be uploaded as text."""
    return {name: _plain(value) if name in places else value for name, value in arguments.items()}


def _plain(value: Any) -> Any:
    return [_handle_of(item) or item for item in value] if isinstance(value, list) else _handle_of(value) or value


def _handle_of(value: Any) -> dict[str, Any] | None:
    """From an id, a result's description of a file, either of them as JSON text, or either in place of content."""
    if isinstance(value, str):
        if ID.fullmatch(value):
            return {KEY: value}
        if len(value) <= _MAX_TEXT and value.lstrip().startswith("{") and ID.search(value):
            with suppress(ValueError):
                return _handle_of(from_json(value))
    elif isinstance(value, dict):
        for name in (KEY, "file", "base64", "text"):
            if inner := _handle_of(value.get(name)):
                return inner | {key: value[key] for key in _OVERRIDES if value.get(key)}
    return None


def handles_at(arguments: Mapping[str, Any], places: Collection[str]) -> list[str]:
    values = (arguments[name] for name in places if name in arguments)
    return [it[KEY] for value in values for it in (value if isinstance(value, list) else [value]) if is_handle(it)]


def handles_in(value: Any) -> Iterator[str]:
    """At any depth. Only ids of the gateway's own form count: `$file` may also be a target's word."""
    if is_handle(value) and ID.fullmatch(value[KEY]):
        yield value[KEY]
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from handles_in(item)


def offering_handles(schema: dict[str, Any], places: Collection[str]) -> dict[str, Any]:
    """A tool's input schema, in which those arguments may also be handles."""
    properties = schema.get("properties", {})
    offered = {name: _offering(properties[name]) for name in places if isinstance(properties.get(name), dict)}
    return {**schema, "properties": {**properties, **offered}} if offered else schema


def _offering(schema: dict[str, Any]) -> dict[str, Any]:
    description = f"{schema.get('description', '')} {HELP}".strip()
    own = {key: value for key, value in schema.items() if key != "description"}
    if schema.get("type") == "array":
        items = schema.get("items")
        return {**own, "items": _or_handle(items) if isinstance(items, dict) else {}, "description": description}
    return {**_or_handle(own), "description": description}


def _or_handle(schema: dict[str, Any]) -> dict[str, Any]:
    # A limit on the content could not be held against a file.
    if not schema or schema.keys() & {"enum", "const", "pattern", "maxLength"}:
        return schema
    if "anyOf" in schema and "type" not in schema:
        # First, as discovery's example of a call takes the first.
        return {**schema, "anyOf": [_SCHEMA, *schema["anyOf"]]}
    return {"anyOf": [schema, _SCHEMA]}
