"""The schemas within a tool's, each of which can be asked whether a value fits it."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NoReturn, TypeVar
from urllib.parse import quote, unquote

import jsonschema_rs

from core.catalog.schemas import SCHEMA_LISTS, SUBSCHEMAS
from core.catalog.tools import Tool

Kind = TypeVar("Kind", str, list[Any], dict[str, Any])

_ROOT = "json-schema:///agent-reach/arguments"


@dataclass(frozen=True)
class Part:
    """A schema within a tool's. Its methods give an empty list for what is not there."""

    node: Any
    pointer: str
    root: dict[str, Any]
    # Checks `{pointer: value}`, for any part of `root`.
    validator: jsonschema_rs.Validator

    def fits(self, value: Any) -> bool:
        return self.validator.is_valid({self.pointer: value})

    def get(self, keyword: str, kind: type[Kind]) -> Kind:
        found = self.node.get(keyword) if isinstance(self.node, dict) else None
        return found if isinstance(found, kind) else kind()

    def at(self, *keys: str | int) -> list["Part"]:
        node, pointer = self.node, self.pointer
        for key in keys:
            if isinstance(node, list) and str(key).isdecimal() and int(key) < len(node):
                node = node[int(key)]
            elif isinstance(node, dict) and key in node:
                node = node[key]
            else:
                return []
            pointer += "/" + str(key).replace("~", "~0").replace("/", "~1")
        return [Part(node, pointer, self.root, self.validator)]

    def each(self, keyword: str) -> list["Part"]:
        return [part for index in range(len(self.get(keyword, list))) for part in self.at(keyword, index)]

    def referred(self) -> list["Part"]:
        start, *keys = unquote(self.get("$ref", str)).split("/")
        whole = Part(self.root, "#", self.root, self.validator)
        return whole.at(*(key.replace("~1", "/").replace("~0", "~") for key in keys)) if start == "#" else []


def whole_schema(tool: Tool) -> Part:
    """The first use compiles it again, so call this in a thread."""
    return _whole(json.dumps(tool.input_schema))


@lru_cache(maxsize=128)
def _whole(text: str) -> Part:
    """One validator for all parts. One for each would compile all that it refers to, and can take gigabytes."""
    schema = json.loads(text)
    whole = Part(schema, "#", schema, jsonschema_rs.validator_for({}))
    references: dict[str, Any] = {}
    waiting = [whole]
    while waiting:
        if (part := waiting.pop()).pointer not in references and isinstance(part.node, dict | bool):
            references[part.pointer] = {"$ref": f"{_ROOT}#{quote(part.pointer[1:])}"}
            waiting += (*part.referred(), *_below(part))
    registry = jsonschema_rs.Registry([(_ROOT, schema)], retriever=_never_fetch)
    validator = jsonschema_rs.validator_for(
        {"properties": references}, registry=registry, offline=True, validate_formats=False
    )
    return replace(whole, validator=validator)


def _below(part: Part) -> Iterator[Part]:
    for keyword in part.node if isinstance(part.node, dict) else ():
        if keyword in ("properties", "patternProperties"):
            yield from (below for name in part.get(keyword, dict) for below in part.at(keyword, name))
        elif keyword in SCHEMA_LISTS or keyword in SUBSCHEMAS:
            yield from part.each(keyword) or part.at(keyword)


def _never_fetch(uri: str) -> NoReturn:
    raise ValueError(f"{uri} is outside the schema")
