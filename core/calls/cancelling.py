"""Cancelling a call, or stopping a chain and the calls below it."""

import contextlib
from dataclasses import dataclass

from sqlalchemy import Connection

from agent_reach import Next, Status
from core.base.errors import TooLate
from core.calls.recorder import Recorder
from core.messages.plan import Outcome
from core.store import calls, chains
from core.store.actions import record_action
from core.store.calls import CallRow
from core.store.database import Store


def cancelled(by: str) -> Outcome:
    return Outcome.failure("cancelled", f"Cancelled by {by}.", Next.GIVE_UP, Status.CANCELLED)


@dataclass(frozen=True)
class Cancelling:
    store: Store
    outcomes: Recorder

    async def cancel(self, call_id: str, by: str, *, only_waiting: bool = False) -> CallRow:
        """Raises `TooLate` for a write that was sent. A chain that runs is told to stop, and then undoes its steps."""

        def cancel(connection: Connection, row: CallRow) -> CallRow:
            if not row.is_open or (only_waiting and row.kind == "call" and row.status == Status.RUNNING):
                return row
            if row.sends:
                raise TooLate("The write has been sent and cannot be recalled. Wait for its result.")
            record_action(connection, actor=by, action="call.cancel", subject=row.id, tenant=row.tenant)
            if row.kind == "chain" and row.status == Status.RUNNING:
                return chains.amend(connection, row, lambda outline: {"cancelled_by": outline.cancelled_by or by})
            # Whoever cancels has the answer, so the same write may be asked for anew.
            return calls.end(connection, row, cancelled(by), wake_pending=True, join_digest=None)

        row = await self.outcomes.change(call_id, cancel)
        if row.is_open and row.kind == "chain" and row.parent_id is None:
            await self.cancel_below(call_id, by)
        return row

    async def cancel_below(self, chain_id: str, by: str, *, only_waiting: bool = False) -> None:
        for call_id in await self.store.read(lambda connection: chains.open_below(connection, chain_id)):
            if "-undo" not in call_id.removeprefix(chain_id):
                with contextlib.suppress(TooLate):
                    await self.cancel(call_id, by, only_waiting=only_waiting)
