"""A form for a tool's arguments, and the arguments from a form."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from app.api.middleware import check_json
from core.base.errors import InvalidRequest

_NUMBER = re.compile(r"([+-]?)(\d+)?(\.\d+)?([eE][+-]?\d+)?", re.ASCII)


@dataclass(frozen=True)
class Field:
    name: str
    # `string`, `number`, `integer`, or another type whose value is typed as JSON.
    type: str
    required: bool
    description: str
    choices: list[Any]
    title: str = ""
    default: Any = None
    # What to show for each choice, where the schema names them.
    labels: tuple[str, ...] = ()
    # For a list, the schema of what it holds.
    items: Any = None

    @property
    def key(self) -> str:
        return f"argument.{self.name}"

    @property
    def options(self) -> list[tuple[str, Any]]:
        return list(zip(map(json.dumps, self.choices), self.labels or self.choices, strict=False))

    @property
    def suggested(self) -> str:
        """Its default, as it would be typed."""
        if self.default is None:
            return ""
        return str(self.default) if self.type == "string" and not self.choices else json.dumps(self.default)

    def read(self, text: str) -> Any:
        if self.type == "string" and not self.choices:
            return text
        # People type `+5`, `.5` and `007`, which JSON does not allow.
        if (number := _NUMBER.fullmatch(text.strip())) and (number[2] or number[3]):
            text = f"{number[1].strip('+')}{(number[2] or '').lstrip('0') or 0}{number[3] or ''}{number[4] or ''}"
        elif self.type in ("number", "integer") and not self.choices:
            raise InvalidRequest(f"{self.name}: give a number, such as 1200.")
        return read_json(self.name, text)


def fields_of(schema: Mapping[str, Any]) -> list[Field]:
    fields = []
    for name, given in schema.get("properties", {}).items():
        rule = given if isinstance(given, dict) else {}
        kinds = [option.get("type") for option in rule.get("anyOf", ()) if isinstance(option, dict)]
        named = rule.get("type", kinds)
        kinds = [kind for kind in ([named] if isinstance(named, str) else named) if kind != "null"]
        kind = kinds[0] if len(kinds) == 1 and isinstance(kinds[0], str) else "JSON"
        choices = rule.get("enum") or ([True, False] if kind == "boolean" else [])
        labels = tuple(map(str, rule.get("enumNames") or ()))
        if (titled := rule.get("oneOf")) and all(isinstance(it, dict) and "const" in it for it in titled):
            choices, labels = [it["const"] for it in titled], tuple(str(it.get("title", it["const"])) for it in titled)
        texts = {key: str(rule.get(key, "")) for key in ("title", "description")}
        required = name in schema.get("required", ())
        fields.append(
            Field(
                name,
                kind,
                required,
                choices=choices,
                default=rule.get("default"),
                labels=labels,
                items=rule.get("items"),
                **texts,
            )
        )
    return fields


def arguments_from(schema: Mapping[str, Any], form: Mapping[str, str]) -> Any:
    """An empty field is left out."""
    if "json" in form:
        return read_json("arguments", form["json"].strip() or "{}")
    return {field.name: field.read(form[field.key]) for field in fields_of(schema) if form.get(field.key)}


def read_json(name: str, text: str) -> Any:
    try:
        # Then within a list, as it will be within a body: the door looks for overflow only inside one.
        for body in (text, f"[{text}]"):
            check_json(body.encode())
    except InvalidRequest as error:
        raise InvalidRequest(f"{name}: {error.message.replace('The body', 'This')}") from None
    return json.loads(text)
