"""What a document says of an operation's successful replies."""

from collections.abc import Container, Iterator
from contextlib import suppress

from core.catalog.kinds.http_wire import HEADER_NAME, is_credential
from core.openapi.document import Document, Node, Unsupported, listing, mapping
from core.openapi.endpoints import Endpoint

# They describe the bytes on the wire, which the caller never sees.
_FRAMING = {"content-type", "content-length", "content-encoding", "transfer-encoding", "connection"}


def reply_headers(document: Document, endpoint: Endpoint, credentials: Container[str]) -> list[str]:
    """The declared headers that a caller may see. `credentials` has further names to leave out, in lower case."""
    names: dict[str, str] = {}
    for response in successes(document, endpoint):
        for name, header in mapping(response.get("headers")).items():
            is_private = is_credential(name) or name.lower() in credentials
            if HEADER_NAME.fullmatch(name) and not (is_private or _is_password(document, header)):
                names.setdefault(name.lower(), name)
    return [name for lower, name in sorted(names.items()) if lower not in _FRAMING]


def reply_limits(document: Document, endpoint: Endpoint) -> Iterator[str]:
    """What the operation answers and a call cannot carry."""
    if "101" in mapping(endpoint.operation.get("responses")):
        yield "it switches to another protocol, such as WebSocket, which a call cannot follow"
    types = {name for response in successes(document, endpoint) for name in mapping(response.get("content"))}
    types.update(map(str, listing(endpoint.operation.get("produces"))))
    if types and all(name.startswith("text/event-stream") for name in types):
        yield "it answers with a stream of events, and a call has a result only if the stream ends within its timeout"


def successes(document: Document, endpoint: Endpoint) -> Iterator[Node]:
    for status, response in mapping(endpoint.operation.get("responses")).items():
        if status.startswith("2"):
            with suppress(Unsupported):
                yield document.resolve(response)


def _is_password(document: Document, header: object) -> bool:
    try:
        resolved = document.resolve(header)
        # Swagger 2.0 has the schema's keys on the header itself.
        return document.resolve(resolved.get("schema", resolved)).get("format") == "password"
    except Unsupported:
        return False
