"""Which operations a document says yield the parameters of others."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from urllib.parse import unquote

from core.openapi.document import Document, Node, Unsupported, mapping, text
from core.openapi.endpoints import Endpoint
from core.openapi.replies import successes


def add_prerequisites(document: Document, tools: Sequence[tuple[Endpoint, Node]]) -> None:
    """Among the tools that are imported. Where a read and a write both yield a value, the read is named."""
    targets = {text(endpoint.operation.get("operationId")): tool for endpoint, tool in tools}
    for endpoint, tool in tools:
        targets[f"#/paths/{endpoint.path.replace('~', '~0').replace('/', '~1')}/{endpoint.method.lower()}"] = tool
    targets.pop("", None)
    for endpoint, source in sorted(tools, key=lambda pair: pair[0].method != "GET"):
        for link in _links(document, endpoint):
            target = targets.get(text(link.get("operationId")) or unquote(text(link.get("operationRef"))))
            if target is None or target is source:
                continue
            for parameter, value in mapping(link.get("parameters")).items():
                if "$response." in text(value) and (argument := _argument(target, parameter)):
                    target.setdefault("prerequisites", {}).setdefault(argument, source["capability"])


def _links(document: Document, endpoint: Endpoint) -> Iterator[Node]:
    for response in successes(document, endpoint):
        for link in mapping(response.get("links")).values():
            with suppress(Unsupported):
                yield document.resolve(link)


def _argument(tool: Node, parameter: str) -> str | None:
    """A link may put the place before the name, as in `path.id`."""
    names = (parameter, parameter.replace(".", "_", 1), parameter.partition(".")[2])
    return next((name for name in names if name in mapping(tool["input_schema"].get("properties"))), None)
