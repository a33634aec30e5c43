"""Generates docs/reference.md from the fields of the models, so that the two cannot disagree."""

import json
import sys
from collections.abc import Iterator
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from core.base.settings import Settings
from core.catalog.building import model_in
from core.catalog.chains import Chain
from core.catalog.entries import RouteEntry
from core.catalog.kinds import built_in_kinds
from core.catalog.overlays import Overlay
from core.catalog.scripts import ScriptEntry
from core.catalog.sections import SETTINGS
from core.catalog.selection import Selection
from core.catalog.targets import Target
from core.catalog.tools import Tool

COMMAND = "python -m core.catalog.reference > docs/reference.md"

_WORDS = {"str": "text", "SecretStr": "secret", "int": "integer", "float": "number", "bool": "boolean", "Any": "any"}
_BOUNDS = {"gt": ">", "ge": "≥", "le": "≤", "lt": "<"}


def reference() -> str:
    lines = [
        "# Reference",
        "",
        "Every configuration key and every setting. [Configuration](configuration.md) explains how they fit together.",
        "A tool's `endpoint` is short for a [target and route of its own](configuration.md#the-compact-form), and",
        "`roles` maps [each role to its permissions](access.md#roles-and-permissions).",
        f"This page is generated: `{COMMAND}`.",
    ]
    sections: dict[str, type[BaseModel]] = {"Tools": Tool, "Routes": RouteEntry, "Targets": Target}
    for name, kind in built_in_kinds().items():
        sections |= {f"`{name}` targets": kind.options, f"`{name}` operations": kind.operation}
    sections |= {"`chains`": Chain, "`scripts`": ScriptEntry, "`overlays`": Overlay, "`routing`": Selection}
    sections |= {f"`{name}`": setting.model for name, setting in SETTINGS.items()}
    for title, model in sections.items():
        if rows := list(_rows(model, "")):
            lines += _table(title, "Key", rows)
    variables = [_row(f"AGENT_REACH_{name.upper()}", field) for name, field in Settings.model_fields.items()]
    return "\n".join([*lines, *_table("Settings", "Variable", variables), ""])


def _table(title: str, first: str, rows: list[str]) -> list[str]:
    return ["", f"## {title}", "", f"| {first} | Type | Default | Meaning |", "|---|---|---|---|", *rows]


def _rows(model: type[BaseModel], prefix: str) -> Iterator[str]:
    for name, field in model.model_fields.items():
        if (model, name) == (Target, "options") or field.exclude:
            continue
        key = prefix + (field.alias or name)
        yield _row(key, field)
        if inner := model_in(field.annotation):
            step = {"tuple": "[]", "list": "[]", "dict": ".NAME"}.get(getattr(field.annotation, "__name__", ""), "")
            yield from _rows(inner, f"{key}{step}.")


def _row(key: str, field: FieldInfo) -> str:
    bounds = [
        f"{sign} {getattr(it, name):,}" for it in field.metadata for name, sign in _BOUNDS.items() if hasattr(it, name)
    ]
    cells = (f"`{key}`", ", ".join([_type(field.annotation), *bounds]), _default(field), field.description or "")
    return f"| {' | '.join(cell.replace('|', '&#124;') for cell in cells)} |"


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    default = field.get_default(call_default_factory=True)
    if isinstance(default, BaseModel) or default in (None, "", (), {}):
        return ""
    value = to_jsonable_python(default)
    return f"`{value if isinstance(value, str) else json.dumps(value)}`"


def _type(annotation: Any) -> str:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _type(arguments[0])
    if origin is Literal:
        return ", ".join(f"`{value}`" for value in arguments)
    if origin in (Union, UnionType):
        return " or ".join(_type(member) for member in arguments if member is not NoneType)
    if origin in (tuple, list):
        return f"list of {_type(arguments[0])}"
    if origin is dict or model_in(annotation):
        return "mapping"
    return _WORDS.get(annotation.__name__, str(annotation.__name__).lower())


if __name__ == "__main__":
    sys.stdout.buffer.write(reference().encode())
