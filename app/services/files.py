"""Who may upload, fetch and delete a file."""

from collections.abc import AsyncIterable, AsyncIterator
from dataclasses import dataclass
from functools import partial

from agent_reach.files import File
from core.auth.identity import Caller
from core.auth.switches import Switches
from core.catalog.live import LiveCatalog
from core.files.keeping import Files, Kept, Owner, no_such_file
from core.policy.access import subject_for
from core.store.database import Store
from core.store.files import awaits_role


@dataclass(frozen=True)
class FileAccess:
    """A caller that is bound to no user reaches its users' files, as it does their results."""

    live: LiveCatalog
    store: Store
    switches: Switches
    files: Files

    async def upload(
        self,
        caller: Caller,
        chunks: AsyncIterable[bytes],
        *,
        filename: str | None,
        content_type: str | None,
        size: int | None,
    ) -> File:
        owner = self._owner(caller)
        return await self.files.save(owner, chunks, filename=filename, content_type=content_type, size=size)

    async def fetch(self, caller: Caller, file_id: str) -> tuple[File, AsyncIterator[bytes]]:
        kept = await self.readable(caller, file_id)
        return kept.file, await self.files.read(kept)

    async def readable(self, caller: Caller, file_id: str) -> Kept:
        kept, owns = await self._find(caller, file_id)
        if not owns and not (caller.bound_user is None and await self._approves(caller, kept)):
            raise no_such_file()
        return kept

    async def delete(self, caller: Caller, file_id: str) -> None:
        _, owns = await self._find(caller, file_id)
        if not owns:
            raise no_such_file()
        await self.files.delete(file_id)

    async def _find(self, caller: Caller, file_id: str) -> tuple[Kept, bool]:
        owner = self._owner(caller)
        kept = (await self.files.find([file_id]))[file_id]
        if caller.bound_user is None:
            return kept, self.files.belongs(kept, owner, any_user=True)
        return kept, kept.row.user_id is not None and self.files.belongs(kept, owner)

    def _owner(self, caller: Caller) -> Owner:
        self.switches.check(caller)
        return Owner.of(subject_for(self.live.current, caller, None))

    async def _approves(self, caller: Caller, kept: Kept) -> bool:
        asked = partial(awaits_role, file_id=kept.row.id, roles=caller.roles)
        return kept.row.tenant == caller.tenant and await self.store.read(asked)
