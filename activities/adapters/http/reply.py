"""Reads an HTTP reply within a size limit, and turns its body into plain JSON values."""

import base64
import re
import time
import zlib
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any

import httpcore
from pydantic_core import from_json

from activities.adapters.base import Reply
from core.catalog.kinds.http_styles import is_json_type

MAX_RETRY_AFTER_MS = 86_400_000

_CHARSET = re.compile(r'charset="?([\w.:-]+)', re.IGNORECASE)
_TEXTUAL = re.compile(r"^text/|json|xml|yaml|javascript|urlencoded|charset=", re.IGNORECASE)


@dataclass(frozen=True)
class Answer:
    status: int
    # Names in lower case.
    headers: dict[str, str]
    content: bytes = b""
    truncated: bool = False
    # The compression was damaged, or one that was not asked for.
    undecodable: bool = False

    def reply(self) -> Reply:
        if self.undecodable:
            return Reply(None, warnings=("The target's reply could not be decompressed.",))
        content_type = self.headers.get("content-type", "")
        text = self._text(content_type)
        if text is None:
            data = {"content_type": content_type, "size": len(self.content)}
            return Reply({**data, "base64": base64.b64encode(self.content).decode()}, self.truncated)
        if not text or text.isspace():
            return Reply(None, self.truncated)
        # JSON under the wrong type is common, and trimming needs its fields.
        if is_json_type(content_type) or text.lstrip().startswith(("{", "[")):
            with suppress(ValueError):
                return Reply(from_json(text, allow_inf_nan=False, allow_partial=self.truncated), self.truncated)
        mislabelled = ("The target called its reply JSON, but it is not; this is its text.",)
        return Reply(text, self.truncated, mislabelled if is_json_type(content_type) else ())

    def detail(self) -> Any:
        return self.reply().data

    def retry_after_ms(self) -> int | None:
        value = self.headers.get("retry-after", "")
        try:
            seconds = float(value) if value[:1].isdigit() else parsedate_to_datetime(value).timestamp() - time.time()
        except (ValueError, OverflowError):
            return None
        return round(min(max(seconds * 1000, 0), MAX_RETRY_AFTER_MS))

    def _text(self, content_type: str) -> str | None:
        """None for binary content."""
        if charset := _CHARSET.search(content_type):
            with suppress(LookupError, ValueError):
                return self.content.decode(charset[1], errors="replace").removeprefix("\ufeff")
        if _TEXTUAL.search(content_type):
            return self.content.decode("utf-8-sig", errors="replace")
        with suppress(UnicodeDecodeError):
            return None if b"\0" in self.content else self.content.decode("utf-8-sig")
        return None


def head_of(response: httpcore.Response) -> Answer:
    headers: dict[str, str] = {}
    for raw_name, raw_value in response.headers:
        name, value = raw_name.decode("latin-1").lower(), raw_value.decode(errors="replace")
        headers[name] = f"{headers[name]}, {value}" if name == "link" and name in headers else value
    return Answer(response.status, headers)


async def read_answer(response: httpcore.Response, limit: int) -> Answer:
    """Stops at `limit` bytes, counted after decompression."""
    status, headers = response.status, head_of(response).headers
    encoding = headers.get("content-encoding", "").lower()
    # This window size takes both the gzip and the zlib wrapper.
    inflater = zlib.decompressobj(zlib.MAX_WBITS | 32) if encoding not in ("", "identity", "utf-8") else None
    content = bytearray()
    async for chunk in response.aiter_stream():
        while inflater and chunk and len(content) <= limit:
            if inflater.eof:
                inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)
            try:
                content += inflater.decompress(chunk, limit + 1 - len(content))
            except zlib.error:
                return Answer(status, headers, undecodable=True)
            chunk = inflater.unused_data
        content += b"" if inflater else chunk
        if len(content) > limit:
            del content[limit:]
            return Answer(status, headers, bytes(content), truncated=True)
    return Answer(status, headers, bytes(content), truncated=bool(content and inflater and not inflater.eof))
