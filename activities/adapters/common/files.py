"""The files of one call: those that its arguments name, and those that its target answers with."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Collection, Mapping
from dataclasses import dataclass
from typing import Any

from agent_reach import NeverSent, Next, OutcomeUnknown, Refused
from agent_reach.files import File
from core.base.errors import Forbidden, ReachError, Unavailable
from core.files.handles import KEY, handles_at, is_handle
from core.files.keeping import Files, Kept, Owner
from core.messages.plan import Plan
from core.policy.masking import strike

# A shorter value of a variable, such as an account's name, stands in many a file by right.
MIN_SECRET_CHARS = 16
# The gateway's own outage, which says nothing of the target.
FILES_DOWN = "files_unavailable"


@dataclass(frozen=True)
class Outgoing:
    """The files that a call sends, ready to be read."""

    # With each handle's name and type filled in.
    arguments: dict[str, Any]
    _files: Files
    _kept: Mapping[str, Kept]
    _opened: dict[str, AsyncIterator[bytes]]

    def size(self, file_id: str) -> int:
        return self._kept[file_id].file.size

    async def read(self, file_id: str) -> AsyncIterator[bytes]:
        try:
            async for part in self._opened.pop(file_id, None) or await self._files.read(self._kept[file_id]):
                yield part
        except ReachError as error:
            raise OutcomeUnknown(
                f"The file broke off while it was being sent. {error.message}", code=FILES_DOWN
            ) from None


@dataclass(frozen=True)
class CallFiles:
    files: Files
    plan: Plan

    @property
    def is_shaped(self) -> bool:
        """Text must then stay text, since a file is neither masked nor trimmed."""
        return bool(self.plan.shaping.masks or self.plan.shaping.fields_preserved)

    @property
    def reply_as(self) -> str:
        return self.plan.tool.reply_as

    def fits_inline(self, size: int) -> bool:
        """Whether so many bytes fit in the result as base64, beside the file's description."""
        return size * 4 // 3 + 1200 <= self.plan.shaping.max_result_bytes

    async def outgoing(self, places: Collection[str]) -> Outgoing | None:
        """None if the arguments at `places` name no file. Raises `NeverSent`."""
        arguments = self.plan.call.arguments
        if not (ids := handles_at(arguments, places)):
            return None
        try:
            kept = await self.files.owned(Owner.of(self.plan.call.subject), ids)
            opened = {ids[0]: await self.files.read(kept[ids[0]])}
        except ReachError as error:
            if isinstance(error, Unavailable):
                raise NeverSent(error.message, code=FILES_DOWN) from None
            raise NeverSent(error.message, code=error.code, transient=False, next=error.next) from None

        def described(value: Any) -> Any:
            if isinstance(value, list):
                return [described(item) for item in value]
            if not is_handle(value):
                return value
            return kept[value[KEY]].file.model_dump(include={"filename", "content_type"}) | value

        filled = {name: described(value) if name in places else value for name, value in arguments.items()}
        return Outgoing(filled, self.files, kept, opened)

    async def keep(
        self,
        chunks: AsyncIterable[bytes],
        secrets: Collection[str],
        *,
        filename: str | None = None,
        content_type: str | None = None,
        size: int | None = None,
    ) -> File:
        """Raises a `ReachError` if it cannot be kept."""
        filename, content_type = strike([filename, content_type], secrets)
        owner, checked = Owner.of(self.plan.call.subject), _without(secrets, chunks)
        return await self.files.save(
            owner, checked, filename=filename, content_type=content_type, size=size, made_by=self.plan.id
        )


def not_kept(error: ReachError) -> Refused:
    message = f"The target answered with a file that could not be kept. {error.message}"
    if isinstance(error, Unavailable):
        return Refused(message, code=FILES_DOWN, transient=True, retry_after_ms=error.retry_after_ms)
    return Refused(message, code=error.code, next=Next.ASK_HUMAN)


async def _without(secrets: Collection[str], chunks: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
    """Striking a secret out would damage the file, so one that echoes a secret is not kept at all."""
    # Without a scheme such as `Bearer`.
    bare = (secret.strip().rpartition(" ")[2] for secret in secrets)
    wanted = [secret.encode(errors="ignore") for secret in bare if len(secret) >= MIN_SECRET_CHARS]
    tail, overlap = b"", max(map(len, wanted), default=0)
    async for chunk in chunks:
        if wanted:
            window = tail + chunk
            if any(secret in window for secret in wanted):
                raise Forbidden("It holds a secret that the gateway sent to the target.")
            tail = window[-overlap:]
        yield chunk
        # A reply that is already in memory never waits, and would hold the event loop until its end.
        await asyncio.sleep(0)
