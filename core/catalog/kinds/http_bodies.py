"""Request bodies: JSON, form, multipart and raw."""

import base64
import mimetypes
import secrets
from collections.abc import Iterator
from typing import Any, NamedTuple

from core.base.errors import InvalidArguments
from core.catalog.kinds.http_styles import Parameter, is_json_type, pairs, text_of, to_json
from core.files.handles import KEY, is_handle
from core.files.names import OCTETS

_IN_QUOTES = str.maketrans({'"': "%22", "\r": "%0D", "\n": "%0A", "\\": "%5C"})


class BodyField(NamedTuple):
    name: str
    value: Any
    parameter: Parameter


class Body(NamedTuple):
    content_type: str
    content: bytes
    # The ids of stored files, each with the offset in `content` at which its bytes belong.
    files: tuple[tuple[int, str], ...] = ()


# Bytes, or the id of a stored file.
_Piece = bytes | str


def body_of_fields(encoding: str, fields: list[BodyField], content_type: str | None) -> Body:
    if encoding == "form":
        form = "&".join(pair for field in fields for pair in pairs(*field) if field.value is not None)
        return Body(content_type or "application/x-www-form-urlencoded", form.encode())
    if encoding == "multipart":
        boundary = secrets.token_hex(16)
        parts = (part for field in fields for part in _parts(*field))
        pieces = [piece for head, content in parts for piece in (f"--{boundary}\r\n{head}".encode(), content, b"\r\n")]
        media_type = content_type or "multipart/form-data"
        return _joined(f"{media_type}; boundary={boundary}", *pieces, f"--{boundary}--\r\n".encode())
    return Body(content_type or "application/json", to_json({name: value for name, value, _ in fields}).encode())


def body_of_value(name: str, value: Any, content_type: str | None) -> Body:
    """One argument as the whole body."""
    if content_type is None or is_json_type(content_type):
        return Body(content_type or "application/json", to_json(value).encode())
    _, own_type, content = _file(name, value)
    # `image/*` says what is accepted, and is no type to send.
    return _joined(own_type if own_type and "*" in content_type else content_type, content)


def _joined(content_type: str, *pieces: _Piece) -> Body:
    content, files = bytearray(), []
    for piece in pieces:
        if isinstance(piece, str):
            files.append((len(content), piece))
        else:
            content += piece
    return Body(content_type, bytes(content), tuple(files))


def _parts(name: str, value: Any, parameter: Parameter) -> Iterator[tuple[str, _Piece]]:
    if isinstance(value, list) and parameter.explode is False and not (parameter.file and any(map(is_handle, value))):
        value = ",".join(map(text_of, value))
    for item in value if isinstance(value, list) and not parameter.as_json else [value]:
        if item is None:
            continue
        head = f'Content-Disposition: form-data; name="{name.translate(_IN_QUOTES)}"'
        media_type = parameter.content_type
        if parameter.file:
            filename, own_type, content = _file(name, item)
            head += f'; filename="{filename.translate(_IN_QUOTES)}"'
            media_type = own_type or media_type or mimetypes.guess_type(filename)[0] or OCTETS
        elif parameter.as_json or isinstance(item, dict | list):
            media_type, content = media_type or "application/json", to_json(item).encode()
        else:
            content = text_of(item).encode()
        if media_type:
            head += f"\r\nContent-Type: {media_type}"
        yield f"{head}\r\n\r\n", content


def _file(name: str, value: Any) -> tuple[str, str | None, _Piece]:
    """Its file name, media type and content. The value is the content itself, and never a path to read."""
    if isinstance(value, list) and any(map(is_handle, value)):
        raise InvalidArguments(f"'{name}' takes one file, not a list.")
    if not isinstance(value, dict):
        return name, None, text_of(value).encode()
    media_type = text_of(value.get("content_type"))
    if not (media_type.isascii() and media_type.isprintable()):
        raise InvalidArguments(f"'{name}.content_type' is not a media type.")
    filename = text_of(value.get("filename")) or name
    if is_handle(value):
        return filename, media_type or None, value[KEY]
    if ("base64" in value) == ("text" in value):
        raise InvalidArguments(f"'{name}' needs its content as one of '{KEY}', 'text' and 'base64'.")
    try:
        content = (
            text_of(value["text"]).encode()
            if "text" in value
            else base64.b64decode("".join(text_of(value["base64"]).split()), validate=True)
        )
    except ValueError:
        raise InvalidArguments(f"'{name}.base64' is not valid base64.") from None
    return filename, media_type or None, content
