"""Sample arguments for a schema, to show a model the shape of a call."""

import math
from typing import Any

from core.discovery.shapes import resolve

MAX_DEPTH = 12
MAX_VALUES = 200
FORMATS = {
    "date": "2030-01-31",
    "date-time": "2030-01-31T09:00:00Z",
    "time": "09:00:00Z",
    "duration": "PT1H",
    "email": "name@example.com",
    "hostname": "example.com",
    "ipv4": "192.0.2.1",
    "uri": "https://example.com",
    "url": "https://example.com",
    "uuid": "123e4567-e89b-42d3-a456-426614174000",
}


def sample_arguments(schema: dict[str, Any]) -> dict[str, Any]:
    """The required arguments, from the schema's own examples where it has them. `pattern` is not followed."""
    sample = _Sampler(schema).value(schema, "value", 0)
    return sample if isinstance(sample, dict) else {}


class _Sampler:
    def __init__(self, root: dict[str, Any]) -> None:
        self._root = root
        self._left = MAX_VALUES

    def value(self, schema: Any, name: str, depth: int) -> Any:
        self._left -= 1
        if not isinstance(schema, dict) or depth > MAX_DEPTH or self._left < 0:
            return None
        for key in ("const", "example", "default"):
            if schema.get(key) is not None:
                return schema[key]
        for key in ("examples", "enum"):
            if isinstance(schema.get(key), list) and schema[key]:
                return schema[key][0]
        if isinstance(reference := schema.get("$ref"), str):
            return self.value(resolve(self._root, reference), name, depth + 1)
        for key in ("allOf", "anyOf", "oneOf"):
            if isinstance(parts := schema.get(key), list) and parts:
                return self._combined(schema, key, parts, name, depth)
        return self._of_type(schema, name, depth)

    def _combined(self, schema: dict[str, Any], key: str, parts: list[Any], name: str, depth: int) -> Any:
        rest = {other: value for other, value in schema.items() if other != key}
        parts = [part for part in parts if isinstance(part, dict) and part.get("type") != "null"]
        samples = [self.value(rest | part, name, depth + 1) for part in (parts if key == "allOf" else parts[:1])]
        if objects := [sample for sample in (self.value(rest, name, depth), *samples) if isinstance(sample, dict)]:
            return {field: value for sample in objects for field, value in sample.items()}
        return samples[0] if samples else None

    def _of_type(self, schema: dict[str, Any], name: str, depth: int) -> Any:
        kind = schema.get("type", "object" if "properties" in schema else "string")
        if isinstance(kind, list):
            kind = next((each for each in kind if each != "null"), "null")
        if kind == "object":
            fields, required = schema.get("properties"), schema.get("required")
            if not isinstance(fields, dict) or not isinstance(required, list):
                return {}
            return {field: self.value(fields.get(field, {}), field, depth + 1) for field in required}
        if kind == "array":
            # A schema that holds itself has to end somewhere.
            if depth > 3 and not schema.get("minItems"):
                return []
            item = self.value(schema.get("items", {}), name, depth + 1)
            return [] if item is None else [item] * min(int(_bound(schema, "minItems", 1)) or 1, 5)
        if kind in ("integer", "number"):
            return _number(schema)
        if kind == "string":
            text = FORMATS.get(str(schema.get("format")), f"<{name}>")
            return text.ljust(min(int(_bound(schema, "minLength", 0)), 100), "x")[
                : int(_bound(schema, "maxLength", 100))
            ]
        return False if kind == "boolean" else None


def _bound(schema: dict[str, Any], key: str, default: float) -> float:
    value = schema.get(key)
    return value if isinstance(value, int | float) and not isinstance(value, bool) else default


def _number(schema: dict[str, Any]) -> float:
    above, below = _bound(schema, "exclusiveMinimum", -math.inf), _bound(schema, "exclusiveMaximum", math.inf)
    low, high = _bound(schema, "minimum", above), _bound(schema, "maximum", below)
    choices = (1, low, high, above + 1, below - 1, (low + high) / 2)
    return next((n for n in choices if math.isfinite(n) and low <= n <= high and above < n < below), 1)
