"""Listing, inspecting and deciding the calls that wait for a person."""

import time
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal

from sqlalchemy import Connection

from agent_reach import Next, Result, Status
from app.runtime.launcher import Launcher
from app.services.read_access import masks_for, owns, reader_masks
from core.auth.identity import Caller
from core.base.background import Background
from core.base.errors import AlreadyDecided, Forbidden, NotFound
from core.base.model import Asked, Frozen
from core.base.paging import Page
from core.calls.recorder import Recorder
from core.calls.requests import Comment
from core.catalog.live import LiveCatalog
from core.messages.plan import Outcome
from core.policy.masking import mask, strike
from core.registry import requests
from core.registry.diff import Diff
from core.registry.versions import Versions
from core.store import approvals, calls
from core.store.actions import record_action
from core.store.approvals import Verdict
from core.store.calls import CallRow
from core.store.database import Store


class Decision(Asked):
    decision: Literal["approve", "reject"]
    comment: Comment = ""


class Approval(Frozen):
    invocation_id: str
    status: str
    tenant: str
    caller: str
    user: dict[str, Any]
    tool: str
    description: str
    arguments: Any
    session_id: str | None
    request_id: str | None
    parent_id: str | None
    policies: tuple[str, ...]
    requested_at: datetime
    expires_at: datetime | None
    verdicts: list[Verdict]
    warnings: tuple[str, ...] = ()
    # For a change request that is asked for by its id.
    diff: Diff | None = None


@dataclass(frozen=True)
class Approvals:
    live: LiveCatalog
    store: Store
    outcomes: Recorder
    launcher: Launcher
    background: Background
    versions: Versions

    async def waiting(self, approver: Caller, *, cursor: str | None = None, limit: int = 50) -> Page[Approval]:
        def look(connection: Connection) -> list[tuple[CallRow, list[Verdict]]]:
            rows = approvals.waiting_for(connection, approver, after=cursor, limit=limit + 1)
            return [(row, approvals.verdicts(connection, row.id)) for row in rows]

        found = [self._view(approver, row, verdicts) for row, verdicts in await self.store.read(look)]
        return Page[Approval].of(found, limit, lambda approval: approval.invocation_id)

    async def inspect(self, approver: Caller, call_id: str) -> Approval:
        row, verdicts = await self._find(approver, call_id)
        if not approver.is_admin:
            _roles_held(approver, row, verdicts)
        view = self._view(approver, row, verdicts)
        if row.tool != requests.PUBLISH or not row.arguments:
            return view
        diff = await self.versions.between(row.arguments["base"], row.arguments["version"], approver)
        return view.model_copy(update={"diff": diff})

    async def decide(self, call_id: str, decision: Decision, *, by: Caller) -> Result:
        row, verdicts = await self._find(by, call_id)
        if owns(by, row):
            raise Forbidden("A caller may not decide on its own call.")
        roles = _roles_held(by, row, verdicts)

        def decide(connection: Connection, row: CallRow) -> CallRow:
            verdicts = approvals.verdicts(connection, row.id)
            undecided = {verdict.role for verdict in verdicts if verdict.decision is None}
            if row.status != Status.PENDING_APPROVAL or not roles & undecided:
                raise AlreadyDecided(_what_happened(row, verdicts))
            if (row.deadline or 0) <= time.time():
                raise AlreadyDecided("This call has expired.")
            approvals.record_verdict(connection, row.id, roles & undecided, by=by.id, **dict(decision))
            action, detail = f"approval.{decision.decision}", {"tool": row.tool, "comment": decision.comment}
            record_action(connection, actor=by.id, action=action, subject=row.id, tenant=row.tenant, **detail)
            if decision.decision == "reject":
                message = f"{by.id} rejected the call" + (f": {decision.comment}" if decision.comment else ".")
                ending = Outcome.failure("rejected", message, Next.GIVE_UP, Status.REJECTED)
                return calls.end(connection, row, ending, wake_pending=True)
            if undecided - roles:
                return row
            # No deadline: the budget starts when the workflow hears of this, however long Temporal is down.
            return calls.change(connection, row, status=Status.RUNNING, deadline=None, wake_pending=True)

        row = await self.outcomes.change(call_id, decide)
        if row.wake_pending:
            self.background.spawn(self.launcher.wake(call_id))
        return row.answer()

    async def _find(self, approver: Caller, call_id: str) -> tuple[CallRow, list[Verdict]]:
        row = await self.outcomes.row(call_id)
        verdicts = await self.store.read(lambda connection: approvals.verdicts(connection, call_id))
        if not verdicts or (row.tenant != approver.tenant and not approver.is_admin):
            raise NotFound("No such call.")
        return row, verdicts

    def _view(self, approver: Caller, row: CallRow, verdicts: list[Verdict]) -> Approval:
        catalog, plan = self.live.current, self.outcomes.plan_of(row)
        tool = requests.TOOL if row.tool == requests.PUBLISH else catalog.tools.get(row.tool)
        if plan:
            # The very arguments that will be sent, under the approver's masks and not the caller's.
            masks = masks_for(catalog, approver, tool or plan.tool, plan.call.arguments)
            # What a chain passes on unmasked stays between its steps.
            sent = strike(plan.call.shown_arguments or plan.call.arguments, plan.call.hidden)
            arguments, user = mask(sent, masks), mask(plan.call.subject.user, masks)
        else:
            arguments = mask(row.arguments, reader_masks(catalog, approver, row))
            user = {"id": row.user_id} if row.user_id else {}
        pending = row.status == Status.PENDING_APPROVAL
        return Approval(
            invocation_id=row.id,
            description=tool.description if tool else "",
            arguments=arguments,
            user=user,
            policies=plan.approval.policies if plan and plan.approval else (),
            requested_at=datetime.fromtimestamp(row.accepted_at, UTC),
            expires_at=datetime.fromtimestamp(row.deadline, UTC) if pending and row.deadline else None,
            verdicts=verdicts,
            warnings=plan.warnings if plan else (),
            **row.model_dump(include={"status", "tenant", "caller", "tool", "session_id", "request_id", "parent_id"}),
        )


def _roles_held(approver: Caller, row: CallRow, verdicts: list[Verdict]) -> set[str]:
    needed = {verdict.role for verdict in verdicts}
    if approver.tenant != row.tenant or not needed.intersection(approver.roles):
        raise Forbidden(f"This needs the role {' or '.join(sorted(needed))} in the tenant {row.tenant}.")
    return needed.intersection(approver.roles)


def _what_happened(row: CallRow, verdicts: list[Verdict]) -> str:
    past = {"approve": "approved", "reject": "rejected"}
    decided = dict.fromkeys(f"{past[it.decision]} by {it.decided_by}" for it in verdicts if it.decision)
    return f"This call was already {' and '.join(decided) or row.status}."
