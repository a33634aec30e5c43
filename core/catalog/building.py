"""Values from a file to models: obvious spellings are accepted, and every other fault is reported at its line."""

import re
from collections.abc import Iterable, Mapping
from copy import deepcopy
from functools import cache
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from core.catalog.documents import KeyPath, as_text
from core.catalog.places import Findings, Place
from core.catalog.problems import suggestion

Model = TypeVar("Model", bound=BaseModel)

_MAX_RESPELLINGS = 4
_EXPECTED = {"model_type": "a mapping of keys", "dict_type": "a mapping of keys", "tuple_type": "a list"}


@cache
def keys_of(model: type[BaseModel]) -> frozenset[str]:
    return frozenset(field.alias or name for name, field in model.model_fields.items() if not field.exclude)


def unknown_key(key: str, known: Iterable[str]) -> str:
    return f"unknown key '{key}'{suggestion(key, known)}"


def build(model: type[Model], data: Any, place: Place, findings: Findings, also: Iterable[str] = ()) -> Model | None:
    """`also` names further keys that may stand at this place, for suggestions."""
    for attempt in range(_MAX_RESPELLINGS + 1):
        try:
            return model.model_validate(data)
        except ValidationError as invalid:
            errors = invalid.errors(include_url=False)
        if attempt == _MAX_RESPELLINGS:
            break
        # YAML aliases share values between entries.
        data = deepcopy(data)
        if not sum(_respell(data, error) for error in errors):
            break
    reported: set[KeyPath] = set()
    for error in errors:
        path = _path_in(data, error)
        inner = any(other["loc"][: len(path)] == path != other["loc"] for other in errors[:100])
        # A union fails once for each member, and a list whose only item failed is "too short" as well.
        if path not in reported and not (error["type"] == "too_short" and inner):
            reported.add(path)
            findings.error(place.at(*path), _message(model, error, path, also))
    return None


def _path_in(data: Any, error: ErrorDetails) -> KeyPath:
    """The error's location without the names of union members."""
    path: list[str | int] = []
    for key in error["loc"]:
        if (isinstance(data, dict) and key in data) or (isinstance(data, list) and isinstance(key, int)):
            data = data[key]  # type: ignore[index]
            path.append(key)
    return (*path, error["loc"][-1]) if error["type"] == "missing" else tuple(path)


def _respell(data: Any, error: ErrorDetails) -> bool:
    path = _path_in(data, error)
    if not path or error["type"] in ("missing", "extra_forbidden"):
        return False
    for key in path[:-1]:
        data = data[key]
    key, value = path[-1], data[path[-1]]
    if value is not error["input"] and value != error["input"]:
        return False
    if value is None and isinstance(data, dict):
        del data[key]
    elif error["type"] == "string_type" and isinstance(value, bool | int | float):
        data[key] = as_text(value)
    elif error["type"] in ("tuple_type", "list_type") and value is not None:
        data[key] = [value]
    elif error["type"] == "literal_error" and isinstance(value, str):
        choices = {_folded(choice): choice for choice in re.findall(r"'([^']*)'", error["ctx"]["expected"])}
        if _folded(value) not in choices:
            return False
        data[key] = choices[_folded(value)]
    else:
        return False
    return True


def _folded(word: str) -> str:
    return re.sub(r"[-_\s]", "", word).lower()


def _message(model: type[BaseModel], error: ErrorDetails, path: KeyPath, also: Iterable[str]) -> str:
    # The value is never quoted: it may be a credential.
    name = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in path).lstrip(".")
    if error["type"] == "extra_forbidden":
        known = {*keys_of(_model_at(model, path[:-1])), *(also if len(path) == 1 else ())}
        return unknown_key(str(path[-1]), known)
    if error["type"] == "missing":
        return f"the key '{name}' is missing"
    if error["type"] in _EXPECTED:
        cause = f"should be {_EXPECTED[error['type']]}"
    elif error["type"] == "string_pattern_mismatch" and (meaning := _description(model, path)):
        cause = f"has the wrong form. {meaning}"
    else:
        cause = error["msg"].removeprefix("Value error, ").removeprefix("Input ")
    return f"{name}: {cause}" if name else cause


def _description(model: type[BaseModel], path: KeyPath) -> str | None:
    field = _fields(_model_at(model, path[:-1])).get(path[-1])
    return field.description if field else None


def _fields(model: type[BaseModel]) -> Mapping[str | int, Any]:
    return {field.alias or name: field for name, field in model.model_fields.items()}


def _model_at(model: type[BaseModel], path: KeyPath) -> type[BaseModel]:
    for key in path:
        if field := _fields(model).get(key):
            model = model_in(field.annotation) or model
    return model


def model_in(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(model_in, get_args(annotation))), None)
