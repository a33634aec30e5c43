"""An operation and its arguments as the parts of one HTTP request."""

import re
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple
from urllib.parse import quote, unquote, unquote_plus

from pydantic import Field

from core.base.errors import InvalidArguments
from core.base.variables import REFERENCE, Variables
from core.catalog.kinds.base import Operation
from core.catalog.kinds.http_bodies import Body, BodyField, body_of_fields, body_of_value
from core.catalog.kinds.http_styles import Parameter, encoded, inline, is_json_type, pairs

# Variables and placeholders are filled in one pass, so whatever fills one is never read as another.
TEMPLATE = re.compile(rf'{REFERENCE.pattern}|\{{(?P<argument>[^{{}}/"]+)\}}')
HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
CREDENTIAL_NAME = re.compile(
    r"(?i)authorization|cookie|secret|passw(or)?d|token$|(api|access|private|auth|app)[-_]?key"
)
MAX_URL_BYTES = 32_768

_PRIVATE_NAME = re.compile(r"(?i)authenticat|credential|session|[cx]srf|jwt|bearer|(^|[-_])auth($|[-_])")
_PAGE_TOKEN = re.compile(r"(?i)(page|paging|pagination|next|continuation|cursor|skip|sync|delta)[-_]?token$")
_URL_SAFE = "/%:@!$&'()*+,;=?[]"
_DOT_SEGMENT = re.compile(r"(?:^|[/\\])\.\.?(?:$|[/\\;])")
_IN = {place: Parameter.model_validate({"in": place}) for place in ("path", "query", "body")}


class RequestTemplate(Operation):
    method: Literal["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"] = Field(
        default="GET", description="The HTTP method."
    )
    path: str = Field(default="", description="Added to the target's `url`. Arguments fill `{placeholders}`.")
    params_in: Literal["query", "json", "form", "multipart"] | None = Field(
        default=None, description="Where other arguments go: by default the query for GET, HEAD and DELETE, else JSON."
    )
    headers: dict[str, str] = Field(default={}, description="Added to the target's. Values may hold `{placeholders}`.")
    query: dict[str, str] = Field(default={}, description="Fixed query parameters. Values may hold `{placeholders}`.")
    parameters: dict[str, Parameter] = Field(default={}, description="Arguments with a place or style of their own.")
    body: str | None = Field(default=None, description="The argument that is the whole body.")
    content_type: str | None = Field(
        default=None, pattern=r"^[ -~]+$", description="The body's media type, if it is not the usual one."
    )

    def file_arguments(self) -> frozenset[str]:
        if self.body is not None:
            is_raw = self.content_type is not None and not is_json_type(self.content_type)
            return frozenset([self.body] if is_raw and self.params_in not in ("form", "multipart") else [])
        in_parts = self.params_in == "multipart"
        return frozenset(name for name, it in self.parameters.items() if in_parts and it.file and it.place == "body")


class Wire(NamedTuple):
    path: str
    query: str
    headers: dict[str, str]
    cookies: list[str]
    body: Body | None


def is_credential(name: str) -> bool:
    """Whether a reply's header, or a parameter in its links, may give access. A page's token does not."""
    rest = _PAGE_TOKEN.sub("", name)
    return bool(CREDENTIAL_NAME.search(rest) or _PRIVATE_NAME.search(rest))


def url_safe(text: str) -> str:
    """Text that an administrator wrote into a URL, with only what cannot be sent encoded."""
    return quote(text, safe=_URL_SAFE)


class WireBuilder:
    """Without `variables` it only checks: references stay unresolved."""

    def __init__(self, operation: RequestTemplate, arguments: Mapping[str, Any], variables: Variables | None) -> None:
        self.operation = operation
        self.arguments = arguments
        self.variables = variables
        self.used: set[str] = set()

    def build(self) -> Wire:
        try:
            wire = self._build()
        except ValueError:
            raise InvalidArguments("The arguments hold text or a number that cannot be sent.") from None
        if len(wire.path) + len(wire.query) > MAX_URL_BYTES:
            raise InvalidArguments(f"The arguments make a URL of over {MAX_URL_BYTES:,} bytes. Send less.")
        return wire

    def _build(self) -> Wire:
        operation = self.operation
        hidden = REFERENCE.sub(lambda reference: "x" * len(reference[0]), operation.path)
        end = len(hidden.partition("#")[0])
        mark = len(hidden[:end].partition("?")[0])
        path = self._fill(operation.path[:mark], self._segment, url_safe)
        query = [self._fill(operation.path[mark + 1 : end], self._query_value, url_safe, encoded)] if mark < end else []
        query += [
            f"{encoded(name)}={self._fill(value, self._query_value, encoded, secret=True)}"
            for name, value in operation.query.items()
        ]
        headers = {
            name: self._fill(value, self._header_value, str, secret=True) for name, value in operation.headers.items()
        }
        fixed = {unquote_plus(pair.partition("=")[0]) for part in query for pair in part.split("&")}

        encoding = operation.params_in or ("query" if operation.method in ("GET", "HEAD", "DELETE") else "json")
        whole = operation.body
        others = _IN["query" if encoding == "query" or whole else "body"]
        cookies: list[str] = []
        fields: list[BodyField] = []
        for argument, value in self.arguments.items():
            parameter = operation.parameters.get(argument)
            if argument == whole or (argument in self.used and (parameter is None or parameter.place == "path")):
                continue
            parameter = parameter or others
            name = parameter.name or argument
            if parameter.place == "body":
                fields.append(BodyField(name, value, parameter))
            elif value is None:
                continue
            elif parameter.place == "header":
                headers[name] = self._header_value(argument)
            elif parameter.place == "cookie":
                cookies += pairs(name, value, parameter)
            elif parameter.place == "query":
                if parameter is others and isinstance(value, dict):
                    # Spread out, an object's keys could pose as other parameters.
                    parameter = others.model_copy(update={"content_type": "application/json"})
                added = pairs(name, value, parameter)
                if fixed and any(unquote_plus(pair.partition("=")[0]) in fixed for pair in added):
                    raise InvalidArguments(f"'{argument[:100]}' is set by the tool itself. Leave it out.")
                query += added
        return Wire(path, "&".join(filter(None, query)), headers, cookies, self._body(encoding, fields))

    def _body(self, encoding: str, fields: list[BodyField]) -> Body | None:
        operation = self.operation
        if operation.body is None:
            if encoding == "query" and not fields:
                return None
            return body_of_fields(encoding, fields, operation.content_type)
        if operation.body not in self.arguments:
            return None
        value = self.arguments[operation.body]
        if encoding in ("form", "multipart") and isinstance(value, dict):
            fields = [BodyField(name, item, _IN["body"]) for name, item in value.items()]
            return body_of_fields(encoding, fields, operation.content_type)
        return body_of_value(operation.body, value, operation.content_type)

    def _fill(
        self,
        template: str,
        argument: Callable[[str], str],
        literal: Callable[[str], str],
        variable: Callable[[str], str] | None = None,
        *,
        secret: bool = False,
    ) -> str:
        parts, start = [], 0
        for match in TEMPLATE.finditer(template):
            parts.append(literal(template[start : match.start()]))
            start = match.end()
            if name := match["argument"]:
                if self.arguments.get(name) is None:
                    raise InvalidArguments(f"'{name}' is required.")
                self.used.add(name)
                parts.append(argument(name))
            elif self.variables:
                hide = secret or match["file"] or CREDENTIAL_NAME.search(match["name"]) or "KEY" in match["name"]
                value = self.variables.secret(match[0]) if hide else self.variables.text(match[0])
                parts.append((variable or literal)(value))
                if hide and value:
                    # A target may echo the request as it arrived.
                    self.variables.secrets.add(parts[-1])
        return "".join(parts) + literal(template[start:])

    def _inline(self, name: str, escape: Callable[[str], str]) -> str:
        parameter = self.operation.parameters.get(name, _IN["path"])
        return inline(parameter.name or name, self.arguments[name], parameter, escape)

    def _segment(self, name: str) -> str:
        segment = self._inline(name, encoded)
        # Many servers decode a path, some of them twice, before they resolve its dots.
        if not segment or _DOT_SEGMENT.search(unquote(unquote(segment))):
            raise InvalidArguments(f"'{name}' goes into a path, so it cannot be empty, or have '.' or '..' as a part.")
        return segment

    def _query_value(self, name: str) -> str:
        return self._inline(name, encoded)

    def _header_value(self, name: str) -> str:
        value = self._inline(name, str)
        value.encode()
        if CONTROL.search(value):
            raise InvalidArguments(f"'{name}' goes into a header, so it cannot hold line breaks or control characters.")
        return value
