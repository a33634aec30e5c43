"""Change requests: opening one, and publishing it once it is approved."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from sqlalchemy import Connection

from activities.adapters.base import Adapter, Dispatch, Reply
from agent_reach import NeverSent, OutcomeUnknown
from app.runtime.launcher import Launcher
from core.auth.identity import Caller
from core.auth.keys import Keys
from core.base.background import Background
from core.base.errors import ReachError
from core.base.vault import Vault
from core.calls import lifecycle
from core.calls.checks import check_credential
from core.calls.planning import draft_row
from core.calls.plans import seal
from core.catalog.live import LiveCatalog
from core.registry.diff import Version
from core.registry.requests import ChangeRequest, plan_for
from core.registry.versions import Versions
from core.store import approvals, calls, registry
from core.store.database import Store, StoreDown
from core.store.registry import Authorship, Publication, publications


def authorship(request: ChangeRequest, caller: Caller) -> Authorship:
    return Authorship(
        action=request.action, actor=caller.id, tenant=caller.tenant, team=request.team, message=request.message
    )


@dataclass(frozen=True)
class Review:
    live: LiveCatalog
    store: Store
    vault: Vault
    launcher: Launcher
    versions: Versions
    background: Background
    role: str

    async def open(self, request: ChangeRequest, new: Version, caller: Caller) -> str:
        """The id of its call. Asking again while it waits gives the same one."""
        plan = plan_for(request, caller, self.role)
        row = lifecycle.opened(draft_row(self.live.current, plan.call), plan, seal(self.vault, plan))
        row.arguments = plan.call.arguments
        row.join_digest = self.vault.digest(row.tenant, row.caller, row.tool, row.arguments)
        sealed = await self.versions.seal(new.bundle)

        def accept(connection: Connection) -> str:
            while not lifecycle.accept(connection, row):
                if (earlier := calls.find_earlier(connection, row)) and earlier.is_open:
                    return earlier.id
                if earlier:
                    lifecycle.stop_joining(connection, earlier.id)
            registry.add_bundle(connection, new.id, sealed)
            approvals.request_approval(connection, row, [self.role])
            return row.id

        call_id = await self.store.write(accept)
        if call_id == row.id:
            self.background.spawn(self.launcher.start(plan))
        return call_id


class Publisher(Adapter):
    """Serves the call that a change request is."""

    def __init__(
        self, store: Store, keys: Keys, publish: Callable[[ChangeRequest, Caller, Authorship], Awaitable[Publication]]
    ):
        self._store = store
        self._keys = keys
        self._publish = publish

    async def send(self, dispatch: Dispatch) -> Reply:
        try:
            publication = await self._published(dispatch) or await self._attempt(dispatch)
        except StoreDown as outage:
            raise OutcomeUnknown(outage.message, code=outage.code, transient=True) from None
        return Reply(publication.model_dump(include={"number", "version", "base"}))

    async def _attempt(self, dispatch: Dispatch) -> Publication:
        call, request = dispatch.call, ChangeRequest.model_validate(dispatch.call.arguments)
        verdicts = await self._store.read(lambda connection: approvals.verdicts(connection, call.invocation_id))
        approved = {"approved_by": verdicts[0].decided_by, "invocation_id": call.invocation_id}
        author = authorship(request, call.subject.caller).model_copy(update=approved)
        try:
            return await self._publish(request, await check_credential(call, self._keys), author)
        except StoreDown:
            raise
        except ReachError as refusal:
            # An attempt that was given up on may have won meanwhile.
            if publication := await self._published(dispatch):
                return publication
            raise NeverSent(refusal.message, code=refusal.code, transient=False) from None

    async def _published(self, dispatch: Dispatch) -> Publication | None:
        own = publications.c.invocation_id == dispatch.call.invocation_id
        return await self._store.read(lambda connection: registry.latest(connection, own))
