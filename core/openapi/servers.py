"""The address that an operation's path is added to."""

import re
from urllib.parse import urljoin, urlsplit

from core.base.errors import InvalidConfiguration
from core.openapi.document import Document, listing, mapping, text
from core.openapi.endpoints import Endpoint


def base_url_of(document: Document, endpoint: Endpoint, given: str | None) -> str:
    """`given` replaces the document's address. If it is a bare host, a path that the document gives apart is added."""
    host, path = _swagger(document) if document.is_swagger else _server(document, endpoint)
    if given:
        is_bare = re.fullmatch(r"\w+://[^/]+", given)
        return (given + path if is_bare else given).rstrip("/")
    address = urljoin(document.url, host + path or "/")
    if not urlsplit(address).scheme or "{" in address:
        raise InvalidConfiguration("The document does not say where the API is. Give its address with --base-url.")
    return address.rstrip("/")


def _swagger(document: Document) -> tuple[str, str]:
    root = document.root
    schemes = listing(root.get("schemes")) or [urlsplit(document.url).scheme or "https"]
    host = f"{'https' if 'https' in schemes else 'http'}://{text(root['host'])}" if text(root.get("host")) else ""
    path = text(root.get("basePath")).strip("/")
    return host, f"/{path}" if path and "{" not in path else ""


def _server(document: Document, endpoint: Endpoint) -> tuple[str, str]:
    levels = (listing(level.get("servers")) for level in (endpoint.operation, endpoint.item, document.root))
    server = mapping(next((servers[0] for servers in levels if servers), None))
    variables = mapping(server.get("variables"))
    url = re.sub(
        r"\{([^{}]*)\}",
        lambda match: text(mapping(variables[match[1]]).get("default")) if match[1] in variables else match[0],
        text(server.get("url")),
    )
    return ("", url) if re.fullmatch(r"/(?!/)[^{]*", url) else (url, "")
