"""Listing, inspecting and deciding the calls that wait for a person."""

import time
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal

from pydantic import Field
from sqlalchemy import Connection

from agent_reach import Next, Result, Status
from agent_reach.files import File
from app.runtime.launcher import Launcher
from app.services.read_access import masks_for, owns, reader_masks
from core.auth.identity import Caller, person_of
from core.auth.oidc import claim_in
from core.auth.switches import Switches
from core.base.background import Background
from core.base.errors import AlreadyDecided, Forbidden, NotFound
from core.base.model import Asked, Frozen
from core.base.paging import Page
from core.calls import lifecycle
from core.calls.requests import Comment
from core.calls.states import CallStates
from core.catalog.live import LiveCatalog
from core.catalog.tools import Tool
from core.files.handles import handles_in
from core.files.keeping import Files
from core.messages.outcome import Outcome
from core.messages.plan import Plan
from core.policy import quorum
from core.policy.masking import mask, strike
from core.registry import requests
from core.registry.diff import Diff
from core.registry.versions import Versions
from core.store import approvals
from core.store.actions import record_action
from core.store.approvals import Verdict
from core.store.calls import CallRow
from core.store.database import Store

# `party` is its caller, or the user for whom it was made.
Part = Literal["may_decide", "has_decided", "party", "none"]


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
    your_part: Part = Field(default="none", description="What its reader has to do with it.")
    warnings: tuple[str, ...] = ()
    files: list[File] = Field(default=[], description="Those that it sends. Each is at `/v1/files/{file}`.")
    # For a change request that is asked for by its id.
    diff: Diff | None = None


@dataclass(frozen=True)
class Approvals:
    live: LiveCatalog
    store: Store
    states: CallStates
    switches: Switches
    launcher: Launcher
    background: Background
    versions: Versions
    files: Files
    # The claim that identifies a person.
    subject_claim: str = "sub"

    async def waiting(self, approver: Caller, *, cursor: str | None = None, limit: int = 50) -> Page[Approval]:
        if not approver.is_admin:
            self.switches.check(approver)

        def look(connection: Connection) -> list[tuple[CallRow, list[Verdict]]]:
            rows = approvals.waiting_for(connection, approver, after=cursor, limit=limit + 1)
            return [(row, approvals.verdicts(connection, row.id)) for row in rows]

        found = [await self._view(approver, row, verdicts) for row, verdicts in await self.store.read(look)]
        return Page[Approval].of(found, limit, lambda approval: approval.invocation_id)

    async def inspect(self, approver: Caller, call_id: str) -> Approval:
        row, verdicts = await self._find(approver, call_id)
        if not approver.is_admin:
            self.switches.check(approver)
            _require_role(approver, row, verdicts)
        view = await self._view(approver, row, verdicts)
        if row.tool != requests.PUBLISH or not row.arguments:
            return view
        diff = await self.versions.between(row.arguments["base"], row.arguments["version"], approver)
        return view.model_copy(update={"diff": diff})

    async def decide(self, call_id: str, decision: Decision, *, by: Caller) -> Result:
        row, verdicts = await self._find(by, call_id)
        # Not the copy alone: an approval given in the moment after the switch could not be taken back.
        await self.switches.refresh()
        self.switches.check(by)
        if self._is_party(by, row, self.states.plan_of(row)):
            raise Forbidden("Neither its caller nor the user for whom it was made may decide on a call.")
        _require_role(by, row, verdicts)

        def decide(connection: Connection, row: CallRow) -> CallRow:
            before = approvals.verdicts(connection, row.id)
            if row.status != Status.PENDING_APPROVAL or not quorum.is_wanted(before, by):
                raise AlreadyDecided(_what_happened(row, before))
            if (row.deadline or 0) <= time.time():
                raise AlreadyDecided("This call has expired.")
            verdicts = quorum.with_decision(before, by, decision.decision, decision.comment)
            for verdict in set(verdicts).difference(before):
                approvals.record_verdict(connection, row.id, verdict)
            action, detail = f"approval.{decision.decision}", {"tool": row.tool, "comment": decision.comment}
            record_action(connection, actor=by.id, action=action, subject=row.id, tenant=row.tenant, **detail)
            if decision.decision == "reject":
                message = f"{by.id} rejected the call" + (f": {decision.comment}" if decision.comment else ".")
                outcome = Outcome.failure("rejected", message, Next.GIVE_UP, Status.REJECTED)
                return lifecycle.end(connection, row, outcome, wake_pending=True)
            return lifecycle.approve(connection, row) if all(verdict.decision for verdict in verdicts) else row

        row = await self.states.change(call_id, decide)
        if row.wake_pending:
            self.background.spawn(self.launcher.wake(call_id))
        return row.answer()

    async def _find(self, approver: Caller, call_id: str) -> tuple[CallRow, list[Verdict]]:
        row = await self.states.row(call_id)
        # This leaves a bound request only calls to which it is a party, so it can decide on none.
        if approver.bound_user is not None and not owns(approver, row):
            raise NotFound("No such call.")
        verdicts = await self.store.read(lambda connection: approvals.verdicts(connection, call_id))
        if not verdicts or (row.tenant != approver.tenant and not approver.is_admin):
            raise NotFound("No such call.")
        return row, verdicts

    def _is_party(self, approver: Caller, row: CallRow, plan: Plan | None) -> bool:
        # By the claim too: the call may date from before that setting, or give its user by another id.
        described = (plan.call.subject.user, plan.call.subject.caller.claims) if plan else ()
        parties = (row.caller, row.user_id, *(claim_in(person, self.subject_claim) for person in described))
        own = {person_of(str(name)) for name in (approver.id, approver.claims.get("sub")) if name}
        return approver.tenant == row.tenant and any(person_of(str(name)) in own for name in parties if name)

    def _part(self, approver: Caller, row: CallRow, plan: Plan | None, verdicts: list[Verdict]) -> Part:
        if approver.tenant != row.tenant:
            return "none"
        if self._is_party(approver, row, plan):
            return "party"
        if row.status == Status.PENDING_APPROVAL and quorum.is_wanted(verdicts, approver):
            return "may_decide"
        return "has_decided" if quorum.has_decided(verdicts, approver) else "none"

    async def _view(self, approver: Caller, row: CallRow, verdicts: list[Verdict]) -> Approval:
        catalog, plan = self.live.current, self.states.plan_of(row)
        tool = requests.TOOL if row.tool == requests.PUBLISH else catalog.tools.get(row.tool)
        if plan:
            # The very arguments that will be sent, under the approver's masks and not the caller's.
            masks = masks_for(
                catalog, approver, tool or Tool.model_validate(plan.tool, from_attributes=True), plan.call.arguments
            )
            # What a chain passes on unmasked stays between its steps.
            sent = strike(plan.call.shown_arguments or plan.call.arguments, plan.call.hidden)
            arguments, user = mask(sent, masks), mask(plan.call.subject.user, masks)
        else:
            arguments = mask(row.arguments, reader_masks(catalog, approver, row))
            user = {"id": row.user_id} if row.user_id else {}
        # Not one whose argument is masked for this reader.
        named = set(handles_in(arguments))
        files = [file for file in await self.files.sent_by(row.id) if file.file in named] if named else []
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
            files=files,
            your_part=self._part(approver, row, plan, verdicts),
            warnings=plan.warnings if plan else (),
            **row.model_dump(include={"status", "tenant", "caller", "tool", "session_id", "request_id", "parent_id"}),
        )


def _require_role(approver: Caller, row: CallRow, verdicts: list[Verdict]) -> None:
    needed = {verdict.role for verdict in verdicts}
    if approver.tenant != row.tenant or not needed.intersection(approver.roles):
        raise Forbidden(f"This needs the role {' or '.join(sorted(needed))} in the tenant {row.tenant}.")


def _what_happened(row: CallRow, verdicts: list[Verdict]) -> str:
    past = {"approve": "approved", "reject": "rejected"}
    decided = dict.fromkeys(f"{past[it.decision]} by {it.decided_by}" for it in verdicts if it.decision)
    waits = " It waits for someone else." if row.status == Status.PENDING_APPROVAL else ""
    return f"This call was already {' and '.join(decided) or row.status}.{waits}"
