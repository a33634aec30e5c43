"""An API description, and the references within it."""

import posixpath
import re
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import httpx

from core.base.errors import InvalidConfiguration
from core.base.file_errors import reading
from core.catalog.documents import as_text, parse

MAX_DOCUMENT_BYTES = 128 * 1024 * 1024
FETCH_TIMEOUT_S = 60
# Also with a comment in front, so that the fault is reported as one of JSON.
_JSON_START = re.compile(r'\s*(\{\s*"|(\{\s*)?/[/*])')

Node = dict[str, Any]


class Unsupported(Exception):
    """The reason why one operation cannot be imported."""


def mapping(value: Any) -> Node:
    return value if isinstance(value, dict) else {}


def listing(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def text(value: Any) -> str:
    value = as_text(value)
    return value.strip() if isinstance(value, str) else ""


def prose(value: Any, limit: int) -> str:
    words = "\n".join(line.rstrip() for line in text(value).splitlines())
    return words if len(words) <= limit else words[: limit - 1].rstrip() + "…"


class Document:
    def __init__(self, root: Any, *, folder: Path | None = None, url: str = "") -> None:
        self.root = mapping(root)
        self.url = url
        self._folder = folder
        self._files: dict[str, Any] = {"": self.root}
        version = text(self.root.get("openapi") or self.root.get("swagger"))
        if version.partition(".")[0] not in ("2", "3"):
            raise InvalidConfiguration("This is not a Swagger 2.0 or OpenAPI 3 document: it has no such version key.")
        self.is_swagger = version.startswith("2")

    def lookup(self, reference: str) -> Any:
        file, _, pointer = reference.partition("#")
        node = self._file(unquote(file))
        for part in unquote(pointer).split("/")[1:]:
            key = part.replace("~1", "/").replace("~0", "~")
            if isinstance(node, list) and key.isdecimal() and int(key) < len(node):
                node = node[int(key)]
            elif isinstance(node, dict) and key in node:
                node = node[key]
            else:
                raise Unsupported(f"the reference {reference} leads nowhere")
        if pointer and not pointer.startswith("/"):
            raise Unsupported(f"the reference {reference} is not a JSON pointer")
        return node

    def resolve(self, node: Any) -> Node:
        """What a node stands for. Keys beside a `$ref` win over those behind it."""
        node, seen = mapping(node), set[str]()
        while isinstance(reference := node.get("$ref"), str):
            if reference in seen:
                raise Unsupported(f"the reference {reference} leads back to itself")
            seen.add(reference)
            node = {**mapping(self.lookup(reference)), **{key: it for key, it in node.items() if key != "$ref"}}
        return mapping(node)

    def _file(self, name: str) -> Any:
        if name not in self._files:
            if self._folder is None or re.match(r"\w+:|//", name):
                raise Unsupported(f"the reference to {name} is not fetched; bundle the document into one file")
            path = (self._folder / name).resolve()
            if not path.is_relative_to(self._folder):
                raise Unsupported(f"the reference to {name} leaves the document's folder")
            try:
                self._files[name] = _anchored(_parse(_read(path), name), name)
            except InvalidConfiguration as error:
                raise Unsupported(error.message) from error
        return self._files[name]


def load_document(source: str) -> Document:
    """From a file or a URL. Raises `InvalidConfiguration`."""
    if re.match(r"https?://", source, re.IGNORECASE):
        return Document(_parse(_fetch(source), "the document"), url=source)
    path = Path(source)
    return Document(_parse(_read(path), source), folder=path.parent.resolve())


def _read(path: Path) -> bytes:
    with reading(path, InvalidConfiguration), path.open("rb") as file:
        return file.read(MAX_DOCUMENT_BYTES + 1)


def _fetch(url: str) -> bytes:
    content = bytearray()
    try:
        with httpx.stream("GET", url, follow_redirects=True, timeout=FETCH_TIMEOUT_S) as response:
            if not response.is_success:
                raise InvalidConfiguration(f"The document's address answered HTTP {response.status_code}.")
            for chunk in response.iter_bytes():
                content += chunk
                if len(content) > MAX_DOCUMENT_BYTES:
                    break
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise InvalidConfiguration(f"Cannot fetch the document: {error or type(error).__name__}") from error
    return bytes(content)


def _parse(content: bytes, name: str) -> Any:
    if len(content) > MAX_DOCUMENT_BYTES:
        raise InvalidConfiguration(f"{name} is larger than {MAX_DOCUMENT_BYTES >> 20} MiB.")
    with reading(name, InvalidConfiguration):
        source = content.decode("utf-8-sig")
        if source.lstrip().startswith("<"):
            raise InvalidConfiguration(f"{name} is a web page. Name the JSON or YAML file that it shows.")
        documents = parse(source, is_json=bool(_JSON_START.match(source)), allow_duplicates=True)
    if not documents:
        raise InvalidConfiguration(f"{name} is empty.")
    return documents[0]


def _anchored(node: Any, name: str) -> Any:
    """A further file's content, with its references made relative to the main document."""
    if isinstance(node, list):
        return [_anchored(item, name) for item in node]
    if not isinstance(node, dict):
        return node
    node = {key: _anchored(item, name) for key, item in node.items()}
    if isinstance(reference := node.get("$ref"), str) and not re.match(r"\w+:|//", reference):
        file, _, pointer = reference.partition("#")
        node["$ref"] = (
            f"{posixpath.normpath(posixpath.join(posixpath.dirname(name), file)) if file else name}#{pointer}"
        )
    return node
