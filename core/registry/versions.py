"""Versions in the store: reading one back, and publishing one over another."""

import asyncio
import zlib
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import Connection, func, select

from core.auth.identity import Caller
from core.base.errors import Conflict, InvalidConfiguration, NotFound
from core.base.vault import Vault
from core.catalog.bundle import Bundle
from core.catalog.catalog import Catalog
from core.catalog.compile import compile_bundle
from core.catalog.live import LiveCatalog
from core.registry.audience import announce, with_callers
from core.registry.diff import Change, Diff, Version, compare
from core.store import registry
from core.store.actions import record_action
from core.store.database import Store
from core.store.registry import EMPTY, Authorship, Publication, changes, publications

# How many publications back a stale copy is recognised.
STALE_WINDOW = 50
_SHORTEST_PREFIX = 7
_KEPT = 2


class StaleBase(Conflict):
    code = "stale_base"

    @classmethod
    def of(cls, base: str, head: Publication | None) -> "StaleBase":
        since = f"{head.actor} has published {head.version} ({head.summary})" if head else "nothing is published here"
        advice = "Make it again on an `export`, or look at the `diff` and give the latest version as --base."
        return cls(f"This change was made on version {base}, but {since}. {advice}")


class Versions:
    def __init__(self, store: Store, vault: Vault, live: LiveCatalog) -> None:
        self._store = store
        self._vault = vault
        self._live = live
        self._compiled: dict[str, Version] = {}

    async def head(self) -> Publication | None:
        return await self._store.read(registry.latest)

    async def find(self, name: str) -> Publication:
        """By its number in the history, or by the start of its version."""
        name = name.strip().lower()
        if name.isascii() and name.isdigit() and len(name) < _SHORTEST_PREFIX:
            condition: Any = publications.c.number == int(name)
        else:
            condition = publications.c.version.startswith(name, autoescape=True) & (len(name) >= _SHORTEST_PREFIX)
        found = await self._store.read(lambda connection: registry.history(connection, condition, limit=1000))
        if len({it.version for it in found}) != 1:
            raise NotFound(f"No one published version is named {name[:40]}. `agent-reach history` lists them.")
        return found[0]

    async def bundle(self, version: str) -> Bundle:
        if version == EMPTY:
            return Bundle()
        sealed = await self._store.read(lambda connection: registry.sealed_bundle(connection, version))
        if sealed is None:
            raise NotFound(f"The store has no version {version}.")
        return await asyncio.to_thread(lambda: Bundle.model_validate_json(zlib.decompress(self._vault.unseal(sealed))))

    async def load(self, version: str) -> Version:
        """Raises `InvalidConfiguration` if it does not compile here, as when a plug-in is missing."""
        if version == self._live.current.version:
            return Version(self._live.bundle, self._live.current)
        if version == EMPTY:
            return Version()
        if known := self._compiled.get(version):
            return known
        bundle = await self.bundle(version)
        report = await asyncio.to_thread(compile_bundle, bundle, stored=bundle.files)
        return self.keep(Version(bundle, report.require()))

    async def load_to_replace(self, version: str) -> Version:
        """One that no longer compiles counts as declaring nothing, or it could never be replaced."""
        try:
            return await self.load(version)
        except InvalidConfiguration:
            return Version(await self.bundle(version), Catalog(version=version))

    def keep(self, version: Version) -> Version:
        self._compiled = dict([*self._compiled.items(), (version.id, version)][-_KEPT:])
        return version

    async def diff(self, old: Version, new: Version, reader: Caller) -> Diff:
        diff, tenant = await asyncio.to_thread(compare, old, new), None if reader.is_admin else reader.tenant
        return await self._store.read(lambda connection: with_callers(connection, diff, tenant))

    async def between(self, base: str, version: str, reader: Caller) -> Diff:
        return await self.diff(await self.load_to_replace(base), await self.load(version), reader)

    async def seal(self, bundle: Bundle) -> bytes:
        return await asyncio.to_thread(lambda: self._vault.seal(zlib.compress(bundle.model_dump_json().encode())))

    async def publish(self, new: Version, diff: Diff, author: Authorship) -> Publication:
        """Raises `StaleBase` unless the diff's base is still the latest."""
        sealed, rows = await self.seal(new.bundle), await asyncio.to_thread(self._rows, diff)

        def publish(connection: Connection) -> Publication:
            head = registry.latest(connection)
            publication = Publication(
                **dict(author),
                number=head.number + 1 if head else 1,
                version=new.id,
                base=diff.base,
                summary=diff.summary,
                at=datetime.now(UTC),
            )
            if diff.base != (head.version if head else EMPTY) or not registry.append(connection, publication, rows):
                raise StaleBase.of(diff.base, registry.latest(connection))
            registry.add_bundle(connection, new.id, sealed)
            if author.action != "edit":
                detail = publication.model_dump(include={"number", "base", "team", "message", "approved_by"})
                action = f"registry.{author.action}"
                record_action(connection, actor=author.actor, action=action, subject=new.id, tenant=None, **detail)
            announce(connection, publication, diff)
            return publication

        publication = await self._store.write(publish)
        self.keep(new)
        return publication

    async def refuse_stale_copy(self, diff: Diff, caller: Caller) -> None:
        """With no base to go by: refuse to put an entry back as it was before someone else's recent change."""

        def look(connection: Connection) -> list[Any]:
            own = (publications.c.actor == caller.id) & (publications.c.tenant == caller.tenant)
            newest = connection.scalar(select(func.max(publications.c.number))) or 0
            seen = connection.scalar(select(func.max(publications.c.number)).where(own)) or 1
            query = select(changes.c.section, changes.c.name, changes.c.was, publications.c.actor, changes.c.number)
            query = query.join(publications, publications.c.number == changes.c.number)
            unseen = (publications.c.action == "apply", changes.c.number > max(seen, newest - STALE_WINDOW))
            return list(connection.execute(query.where(*unseen).order_by(changes.c.number.desc())))

        proposed = {(change.section, change.name): change for change in diff.changes}
        for section, name, was, actor, number in await self._store.read(look):
            if (mine := proposed.get((section, name))) and self._marks(mine, mine.after) & set(was.split()):
                raise StaleBase(
                    f"This would undo what {actor} did to '{name}' in {section} (number {number} in the history). "
                    f"Start from `agent-reach export`, or give --base {diff.base} if you mean it."
                )

    def _marks(self, change: Change, side: Any) -> set[str]:
        """One for each key that differs, so that an edit to another key hides no undoing."""
        before, after = change.before, change.after
        by_key = isinstance(before, dict) and isinstance(after, dict)
        keys = [key for key in before | after if before.get(key) != after.get(key)] if by_key else []
        return {self._vault.digest(side), *(self._vault.digest(key, side.get(key)) for key in keys)}

    def _rows(self, diff: Diff) -> list[dict[str, Any]]:
        broken = {impact.tool for impact in diff.tools if impact.breaking}
        return [
            {
                "section": change.section,
                "name": change.name.replace("\0", ""),
                "text": change.text,
                "breaking": change.section == "tools" and change.name in broken,
                "was": " ".join(sorted(self._marks(change, change.before))),
            }
            for change in diff.changes
        ]
