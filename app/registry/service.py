"""`diff`, `apply`, `rollback`, `history` and `export`."""

import asyncio
import contextlib
from typing import Any

from sqlalchemy import select

from activities.adapters.pool import Adapters
from app.registry.boundary import local_changes
from app.registry.dry_run import DryRun, require_passed
from app.registry.messages import ApplyRequest, ApplyResult, Export, Proposal, RollbackRequest, VersionDetail
from app.registry.ownership import compile_part, compile_whole, part_of, team_for
from app.registry.review import Publisher, Review, authorship
from app.registry.sync import Follower, Recorder
from app.runtime.launcher import Launcher
from core.auth.identity import Caller
from core.auth.keys import Keys
from core.base.background import Background
from core.base.errors import Conflict, Forbidden, InvalidRequest, NotFound
from core.base.paging import Page
from core.base.settings import Settings
from core.base.vault import Vault
from core.catalog.bundle import Bundle, Sources
from core.catalog.lint import guard_warnings
from core.catalog.live import LiveCatalog
from core.catalog.problems import Problem
from core.catalog.teams import Team
from core.registry.diff import Diff, Version, compare
from core.registry.requests import PUBLISH, ChangeRequest
from core.registry.versions import StaleBase, Versions
from core.store import registry
from core.store.actions import record_action
from core.store.database import Store, StoreDown
from core.store.registry import EMPTY, Authorship, Publication, changes, publications


class Registry:
    def __init__(
        self,
        settings: Settings,
        live: LiveCatalog,
        store: Store,
        vault: Vault,
        keys: Keys,
        launcher: Launcher,
        adapters: Adapters,
        background: Background,
    ) -> None:
        self._settings, self._store, self._live = settings, store, live
        self.watched = Sources.from_settings(settings).watched
        self.versions = Versions(store, vault, live)
        self._sync = (Recorder if self.watched else Follower)(live, self.versions, background)
        self._dry_run = DryRun(adapters)
        self._review = Review(live, store, vault, launcher, self.versions, background, settings.review_role)
        adapters.add(PUBLISH, Publisher(store, keys, self._publish_approved))

    async def start(self) -> None:
        """Before any worker, scheduler or notifier: an empty catalog would fail approved calls and delete schedules."""
        await self._sync.start()

    async def diff(self, caller: Caller, proposal: Proposal) -> Diff:
        old, team = await self._standing(caller, proposal.team)
        new, _ = await self._build(old, team, Bundle(files=proposal.files, adapters=proposal.adapters))
        return await self.versions.diff(old, new, caller)

    async def apply(self, caller: Caller, asked: ApplyRequest) -> ApplyResult:
        old, team = await self._standing(caller, asked.team)
        if not asked.dry_run:
            self._refuse_while_watching()
        if not asked.files and team is None:
            raise InvalidRequest("files: there are none, and applying none would remove every tool.")
        new, warnings = await self._build(old, team, Bundle(files=asked.files, adapters=asked.adapters))
        diff = await self.versions.diff(old, new, caller)
        if asked.base is None:
            await self.versions.refuse_stale_copy(diff, caller)
        elif new.id != old.id:
            await self._require_base(asked.base, old, team)
        options = asked.model_dump(include={"message", "allow_unhealthy", "allow_accuracy_drop"})
        outcome = await self._change(caller, old, new, diff, _request("apply", diff, team, options), asked.dry_run)
        return outcome.model_copy(update={"warnings": warnings})

    async def rollback(self, caller: Caller, asked: RollbackRequest) -> ApplyResult:
        old, team = await self._standing(caller, asked.team)
        self._refuse_while_watching()
        if asked.base is not None:
            await self._require_base(asked.base, old, team)
        new = await self._rolled_back(old, team, asked.version)
        diff = await self.versions.diff(old, new, caller)
        options = asked.model_dump(include={"message", "allow_unhealthy"})
        return await self._change(caller, old, new, diff, _request("rollback", diff, team, options))

    async def rollback_diff(self, caller: Caller, version: str | None = None, team_name: str | None = None) -> Diff:
        """What `rollback` would change. Given its `base`, a rollback changes just this, or is refused."""
        old, team = await self._standing(caller, team_name)
        return await self.versions.diff(old, await self._rolled_back(old, team, version), caller)

    async def history(
        self, caller: Caller, *, tool: str | None = None, cursor: str | None = None, limit: int = 50
    ) -> Page[Publication]:
        """Newest first. A team sees what it published itself."""
        conditions = await self._readable(caller)
        if cursor is not None:
            if not (cursor.isascii() and cursor.isdigit() and len(cursor) < 10):
                raise InvalidRequest("cursor: it is not one that this list gave.")
            conditions.append(publications.c.number < int(cursor))
        if tool is not None:
            named = (changes.c.section.in_(("tools", "routes", "chains", "targets")), changes.c.name == tool)
            conditions.append(publications.c.number.in_(select(changes.c.number).where(*named)))
        found = await self._store.read(lambda connection: registry.history(connection, *conditions, limit=limit + 1))
        return Page[Publication].of(found, limit, lambda publication: str(publication.number))

    async def show(self, caller: Caller, version: str) -> VersionDetail:
        """One publication, and what it changed."""
        conditions = await self._readable(caller)
        conditions.append(publications.c.number == (await self.versions.find(version)).number)
        found = await self._store.read(lambda connection: registry.latest(connection, *conditions))
        if found is None:
            raise NotFound("Your team did not publish that version.")
        return VersionDetail(publication=found, diff=await self.versions.between(found.base, found.version, caller))

    async def export(self, caller: Caller, version: str | None = None, team_name: str | None = None) -> Export:
        old, team = await self._standing(caller, team_name)
        name = (await self.versions.find(version)).version if version else old.id
        if name == EMPTY:
            raise NotFound("Nothing has been published yet.")
        part, team_name = part_of(await self.versions.bundle(name), team), team.name if team else None
        await self._record(caller, "registry.export", name, team=team_name)
        return Export(version=name, team=team_name, files=part.files, adapters=part.adapters)

    async def _standing(self, caller: Caller, team: str | None) -> tuple[Version, Team | None]:
        """The latest version, and the part of it that the caller may change."""
        await self._sync.catch_up()
        head = await self.versions.head()
        old = await self.versions.load_to_replace(head.version if head else EMPTY)
        return old, team_for(old.catalog, caller, team)

    async def _readable(self, caller: Caller) -> list[Any]:
        await self._sync.catch_up()
        if caller.is_admin:
            return []
        if teams := [team.name for team in self._live.current.teams if team.includes(caller)]:
            return [publications.c.team.in_(teams)]
        raise Forbidden("This needs the role admin, or the role of a team.")

    def _refuse_while_watching(self) -> None:
        if self.watched:
            raise Conflict(
                "This gateway watches a folder, and the next edit there would undo what is published. "
                "Edit those files, or start it without --config."
            )

    async def _build(
        self, old: Version, team: Team | None, sent: Bundle, *, stored: bool = False
    ) -> tuple[Version, list[Problem]]:
        bundle, report = await asyncio.to_thread(
            lambda: compile_part(old, team, sent, stored=stored) if team else compile_whole(old, sent)
        )
        found = [*report.warnings, *await asyncio.to_thread(guard_warnings, report)]
        warnings = [it for it in found if team is None or it.file.startswith(team.prefix)]
        return Version(bundle, report.require()), warnings

    async def _require_base(self, name: str, old: Version, team: Team | None) -> None:
        """For a team, only its own part must be as it was."""
        if name == old.id:
            return
        with contextlib.suppress(NotFound):
            base = (await self.versions.find(name)).version
            if base == old.id or (
                team and part_of(await self.versions.bundle(base), team) == part_of(old.bundle, team)
            ):
                return
        raise StaleBase.of(name, await self.versions.head())

    async def _rolled_back(self, old: Version, team: Team | None, name: str | None) -> Version:
        version = (await self.versions.find(name)).version if name else await self._previous(team)
        if team is None:
            return await self.versions.load(version)
        return (await self._build(old, team, part_of(await self.versions.bundle(version), team), stored=True))[0]

    async def _previous(self, team: Team | None) -> str:
        own = [publications.c.team == team.name] if team else []
        last = await self._store.read(lambda connection: registry.latest(connection, *own))
        if last is None or last.base == EMPTY:
            raise NotFound("There is no earlier version to go back to.")
        return last.base

    async def _change(
        self, caller: Caller, old: Version, new: Version, diff: Diff, request: ChangeRequest, dry_run: bool = False
    ) -> ApplyResult:
        if new.id == old.id:
            return ApplyResult(status="unchanged", version=new.id, diff=diff)
        await self._refuse_commands(old, new)
        # A probe is sent real credentials, so it is on record even when nothing is published.
        if targets := [it.name for it in diff.changes if it.section == "targets" and it.kind != "removed"]:
            await self._record(caller, "registry.dry_run", new.id, team=request.team, targets=targets[:100])
        checks = await self._dry_run.run(old, new, request, unreviewed=self._settings.review)
        require_passed(checks)
        outcome = ApplyResult(status="dry_run", version=new.id, diff=diff, checks=checks)
        if dry_run:
            return outcome
        if self._settings.review:
            call_id = await self._review.open(request, self.versions.keep(new), caller)
            return outcome.model_copy(update={"status": "pending_approval", "invocation_id": call_id})
        publication = await self._publish(new, diff, authorship(request, caller))
        return outcome.model_copy(update={"status": "published", "number": publication.number})

    async def _publish_approved(self, request: ChangeRequest, caller: Caller, author: Authorship) -> Publication:
        """Days may have passed, so everything is checked again."""
        self._refuse_while_watching()
        old, team = await self._standing(caller, request.team)
        if old.id != request.base:
            raise StaleBase.of(request.base, await self.versions.head())
        new = await self.versions.load(request.version)
        if team:
            await self._build(old, team, part_of(new.bundle, team), stored=True)
        await self._refuse_commands(old, new)
        require_passed(await self._dry_run.run(old, new, request, unreviewed=False))
        return await self._publish(new, await asyncio.to_thread(compare, old, new), author)

    async def _publish(self, new: Version, diff: Diff, author: Authorship) -> Publication:
        publication = await self.versions.publish(new, diff, author)
        with contextlib.suppress(StoreDown):
            await self._sync.catch_up()
        return publication

    async def _refuse_commands(self, old: Version, new: Version) -> None:
        if self._settings.allow_commands:
            return
        if names := await asyncio.to_thread(local_changes, old.catalog, new.catalog):
            raise Forbidden(
                f"These targets run programs or open files on the gateway's machine: {', '.join(names[:20])}. "
                "They can be published only where the operator has set AGENT_REACH_ALLOW_COMMANDS."
            )

    async def _record(self, caller: Caller, action: str, version: str, **detail: Any) -> None:
        await self._store.write(
            lambda connection: record_action(
                connection, actor=caller.id, action=action, subject=version, tenant=None, **detail
            )
        )


def _request(action: str, diff: Diff, team: Team | None, options: dict[str, Any]) -> ChangeRequest:
    names = diff.model_dump(include={"version", "base", "summary"})
    return ChangeRequest.model_validate({"action": action, "team": team and team.name, **names, **options})
