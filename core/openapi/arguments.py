"""An operation's parameters and body as one flat set of arguments, and the way from those back to the wire."""

import re
from typing import Any

from core.catalog.kinds.http_styles import is_json_type
from core.openapi.document import Node, Unsupported, mapping, prose, text
from core.openapi.endpoints import FORM, MULTIPART, Endpoint
from core.openapi.schemas import MAX_FIELD_DESCRIPTION, Schemas, Shape, types_of

_PLACES = ("path", "query", "header", "cookie")
# The first three by the specification; the rest frame the request, so no argument may set them.
_NOT_ARGUMENTS = {"accept", "content-type", "authorization", "host", "content-length", "transfer-encoding"}
_NOT_ARGUMENTS |= {"connection", "accept-encoding", "cookie", "upgrade", "expect"}
# Whole words only: the media types of Office files have "xml" in them.
_TEXT_TYPE = re.compile(r"(?i)^text/|[/+-](xml|(nd)?json(l|lines|-seq)?|yaml)\s*(;|$)")
_FILE_HELP = "Text, or {filename, content_type, base64} for binary content."
_FILE_FIELDS = {name: {"type": "string"} for name in ("filename", "content_type", "text", "base64")}


class Arguments:
    """A name goes to the first to ask, in the order path, query, header, cookie, body. Others get a prefix."""

    def __init__(self, schemas: Schemas, endpoint: Endpoint) -> None:
        self._schemas = schemas
        self._method = endpoint.method
        # Otherwise a document could have the gateway send any of its variables, as `${NAME}`.
        self._path = endpoint.path.replace("${", "%24{")
        self._properties: dict[str, Node] = {}
        self._required: list[str] = []
        self._others: Node | bool = False
        self._parameters: dict[str, Node] = {}
        self._body: Node = {"params_in": "query"}
        self._wanted: set[str] = set()
        # What the operation takes and the tool cannot give.
        self.limits: list[str] = []

    def add(self, parameters: list[Node], body: Node, credentials: set[tuple[str, str]]) -> None:
        for it in parameters:
            if it["in"] not in _PLACES or not it["name"]:
                raise Unsupported(f"the parameter '{it['name']}' is in '{it['in']}', which is not supported")
        others = [
            it
            for it in sorted(parameters, key=lambda it: _PLACES.index(it["in"]))
            if it["in"] != "path"
            and (it["in"], it["name"].lower()) not in credentials
            and not (it["in"] == "header" and it["name"].lower() in _NOT_ARGUMENTS)
        ]
        media_type, media = _best_media(mapping(body.get("content")))
        schema = self._schemas.convert(media.get("schema"))
        shape = self._schemas.shape(schema)
        self._wanted = {*(it["name"] for it in parameters), *(shape.properties if shape else ())}
        for parameter in [*self._path_parameters([it for it in parameters if it["in"] == "path"]), *others]:
            self._add_parameter(parameter)
        if media_type:
            self._add_body(body, media_type, mapping(media.get("encoding")), schema, shape)
        if _encoding(media_type) in ("json", "form") and shape and any(map(self._upload, shape.properties.values())):
            self.limits.append(f"the body is sent as {media_type}, so a file in it can only be text")
        elif _encoding(media_type) is None and shape and shape.properties:
            self.limits.append(f"the caller must write the whole body as {media_type}, and its fields are not checked")

    def input_schema(self) -> Node:
        required = {"required": self._required} if self._required else {}
        # Closed, so that no argument reaches a parameter that the document leaves out.
        return {"type": "object", "properties": self._properties, **required, "additionalProperties": self._others}

    def operation(self) -> Node:
        body = dict(self._body)
        encoding = body["params_in"]
        if encoding == ("query" if self._method in ("GET", "HEAD", "DELETE") else "json"):
            del body["params_in"]
        usual = {"in": "query" if encoding == "query" or "body" in body else "body"}
        special = {
            name: it
            for name, it in self._parameters.items()
            # An object in a query is spread into parameters only if it is listed.
            if it != {"in": "path"} and (it != usual or (it["in"] == "query" and self._may_be_object(name)))
        }
        return {"method": self._method, "path": self._path, **body, **({"parameters": special} if special else {})}

    def _may_be_object(self, argument: str) -> bool:
        types = types_of(self._schemas.opened(self._properties[argument]))
        return not types or "object" in types

    def _path_parameters(self, declared: list[Node]) -> list[Node]:
        """One for each placeholder, whatever the document declares."""
        by_name = {it["name"]: it for it in declared}
        self._path = re.sub(r"(?<=/):(\w+)", lambda it: f"{{{it[1]}}}" if it[1] in by_name else it[0], self._path)
        # `{Key+}` is AWS's way to write a parameter `Key` that may hold slashes.
        self._path = re.sub(
            r"\{([^{}/]+)\+\}", lambda it: it[0] if f"{it[1]}+" in by_name else f"{{{it[1]}}}", self._path
        )
        names = list(dict.fromkeys(re.findall(r'\{([^{}/"]+)\}', self._path)))
        guess = {"schema": {"type": ["string", "integer"]}}
        return [{**by_name.get(name, guess), "in": "path", "name": name, "required": True} for name in names]

    def _add_parameter(self, parameter: Node) -> None:
        wire = {"in": parameter["in"], **_style(parameter)}
        # Swagger 2.0 has the schema's keys on the parameter itself.
        source = parameter.get("schema", parameter)
        for media_type, media in list(mapping(parameter.get("content")).items())[:1]:
            source = mapping(media).get("schema")
            wire |= {"content_type": media_type} if is_json_type(media_type) else {}
        # The gateway sends a key of its own when the caller gives none.
        supplied = (parameter["in"], parameter["name"].lower()) == ("header", "idempotency-key")
        required = parameter.get("required") is True and not supplied
        self._add(parameter["name"], _described(self._schemas.convert(source), parameter), wire, required)

    def _add(self, name: str, schema: Node, wire: Node, required: bool) -> str:
        argument = name
        while argument in self._properties or (argument != name and argument in self._wanted):
            argument = f"{wire['in']}_{argument}"
        self._properties[argument] = schema
        self._parameters[argument] = wire if argument == name else {**wire, "name": name}
        self._required += [argument] if required else []
        return argument

    def _add_body(self, body: Node, media_type: str, encodings: Node, schema: Node, shape: Shape | None) -> None:
        encoding = _encoding(media_type)
        self._body = {"params_in": encoding or "json"}
        if "*" not in media_type and media_type.lower() not in ("application/json", FORM, MULTIPART):
            self._body["content_type"] = media_type
        is_file = self._is_file(schema)
        if encoding and not is_file and (shape or encoding != "json"):
            self._add_fields(body, encoding, encodings, shape or Shape())
            return
        if encoding is None or is_file:
            is_text = not is_file and _TEXT_TYPE.search(media_type)
            schema = {"type": "string", "description": f"The body, as {media_type}."} if is_text else _file({})
            self._body["content_type"] = "application/octet-stream" if "*" in media_type else media_type
            body = body if is_text else {**body, "description": f"{text(body.get('description'))} {_FILE_HELP}"}
        self._body["body"] = self._add("body", _described(schema, body), {"in": "body"}, body.get("required") is True)
        del self._parameters[self._body["body"]]

    def _add_fields(self, body: Node, encoding: str, encodings: Node, shape: Shape) -> None:
        is_read = self._method in ("GET", "HEAD")
        # Documents seldom say that a body is required, though it is. Only a plain "no" makes its fields optional.
        needed = body.get("required", not is_read) is True
        for name, schema in shape.properties.items():
            declared = mapping(encodings.get(name)) if encoding != "json" else {}
            wire: Node = {"in": "body", **_style(declared)}
            if re.fullmatch(r"[\w.+-]+/[\w.+-]+(; ?[\w=-]+)?", media_type := text(declared.get("contentType"))):
                wire["content_type"] = media_type
            if encoding == "multipart" and (upload := self._upload(schema)):
                schema, wire["file"] = upload, True
            self._add(name, schema, wire, needed and name in shape.required)
        if shape.others is not None or not shape.properties:
            self._others = shape.others or True
        if encoding == "json" and is_read and self._others is False:
            # Then a body is sent only when one of its fields is given.
            self._body["params_in"] = "query"

    def _is_file(self, schema: Node) -> bool:
        opened = self._schemas.opened(schema)
        return any(it.get("format") == "binary" for it in (opened, *opened.get("anyOf", ())))

    def _upload(self, schema: Node) -> Node | None:
        opened = self._schemas.opened(schema)
        if self._is_file(opened):
            return _file(opened)
        if any(self._is_file(it.get("items", {})) for it in (opened, *opened.get("anyOf", ()))):
            return _described({"type": "array", "items": _file({})}, opened)
        return None


def _file(schema: Node) -> Node:
    description = ". ".join(filter(None, (str(schema.get("description", "")).rstrip(". "), _FILE_HELP)))
    whole = {"type": "object", "properties": _FILE_FIELDS, "additionalProperties": False}
    return {"description": description, "anyOf": [{"type": "string"}, whole]}


def _described(schema: Node, source: Node) -> Node:
    description = prose(source.get("description"), MAX_FIELD_DESCRIPTION)
    return {**schema, "description": description} if description else schema


def _style(source: Node) -> Node:
    style: dict[str, Any] = {"style": source["style"]} if source.get("style") not in (None, "form", "simple") else {}
    if isinstance(source.get("explode"), bool) and source.get("style") != "deepObject":
        style["explode"] = source["explode"]
    return style | ({"allow_reserved": True} if source.get("allowReserved") is True else {})


def _encoding(media_type: str) -> str | None:
    bare = media_type.partition(";")[0].strip().lower()
    if is_json_type(bare) or bare in ("*/*", "application/*"):
        return "json"
    return "form" if bare == FORM else "multipart" if bare.startswith("multipart/") else None


def _best_media(content: Node) -> tuple[str, Node]:
    def rank(media_type: str) -> tuple[int, bool]:
        return ("json", "multipart", "form", None).index(_encoding(media_type)), media_type != "application/json"

    best = min(content, key=rank, default="")
    return best, mapping(content.get(best))
