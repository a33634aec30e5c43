"""A result's files as content blocks: an image as an image, and any other as a link."""

import asyncio
import base64
import hashlib
from contextlib import suppress
from typing import Any

import mcp_types as types
from pydantic import ValidationError

from agent_reach.files import File
from app.services.files import FileAccess
from core.auth.identity import Caller
from core.base.errors import ReachError, TooLarge

# What models take as an image, and the most of it that they take in one answer.
_IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")
MAX_IMAGE_BYTES = 3_750_000
MAX_BLOCKS = 20
MAX_RESOURCE_BYTES = 12 * 1024 * 1024


async def add_files(
    answer: types.CallToolResult, described: list[Any], files: FileAccess, caller: Caller, base_url: str
) -> None:
    room, present = MAX_IMAGE_BYTES, await asyncio.to_thread(bytes_by_digest, answer.content)
    for about in described[:MAX_BLOCKS]:
        # It may have been deleted, be masked, or be another's, whose result an admin reads.
        with suppress(ReachError, ValidationError):
            file, content = await files.fetch(caller, str(about.get("file")))
            media_type = file.content_type.partition(";")[0].strip().lower()
            if file.sha256 in present:
                continue
            if media_type in _IMAGES and file.size <= room:
                room -= file.size
                encoded = await asyncio.to_thread(_encoded, [part async for part in content])
                answer.content.append(types.ImageContent(data=encoded, mime_type=media_type))
            else:
                answer.content.append(_link(File.model_validate(about), base_url))


async def read_file(uri: str, files: FileAccess, caller: Caller, base_url: str) -> types.ReadResourceResult | None:
    """What one of these links leads to. None for any other URI."""
    if not uri.startswith(folder := _address("", base_url)):
        return None
    file, content = await files.fetch(caller, uri.removeprefix(folder))
    if file.size > MAX_RESOURCE_BYTES:
        raise TooLarge(
            f"A file of over {MAX_RESOURCE_BYTES >> 20} MiB is not read over MCP. GET its URI with your key."
        )
    encoded = await asyncio.to_thread(_encoded, [part async for part in content])
    contents = types.BlobResourceContents(uri=uri, mime_type=file.content_type, blob=encoded)
    return types.ReadResourceResult(contents=[contents])


def _address(file_id: str, base_url: str) -> str:
    return f"{base_url.rstrip('/')}/v1/files/{file_id}"


def bytes_by_digest(blocks: list[types.ContentBlock]) -> dict[str, str]:
    """What an MCP server attached, which is in the answer as the server gave it: in base64."""
    found = {}
    for block in blocks:
        if encoded := getattr(block, "data", None) or getattr(getattr(block, "resource", None), "blob", None):
            with suppress(ValueError):
                found[hashlib.sha256(base64.b64decode(encoded)).hexdigest()] = encoded
    return found


def _encoded(parts: list[bytes]) -> str:
    return base64.b64encode(b"".join(parts)).decode()


def _link(file: File, base_url: str) -> types.ResourceLink:
    """`file` is as the result describes it, under its masks."""
    uri = _address(file.file, base_url)
    return types.ResourceLink(uri=uri, name=file.filename, mime_type=file.content_type, size=file.size)
