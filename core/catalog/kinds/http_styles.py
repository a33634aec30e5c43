"""How one argument is spelt in a path, query, header or cookie: the styles of OpenAPI."""

import json
from collections.abc import Callable, Iterator
from typing import Any, Literal
from urllib.parse import quote

from pydantic import Field

from core.base.model import Frozen

Style = Literal["simple", "label", "matrix", "form", "spaceDelimited", "pipeDelimited", "tabDelimited", "deepObject"]

_DELIMITERS = {"spaceDelimited": " ", "pipeDelimited": "|", "tabDelimited": "\t"}
# Of the reserved characters, those that cannot end a value or start another.
_HARMLESS_RESERVED = ":/?@!$'()*,"


class Parameter(Frozen):
    place: Literal["path", "query", "header", "cookie", "body"] = Field(alias="in", description="Where it goes.")
    name: str | None = Field(default=None, description="Its name on the wire, if that is not the argument's.")
    style: Style | None = Field(default=None, description="By default `simple` in a path or header, else `form`.")
    explode: bool | None = Field(
        default=None, description="Repeat the name for each item. On by default for `form` and `deepObject`."
    )
    allow_reserved: bool = Field(default=False, description=f"Leave `{_HARMLESS_RESERVED}` unencoded in a query.")
    content_type: str | None = Field(
        default=None, pattern=r"^[ -~]+$", description="A JSON type sends the value as JSON. Also a part's type."
    )
    file: bool = Field(
        default=False, description="Send as a file: a handle, text, or `{filename, content_type, base64}`."
    )

    @property
    def as_json(self) -> bool:
        return self.content_type is not None and is_json_type(self.content_type)


def is_json_type(media_type: str) -> bool:
    return media_type.partition(";")[0].strip().lower().endswith(("/json", "+json"))


def to_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"), allow_nan=False)


def text_of(value: Any) -> str:
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        # JSON Schema takes 7.0 for an integer; a server's parser does not.
        return str(int(value))
    return value if isinstance(value, str) else "" if value is None else to_json(value)


def encoded(text: str) -> str:
    return quote(text, safe="")


def inline(name: str, value: Any, parameter: Parameter, escape: Callable[[str], str]) -> str:
    """For a path or a header."""
    style, explode = parameter.style or "simple", bool(parameter.explode)
    items = _items(to_json(value) if parameter.as_json else value, explode, escape)
    if style == "label":
        return "." + ("." if explode else ",").join(items)
    if style == "matrix":
        if explode and isinstance(value, dict):
            return "".join(f";{item}" for item in items)
        return "".join(
            f";{escape(name)}={item}".removesuffix("=") for item in (items if explode else [",".join(items)])
        )
    return escape(_DELIMITERS[style]).join(items) if style in _DELIMITERS else ",".join(items)


def pairs(name: str, value: Any, parameter: Parameter) -> list[str]:
    """Encoded `name=value` pairs, for a query, a form or a cookie."""
    style = parameter.style or "form"
    explode = style in ("form", "deepObject") if parameter.explode is None else parameter.explode
    safe = _HARMLESS_RESERVED if parameter.allow_reserved else ""

    def escape(text: str) -> str:
        return quote(text, safe=safe)

    if parameter.as_json:
        return [f"{encoded(name)}={escape(to_json(value))}"]
    if style == "deepObject":
        return [f"{encoded(key)}={escape(text_of(item))}" for key, item in _bracketed(name, value)]
    if explode and isinstance(value, dict):
        return [f"{encoded(key)}={escape(text_of(one))}" for key, item in value.items() for one in _listed(item)]
    if explode:
        return [f"{encoded(name)}={escape(text_of(item))}" for item in _listed(value)]
    delimiter = encoded(_DELIMITERS[style]) if style in _DELIMITERS else ","
    items = _items(value, False, escape)
    return [f"{encoded(name)}={delimiter.join(items)}"] if items else []


def _listed(value: Any) -> list[Any]:
    return [item for item in (value if isinstance(value, list) else [value]) if item is not None]


def _items(value: Any, explode: bool, escape: Callable[[str], str]) -> list[str]:
    if not isinstance(value, dict):
        return [escape(text_of(item)) for item in _listed(value)]
    entries = [(escape(key), escape(text_of(item))) for key, item in value.items()]
    return ["=".join(entry) for entry in entries] if explode else [part for entry in entries for part in entry]


def _bracketed(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _bracketed(f"{name}[{key}]", item)
    elif value is not None:
        yield name, value
