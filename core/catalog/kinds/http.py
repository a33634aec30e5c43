"""HTTP targets and operations."""

import re
from collections.abc import Mapping
from typing import Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, model_validator

from core.base.variables import REFERENCE, Variables
from core.catalog.kinds.base import Kind, Options
from core.catalog.kinds.http_wire import HEADER_NAME, TEMPLATE, RequestTemplate, Wire, WireBuilder
from core.catalog.targets import Target
from core.catalog.tools import Idempotency


class HttpOptions(Options):
    follow_redirects: Literal["same_host", "any_host", "never"] = Field(
        default="same_host", description="Where a read may be redirected to. Another host gets no credentials."
    )

    def check_target(self, target: Target) -> None:
        _check_header_names(target.headers)
        literal = REFERENCE.sub("0", target.url)
        if "{" in literal:
            raise ValueError("its address cannot hold a {placeholder}: arguments never choose the host")
        if target.url.startswith("${"):
            return
        try:
            parts = urlsplit(literal)
            valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != -1
        except ValueError:
            valid = False
        if not valid:
            raise ValueError("its address should be like http://HOST:PORT or https://HOST")


class HttpOperation(RequestTemplate):
    @model_validator(mode="after")
    def _check(self) -> Self:
        if re.match(r"\w+://", self.path):
            raise ValueError("path: should start with '/'; the address belongs to the target")
        named = [parameter.name or name for name, parameter in self.parameters.items() if parameter.place == "header"]
        _check_header_names([*self.headers, *named])
        return self

    def default_idempotency(self) -> Idempotency:
        return "query_safe" if self.method in ("GET", "HEAD") else "none"

    def placeholders(self) -> frozenset[str]:
        templates = (self.path, *self.headers.values(), *self.query.values())
        return frozenset(
            match["argument"] for text in templates for match in TEMPLATE.finditer(text) if match["argument"]
        )

    def check_arguments(self, arguments: Mapping[str, Any]) -> None:
        WireBuilder(self, arguments, None).build()

    def wire(self, arguments: Mapping[str, Any], variables: Variables) -> Wire:
        """Raises `InvalidArguments` or `MissingVariable`."""
        return WireBuilder(self, arguments, variables).build()


def split_endpoint(endpoint: str) -> tuple[str, str]:
    """A compact entry's `endpoint` as a target's `url` and an operation's `path`."""
    hidden = REFERENCE.sub(lambda reference: "x" * len(reference[0]), endpoint)
    address = re.match(r"(?:\w+://)?[^/?]*", hidden)
    end = address.end() if address else 0
    return endpoint[:end], endpoint[end:]


def _check_header_names(names: Any) -> None:
    for name in names:
        if not HEADER_NAME.fullmatch(name):
            raise ValueError(f"'{name.split()[0] if name.split() else name}' is not the name of a header")


KIND = Kind(HttpOperation, "activities.adapters.http.adapter:HttpAdapter", HttpOptions)
