"""A tool's JSON Schema, in the dialects that providers accept. The gateway still validates against the original."""

import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

from agent_reach.names import Renaming, exported_argument

Schema = dict[str, Any]

COMBINATORS = ("allOf", "anyOf", "oneOf")
ONE_SCHEMA = ("items", "additionalProperties", "not", "if", "then", "else", "contains", "propertyNames")
SCHEMA_LISTS = (*COMBINATORS, "prefixItems")
SCHEMA_MAPS = ("properties", "patternProperties", "dependentSchemas")
DROPPED = ("$schema", "$id", "$defs", "definitions", "$ref")
REFUSED_AT_TOP = (*COMBINATORS, "enum", "const", "not", "if", "then", "else")
# References are written out, since not every provider follows them. Past these limits, and in a cycle, a referenced
# schema keeps only its type and description.
MAX_REFERENCES = 200
MAX_REFERENCE_DEPTH = 6
GEMINI_KEYS = ("description", "minimum", "maximum", "minItems", "maxItems", "minLength", "maxLength", "pattern")


def plain_schema(schema: Schema) -> Schema:
    """One object at the top, no references, and `items` on every array. This is what OpenAI takes."""
    top = _merge(_Inliner(schema).walk(schema, ("#",)), COMBINATORS)
    kept = {key: value for key, value in top.items() if key not in REFUSED_AT_TOP}
    return {**kept, "type": "object", "properties": top.get("properties", {})}


def portable_schema(schema: Schema, export: Callable[[str], str] = exported_argument) -> Schema:
    """A plain schema whose argument names are acceptable too. `original_arguments` maps them back."""
    plain = plain_schema(schema)
    properties = {}
    for name, field in plain["properties"].items():
        exported = export(name)
        properties[exported] = field if exported == name else _noted(field, f"The argument `{name}`.")
    required = {"required": [export(name) for name in plain["required"]]} if "required" in plain else {}
    return {**plain, "properties": properties, **required}


def gemini_schema(schema: Schema) -> Schema | None:
    """The OpenAPI subset of a function declaration; None for a tool without arguments."""
    portable = portable_schema(schema)
    return _gemini(portable) if portable["properties"] else None


def original_arguments(schema: Schema, arguments: dict[str, Any]) -> dict[str, Any]:
    """Undo what an export did: give arguments their own names, and parse objects that were asked for as text."""
    plain = plain_schema(schema)
    restored: dict[str, Any] = _parsed(plain, _renaming(plain, exported_argument).restored(arguments))
    return restored


def renaming(schema: Schema, export: Callable[[str], str] = exported_argument) -> Renaming:
    """What `portable_schema` does to the names."""
    return _renaming(plain_schema(schema), export)


def _renaming(plain: Schema, export: Callable[[str], str]) -> Renaming:
    return Renaming([*plain["properties"], *plain.get("required", ())], export)


class _Inliner:
    def __init__(self, root: Schema) -> None:
        self._root = root
        self._references_left = MAX_REFERENCES

    def walk(self, node: Any, inside: tuple[str, ...]) -> Schema:
        if not isinstance(node, dict):
            return {}
        result = _map_children(node, lambda child: self.walk(child, inside))
        if isinstance(reference := node.get("$ref"), str):
            target = self._resolve(reference)
            self._references_left -= 1
            if reference in inside or len(inside) > MAX_REFERENCE_DEPTH or self._references_left < 0:
                target = {key: target[key] for key in ("type", "description") if key in target}
            result = _combined(self.walk(target, (*inside, reference)), result)
        if "array" in _types(result):
            result.setdefault("items", {})
        return result

    def _resolve(self, reference: str) -> Schema:
        """Only within the schema: nothing is fetched."""
        node: Any = self._root if reference == "#" or reference.startswith("#/") else None
        for part in reference.split("/")[1:]:
            children = {str(index): item for index, item in enumerate(node)} if isinstance(node, list) else node
            key = unquote(part).replace("~1", "/").replace("~0", "~")
            node = children.get(key) if isinstance(children, dict) else None
        return node if isinstance(node, dict) else {}


def _map_children(node: Schema, change: Callable[[Any], Schema]) -> Schema:
    result: Schema = {}
    for key, value in node.items():
        if key in SCHEMA_MAPS and isinstance(value, dict):
            result[key] = {name: change(child) for name, child in value.items()}
        elif key in SCHEMA_LISTS and isinstance(value, list):
            result[key] = [change(child) for child in value]
        elif key == "items" or (key in ONE_SCHEMA and isinstance(value, dict)):
            result[key] = change(value)
        elif key not in DROPPED:
            result[key] = value
    return result


def _combined(first: Schema, second: Schema) -> Schema:
    result = first | second
    if "properties" in result:
        ours, theirs = first.get("properties", {}), second.get("properties", {})
        result["properties"] = {name: ours.get(name, {}) | theirs.get(name, {}) for name in ours | theirs}
    if "required" in result:
        result["required"] = list(dict.fromkeys([*first.get("required", ()), *second.get("required", ())]))
    return result


def _merge(node: Schema, keywords: tuple[str, ...]) -> Schema:
    """Fold the branches into the node. Of alternatives, only what all of them require stays required."""
    result = {key: value for key, value in node.items() if key not in keywords}
    for keyword in keywords:
        branches = [_merge(branch, keywords) for branch in node.get(keyword, ())]
        for branch in branches if keyword == "allOf" else [_either(branches)] if branches else []:
            result = _combined(branch, result)
    return result


def _either(branches: list[Schema]) -> Schema:
    forms: dict[str, list[Schema]] = {}
    for branch in branches:
        for name, field in branch.get("properties", {}).items():
            if field not in forms.setdefault(name, []):
                forms[name].append(field)
    return {
        "properties": {name: fields[0] if len(fields) == 1 else {"anyOf": fields} for name, fields in forms.items()},
        "required": [name for name in forms if all(name in branch.get("required", ()) for branch in branches)],
    }


def _types(node: Schema) -> list[str]:
    declared = node.get("type")
    if declared:
        return [declared] if isinstance(declared, str) else list(declared)
    if "properties" in node or "items" in node:
        return ["object" if "properties" in node else "array"]
    names = {str: "string", bool: "boolean", int: "integer", float: "number", type(None): "null"}
    return list(dict.fromkeys(names.get(type(value), "string") for value in _choices(node)))


def _choices(node: Schema) -> list[Any]:
    return [node["const"]] if "const" in node else list(node.get("enum", ()))


def _noted(node: Schema, note: str) -> Schema:
    return {**node, "description": f"{node.get('description', '')} {note}".strip()}


def _forms(node: Schema) -> list[Schema]:
    """The schema as alternatives of one type each."""
    node = _merge(node, ("allOf",))
    rest = {key: value for key, value in node.items() if key not in COMBINATORS}
    if branches := node.get("anyOf") or node.get("oneOf"):
        return [form for branch in branches for form in _forms(_combined(rest, branch))]
    return [{**rest, "type": name} for name in _types(rest) or ["string"]]


def _gemini(node: Schema) -> Schema:
    forms = _forms(node)
    options = [_gemini_form(form) for form in forms if form["type"] != "null"] or [{"type": "string"}]
    nullable = {"nullable": True} if any(form["type"] == "null" for form in forms) else {}
    return options[0] | nullable if len(options) == 1 else {"anyOf": [option | nullable for option in options]}


def _gemini_form(form: Schema) -> Schema:
    result = {"type": form["type"]} | {key: form[key] for key in GEMINI_KEYS if key in form}
    if form["type"] == "array":
        return result | {"items": _gemini(form.get("items", {}))}
    if form["type"] == "object":
        if not (properties := form.get("properties")):
            # Gemini refuses an object without properties.
            return _noted(result | {"type": "string"}, "A JSON object, as text.")
        result["properties"] = {name: _gemini(field) for name, field in properties.items()}
        required = [name for name in form.get("required", ()) if name in properties]
        return result | ({"required": required} if required else {})
    if choices := [choice for choice in _choices(form) if choice is not None]:
        if form["type"] == "string" and all(isinstance(choice, str) and choice for choice in choices):
            return result | {"enum": choices}
        return _noted(result, f"One of {json.dumps(choices, ensure_ascii=False)}.")
    return _noted(result, f"Format: {form['format']}.") if "format" in form else result


def _parsed(node: Schema, value: Any) -> Any:
    forms = {form["type"]: form for form in reversed(_forms(node))}
    if isinstance(value, str) and "object" in forms and "string" not in forms:
        with suppress(ValueError):
            value = json.loads(value)
    if isinstance(value, dict) and "object" in forms:
        properties = forms["object"].get("properties", {})
        return {name: _parsed(properties.get(name, {}), item) for name, item in value.items()}
    if isinstance(value, list) and "array" in forms:
        return [_parsed(forms["array"].get("items", {}), item) for item in value]
    return value
