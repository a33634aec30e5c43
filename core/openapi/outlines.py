"""The outline of a result: its fields and their types, in a small part of the room that its schema takes."""

from core.openapi.document import Node
from core.openapi.schemas import Schemas, types_of

MAX_RESULT_FIELDS = 40
# Of an object within a record, such as an issue's author.
MAX_INNER_FIELDS = 6
# An object with no more fields wraps the records that it holds, as a page does.
WRAPPER_FIELDS = 6
MAX_CHOICES = 12


def outline_of(schemas: Schemas, schema: Node) -> Node | None:
    outline = _outline(schemas, schema, (MAX_RESULT_FIELDS, MAX_INNER_FIELDS), may_wrap=True)
    return outline if "properties" in outline.get("items", outline) else None


def _outline(schemas: Schemas, schema: Node, widths: tuple[int, ...], *, may_wrap: bool = False) -> Node:
    """`widths` has the most fields for this level and each below."""
    schema = _opened(schemas, schema)
    outline = {key: schema[key] for key in ("type",) if key in schema}
    if types_of(schema) == {"array"}:
        item = _opened(schemas, schema.get("items", {}))
        inner = {} if types_of(item) == {"array"} else _outline(schemas, item, widths, may_wrap=may_wrap)
        return outline | ({"items": inner} if inner else {})
    if widths and (shape := schemas.shape(schema)) and shape.properties:
        wraps = may_wrap and len(shape.properties) <= WRAPPER_FIELDS
        fields = list(shape.properties.items())
        if widths[0] == MAX_INNER_FIELDS:
            # Those that say which one it is.
            fields.sort(key=lambda field: field[0].lower() not in ("id", "name", "title", "login", "key"))
        below = widths if wraps else widths[1:]
        properties = {name: _outline(schemas, it, below) for name, it in fields[: widths[0]]}
        return {"type": "object", **outline, "properties": properties}
    if 0 < len(schema.get("enum", ())) <= MAX_CHOICES:
        outline["enum"] = schema["enum"]
    return outline | ({"format": schema["format"]} if schema.get("format") in ("date", "date-time") else {})


def _opened(schemas: Schemas, schema: Node) -> Node:
    """With `anyOf: [X, null]` as an X that may be null."""
    schema = schemas.opened(schema)
    options = [it for it in map(schemas.opened, schema.get("anyOf", ())) if it.get("type") != "null"]
    if "type" in schema or len(options) != 1 or len(schema["anyOf"]) != 2 or not types_of(only := options[0]):
        return schema
    nullable = {"type": [*sorted(types_of(only)), "null"]}
    return only | nullable | ({"enum": [*only["enum"], None]} if None not in only.get("enum", [None]) else {})
