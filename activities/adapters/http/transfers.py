"""Files over HTTP: a request's body streamed from storage, and a reply's streamed to it."""

import asyncio
import base64
import re
from collections.abc import AsyncIterator
from dataclasses import dataclass, replace
from email.message import Message
from email.utils import collapse_rfc2231_value
from urllib.parse import unquote

import httpcore

from activities.adapters.base import MAX_REPLY_BYTES, Dispatch, Reply
from activities.adapters.common.files import CallFiles, Outgoing, not_kept
from activities.adapters.http.pool import Request
from activities.adapters.http.reply import Answer, Content, Undecodable, head_of, is_text_type, is_utf8
from core.base.errors import ReachError
from core.catalog.kinds.http_bodies import Body
from core.files.names import OCTETS

# Up to this size, parsing costs less than a trip to a thread.
_INLINE_BYTES = 65_536
_OPENS_JSON = re.compile(rb"(\xef\xbb\xbf)?\s*[\[{]")


@dataclass(frozen=True)
class Upload:
    """A body with stored files in it. It can be read again, for a read that is redirected."""

    body: Body
    files: Outgoing

    def __len__(self) -> int:
        return len(self.body.content) + sum(self.files.size(file_id) for _, file_id in self.body.files)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        done = 0
        for offset, file_id in self.body.files:
            yield self.body.content[done:offset]
            async for part in self.files.read(file_id):
                yield part
            done = offset
        yield self.body.content[done:]


async def receive(response: httpcore.Response, dispatch: Dispatch, files: CallFiles, request: Request) -> Answer:
    """A successful reply, as text if it is text, and otherwise as a file."""
    content = Content(response, head := head_of(response))
    try:
        await content.read_past(0)
        is_download = files.wants_file or "content-disposition" in head.headers
        if not content.held and not (is_download and head.status == 200 and request.method != "HEAD"):
            return head
        if not files.wants_file and _may_be_text(head, content.held, files):
            await content.read_past(MAX_REPLY_BYTES)
            if len(content.held) <= _INLINE_BYTES:
                reply = _as_text(head, content, files)
            else:
                reply = await asyncio.to_thread(_as_text, head, content, files)
            if reply:
                return replace(head, read=reply)
        return replace(head, read=await _as_file(head, content, dispatch, files, request.address.path))
    except Undecodable:
        return replace(head, undecodable=True)


def _may_be_text(head: Answer, start: bytearray, files: CallFiles) -> bool:
    if is_text_type(head.media_type):
        return True
    # Many servers call JSON by no type, or by the one for bytes. A download says that it is one.
    unlabelled = head.media_type == OCTETS and "content-disposition" not in head.headers and _OPENS_JSON.match(start)
    return bool(not head.media_type or unlabelled or files.is_shaped) and is_utf8(start, whole=False)


def _as_text(head: Answer, content: Content, files: CallFiles) -> Reply | None:
    answer = content.answer(head, MAX_REPLY_BYTES)
    reply = answer.text_reply(lossy=files.is_shaped)
    only_looked_like_json = head.media_type == OCTETS and reply and isinstance(reply.data, str) and not files.is_shaped
    return None if only_looked_like_json else reply


async def _as_file(head: Answer, content: Content, dispatch: Dispatch, files: CallFiles, path: str) -> Reply:
    start, size = bytearray(), 0

    async def chunks() -> AsyncIterator[bytes]:
        nonlocal size
        async for chunk in content.all():
            size += len(chunk)
            if files.fits_inline(size):
                start.extend(chunk)
            yield chunk

    length = head.headers.get("content-length", "")
    try:
        file = await files.keep(
            chunks(),
            dispatch.variables.secrets,
            filename=_filename(head, path),
            content_type=head.headers.get("content-type"),
            size=int(length) if length.isdecimal() and not content.is_compressed else None,
        )
    except ReachError as error:
        if dispatch.idempotency == "query_safe":
            raise not_kept(error) from None
        # The target did the work, whatever became of its reply.
        return Reply(None, truncated=True, warnings=(not_kept(error).message,))
    inline = {"base64": base64.b64encode(start).decode()} if files.fits_inline(size) else {}
    return Reply(file.model_dump() | inline, files=(file,))


def _filename(head: Answer, path: str) -> str | None:
    header = Message()
    header["Content-Disposition"] = head.headers.get("content-disposition", "")
    names = [value for key, value in header.get_params([], "content-disposition") if key == "filename"]
    # `filename*` is the true name, beside a `filename` for old clients. The parser lists it last.
    if names:
        return collapse_rfc2231_value(names[-1])
    last = unquote(path.rpartition("/")[2])
    return last if "." in last else None
