"""Taking a file in, handing it out and removing it, all as streams."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterable, AsyncIterator, Collection
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple, Self

from cryptography.exceptions import InvalidTag
from sqlalchemy import Connection

from agent_reach.files import File
from core.auth.identity import Subject
from core.base.background import Background, repeat
from core.base.errors import Conflict, FileLost, NotFound, TooLarge, Unavailable
from core.base.model import Message
from core.base.settings import Settings
from core.base.vault import Vault
from core.files.handles import ID, new_file_id
from core.files.names import clean_name, clean_type
from core.files.parts import PART_BYTES, Cipher, in_parts, part_name, part_names
from core.files.storage import Storage
from core.store import files
from core.store.database import Store
from core.store.files import FileRow

SWEEP_S = 5
# A file that has not shown for this long that it is still arriving has lost its process.
SILENCE_S = 20
_BEAT_S = 3
# Even an empty file takes a row.
MIN_CHARGE = 4096
# A file of unknown size is charged this far ahead, where its tenant has the room.
_CHARGE_AHEAD = 8 * PART_BYTES


class Owner(NamedTuple):
    tenant: str
    caller: str
    user_id: str | None = None

    @classmethod
    def of(cls, subject: Subject) -> Self:
        user_id = subject.user.get("id")
        return cls(subject.caller.tenant, subject.caller.id, None if user_id is None else str(user_id))


class _Sealed(Message):
    key: str
    file: File


@dataclass(frozen=True)
class Kept:
    """A whole file."""

    file: File
    row: FileRow
    key: bytes = field(repr=False)


def no_such_file() -> NotFound:
    """The same words for another's file as for one that never was."""
    return NotFound("No such file. It may have expired, or be another's. Upload or download it again.")


@dataclass(frozen=True)
class Files:
    settings: Settings
    store: Store
    vault: Vault
    storage: Storage
    background: Background

    async def save(
        self,
        owner: Owner,
        chunks: AsyncIterable[bytes],
        *,
        filename: str | None = None,
        content_type: str | None = None,
        size: int | None = None,
        made_by: str | None = None,
    ) -> File:
        """Whole or not at all. With `size`, one that is too large is refused unread. `made_by` is a call's id."""
        row = FileRow(
            id=new_file_id(),
            tenant=owner.tenant,
            caller=owner.caller,
            user_id=self._user(owner),
            touched_at=time.time(),
        )
        cipher, done = Cipher(), 0
        # The latest step, which goes on when this is cancelled. Cleaning up before its end would leave its work behind.
        step: asyncio.Task[int] = self.background.spawn(self.store.write(partial(self._begin, row=row, size=size or 0)))
        beating = self.background.spawn(self._beat(row.id))
        try:
            charged = await asyncio.shield(step)
            async with contextlib.aclosing(in_parts(chunks)) as parts:
                async for part in parts:
                    step = self.background.spawn(self._put(row.id, cipher, done, part, charged))
                    charged, done = await asyncio.shield(step), done + len(part)
            media_type = clean_type(content_type, filename)
            name, digest = clean_name(filename, media_type), cipher.digest.hexdigest()
            file = File(file=row.id, filename=name, content_type=media_type, size=done, sha256=digest)
            sealed = self.vault.seal(_Sealed(key=cipher.key.hex(), file=file).model_dump_json().encode())
            await self.store.write(partial(_complete, file=file, sealed=sealed, made_by=made_by))
        except BaseException:
            await asyncio.shield(self.background.spawn(self._give_up(row, step, done + PART_BYTES)))
            raise
        finally:
            beating.cancel()
        return file

    def _user(self, owner: Owner) -> str | None:
        # A digest, since an id may be of any length, and cutting it would make two users one.
        return None if owner.user_id is None else self.vault.digest("user", owner.user_id)

    def _begin(self, connection: Connection, row: FileRow, size: int) -> int:
        files.add(connection, row)
        return self._charge(connection, row.id, size)

    def _charge(self, connection: Connection, file_id: str, size: int, ahead: int = 0) -> int:
        largest, total = self.settings.max_file_bytes, self.settings.max_tenant_file_bytes
        if size > largest:
            raise TooLarge(f"A file may have at most {largest:,} bytes.")
        row = _still_arriving(connection, file_id)
        for wanted in (min(size + ahead, largest), size):
            if files.charge(connection, row, max(wanted, MIN_CHARGE), total):
                return wanted
        raise TooLarge(f"The files of a tenant may take {total:,} bytes in all. Delete some that are not needed.")

    async def _put(self, file_id: str, cipher: Cipher, offset: int, part: bytes, charged: int) -> int:
        if (size := offset + len(part)) > charged:
            charged = await self.store.write(partial(self._charge, file_id=file_id, size=size, ahead=_CHARGE_AHEAD))
        number = offset // PART_BYTES
        await self.storage.put(part_name(file_id, number), await asyncio.to_thread(cipher.encrypt, number, part))
        return charged

    async def _beat(self, file_id: str) -> None:
        async def show_life() -> None:
            await self.store.write(partial(files.arriving, file_id=file_id))

        await asyncio.sleep(_BEAT_S)
        await repeat(_BEAT_S, show_life)

    async def _give_up(self, row: FileRow, step: asyncio.Task[int], at_most: int) -> None:
        await asyncio.wait([step])
        # In an outage, the sweep does it later.
        with contextlib.suppress(Unavailable):
            # The sweep may have taken its row while this process stood still, and more parts have been written since.
            doomed = await self.store.write(partial(files.doom, ids=[row.id]))
            await self._remove(doomed or [row.model_copy(update={"charged": at_most})])

    async def find(self, ids: Collection[str]) -> dict[str, Kept]:
        """Whoever owns them. Raises `NotFound` if one is missing."""
        rows = await self.store.read(partial(files.whole, ids=list(filter(ID.fullmatch, ids))))
        if len(rows) < len(set(ids)):
            raise no_such_file()
        return {row.id: self._open(row) for row in rows}

    async def owned(self, owner: Owner, ids: Collection[str]) -> dict[str, Kept]:
        found = await self.find(ids)
        if not all(self.belongs(kept, owner) for kept in found.values()):
            raise no_such_file()
        return found

    def belongs(self, kept: Kept, owner: Owner, *, any_user: bool = False) -> bool:
        """A file with no user is its caller's, whoever that acts for."""
        row = kept.row
        same_user = any_user or row.user_id in (None, self._user(owner))
        return (row.tenant, row.caller) == (owner.tenant, owner.caller) and same_user

    async def sent_by(self, call_id: str) -> list[File]:
        return [self._open(row).file for row in await self.store.read(partial(files.sent_by, call_id=call_id))]

    def _open(self, row: FileRow) -> Kept:
        sealed = _Sealed.model_validate_json(self.vault.unseal(row.sealed or b""))
        return Kept(sealed.file, row, bytes.fromhex(sealed.key))

    async def read(self, kept: Kept) -> AsyncIterator[bytes]:
        """The first part is fetched at once, so that an outage or a loss shows before anything has been sent."""
        cipher, names = Cipher(kept.key), part_names(kept.file.file, kept.file.size)

        async def fetch(number: int) -> bytes:
            if (sealed := await self.storage.get(names[number])) is not None:
                with contextlib.suppress(InvalidTag):
                    return await asyncio.to_thread(cipher.decrypt, number, sealed)
            raise FileLost("The bytes of this file are missing or damaged in storage. Upload or download it again.")

        async def parts(first: list[bytes]) -> AsyncIterator[bytes]:
            for number in range(len(names)):
                yield first.pop() if first else await fetch(number)

        return parts([await fetch(0)] if names else [])

    async def delete(self, file_id: str) -> None:
        def doom(connection: Connection) -> list[FileRow]:
            files.whole(connection, [file_id], lock=True)
            if files.is_named_by_open_call(connection, file_id):
                raise Conflict("A call that has not ended needs this file. Cancel that call, or wait for its end.")
            return files.doom(connection, [file_id])

        doomed = await self.store.write(doom)
        # Nobody can read it any more, and the sweep removes what an outage leaves.
        with contextlib.suppress(Unavailable):
            await self._remove(doomed)

    async def sweep(self, now: float | None = None) -> None:
        """Any number of processes may sweep at once."""
        now = now or time.time()
        due = files.is_due(now - SILENCE_S, now - self.settings.result_retention_days * 86_400)
        while ids := await self.store.read(partial(files.some, which=due)):
            await self._remove(await self.store.write(partial(files.doom, ids=ids, provided=due)))

    async def _remove(self, doomed: list[FileRow]) -> None:
        for row in doomed:
            await self.storage.remove(part_names(row.id, row.charged))
            await self.store.write(partial(files.forget, file_id=row.id))


def hold(connection: Connection, ids: Collection[str], call_id: str) -> None:
    """In the transaction that accepts a call, so that none is accepted with a file that is being deleted."""
    if len(files.whole(connection, ids, lock=True)) < len(ids):
        raise no_such_file()
    for file_id in ids:
        files.note_use(connection, file_id, call_id, sends=True)


def _still_arriving(connection: Connection, file_id: str) -> FileRow:
    if (row := files.arriving(connection, file_id)) is None:
        raise Unavailable("The gateway stood still for too long while it stored the file.", retry_after_ms=1000)
    return row


def _complete(connection: Connection, file: File, sealed: bytes, made_by: str | None) -> None:
    files.charge(connection, _still_arriving(connection, file.file), max(file.size, MIN_CHARGE))
    files.complete(connection, file.file, sealed)
    if made_by:
        files.note_use(connection, file.file, made_by, sends=False)
