"""Listing, inspecting and deciding the calls that wait for a person."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal

from pydantic import Field
from sqlalchemy import Connection

from agent_reach import ErrorInfo, Next, Result, Status
from app.runtime.launcher import Launcher
from app.services.approval_search import MAX_QUERY_CHARS, WaitingTexts
from app.services.approval_views import Approval as Approval
from app.services.approval_views import Part, outcome_for, shown_to
from app.services.read_access import owns
from app.services.script_views import script_of
from core.auth.identity import Caller, name_of, person_of
from core.auth.oidc import claim_in
from core.auth.switches import Switches
from core.base.background import Background
from core.base.errors import AlreadyDecided, Forbidden, InvalidRequest, NotFound, ReachError
from core.base.model import Asked, Frozen
from core.base.paging import Page
from core.calls import lifecycle
from core.calls.requests import Comment, Label
from core.calls.states import CallStates
from core.catalog.catalog import Catalog
from core.catalog.live import LiveCatalog
from core.catalog.scripts import INLINE_SCRIPT
from core.files.handles import handles_in
from core.files.keeping import Files
from core.messages.outcome import Outcome
from core.messages.plan import Plan
from core.policy import quorum
from core.registry import requests
from core.registry.versions import Versions
from core.store import approvals
from core.store.actions import record_action
from core.store.approvals import Place, Verdict
from core.store.calls import CallRow
from core.store.database import Store

MAX_AT_ONCE = 100


class Decision(Asked):
    decision: Literal["approve", "reject"]
    comment: Comment = ""


class Decisions(Decision):
    invocation_ids: list[Label] = Field(min_length=1, max_length=MAX_AT_ONCE)


class Decided(Frozen):
    invocation_id: str
    status: str | None = Field(default=None, description="The call's, if the decision counts.")
    replayed: bool = Field(default=False, description="This approver had already made this very decision.")
    error: ErrorInfo | None = Field(default=None, description="Why the decision does not count.")


class Waiting(Page[Approval]):
    total: int = Field(description="On all pages.")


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
    texts: WaitingTexts = field(default_factory=WaitingTexts)

    async def waiting(self, approver: Caller, *, q: str = "", cursor: str | None = None, limit: int = 50) -> Waiting:
        """The most urgent first."""
        if not approver.is_admin:
            self.switches.check(approver)
        if len(q) > MAX_QUERY_CHARS:
            raise InvalidRequest(f"q: a search may have at most {MAX_QUERY_CHARS} characters.")
        catalog, after = self.live.current, _place_in(cursor) if cursor and ":" in cursor else None
        among = await self.texts.matching(self.store, self.states, catalog, approver, q) if q.strip() else None

        def look(connection: Connection) -> tuple[list[Approval], str | None, int]:
            every = approvals.waiting_ids(connection, approver, among)
            # Programs may also pass the id of the last call that they have seen.
            rest = {it for it in every if it > cursor} if cursor and not after else every
            places = approvals.most_urgent(connection, rest, after=after, limit=limit + 1)
            page = Page[Any].of(places, limit, lambda place: f"{place.deadline}:{place.id}")
            ids = [place.id for place in page.items]
            found = approvals.waiting_for(connection, approver, after=None, limit=limit, among=ids)
            rows, verdicts = {row.id: row for row in found}, approvals.verdicts_of(connection, ids)
            views = [self._view(catalog, approver, rows[it], verdicts[it]) for it in ids if it in rows]
            return views, page.next_cursor, len(every)

        views, next_cursor, total = await self.store.read(look)
        items = [await self._with_script(approver, await self._with_files(view)) for view in views]
        return Waiting(items=items, next_cursor=next_cursor, total=total)

    async def inspect(self, approver: Caller, call_id: str) -> Approval:
        row, view = await self._inspect(approver, call_id)
        if row.tool != requests.PUBLISH or not row.arguments:
            return view
        diff = await self.versions.between(row.arguments["base"], row.arguments["version"], approver)
        return view.model_copy(update={"diff": diff})

    async def several(self, approver: Caller, call_ids: Sequence[str]) -> list[Approval]:
        """Those that `inspect` would show, without their diffs."""
        views = []
        for call_id in call_ids:
            with suppress(NotFound, Forbidden):
                views.append((await self._inspect(approver, call_id))[1])
        return views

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
                why = f": {decision.comment}" if decision.comment else "."
                message = f"{name_of(by.claims) or by.id} rejected the call{why}"
                outcome = Outcome.failure("rejected", message, Next.GIVE_UP, Status.REJECTED)
                return lifecycle.end(connection, row, outcome, wake_pending=True)
            return lifecycle.approve(connection, row) if all(verdict.decision for verdict in verdicts) else row

        row = await self.states.change(call_id, decide)
        if row.wake_pending:
            self.background.spawn(self.launcher.wake(call_id))
        return row.answer()

    async def decide_once(self, call_id: str, decision: Decision, *, by: Caller) -> Decided:
        """As `decide`, but to repeat one's own decision is no error."""
        try:
            return Decided(invocation_id=call_id, status=(await self.decide(call_id, decision, by=by)).status)
        except AlreadyDecided:
            row, verdicts = await self._find(by, call_id)
            if not any((it.decided_by, it.decision) == (by.id, decision.decision) for it in verdicts):
                raise
            return Decided(invocation_id=call_id, status=row.status, replayed=True)

    async def decide_each(self, decisions: Mapping[str, Decision], *, by: Caller) -> list[Decided]:
        """Each in a transaction and with a record of its own."""
        decided = []
        for call_id, decision in decisions.items():
            try:
                decided.append(await self.decide_once(call_id, decision, by=by))
            except ReachError as refusal:
                decided.append(Decided(invocation_id=call_id, error=refusal.info()))
        return decided

    async def _inspect(self, approver: Caller, call_id: str) -> tuple[CallRow, Approval]:
        row, verdicts = await self._find(approver, call_id)
        if not approver.is_admin:
            self.switches.check(approver)
            _require_role(approver, row, verdicts)
        view = await asyncio.to_thread(self._view, self.live.current, approver, row, verdicts)
        return row, await self._with_script(approver, await self._with_files(view))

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

    def _view(self, catalog: Catalog, approver: Caller, row: CallRow, verdicts: list[Verdict]) -> Approval:
        """It grows with the call's payload, so it belongs off the event loop."""
        plan, pending = self.states.plan_of(row), row.status == Status.PENDING_APPROVAL
        shown, part = shown_to(catalog, approver, row, plan), self._part(approver, row, plan, verdicts)
        has_decided = any(verdict.decided_by == approver.id for verdict in verdicts)
        result, withheld = (None, False) if pending else outcome_for(catalog, approver, row, has_decided=has_decided)
        return Approval(
            invocation_id=row.id,
            summary="".join(phrase.text for phrase in shown.summary_parts),
            preset_arguments=plan.call.preset if plan else (),
            connections=tuple(plan.call.connections) if plan else (),
            policies=plan.approval.policies if plan and plan.approval else (),
            requested_at=datetime.fromtimestamp(row.accepted_at, UTC),
            expires_at=datetime.fromtimestamp(row.deadline, UTC) if pending and row.deadline else None,
            verdicts=verdicts,
            your_part=part,
            warnings=plan.warnings if plan else (),
            result=result,
            result_withheld=withheld,
            **shown._asdict(),
            **row.model_dump(include={"status", "tenant", "caller", "tool", "session_id", "request_id", "parent_id"}),
        )

    async def _with_script(self, approver: Caller, view: Approval) -> Approval:
        if not (view.parent_id or view.tool == INLINE_SCRIPT or view.tool in self.live.current.chains):
            return view
        row = await self.states.row(view.invocation_id)
        sent = plan.call.arguments if (plan := self.states.plan_of(row)) else None
        return view.model_copy(update={"script": await script_of(self.store, self.live.current, approver, row, sent)})

    async def _with_files(self, view: Approval) -> Approval:
        # Not one whose argument is masked for this reader.
        if not (named := set(handles_in(view.arguments))):
            return view
        files = [file for file in await self.files.sent_by(view.invocation_id) if file.file in named]
        return view.model_copy(update={"files": files})


def _place_in(cursor: str) -> Place:
    deadline, _, call_id = cursor.partition(":")
    try:
        return Place(float(deadline), call_id)
    except ValueError:
        raise InvalidRequest("cursor: give the `next_cursor` of the page before.") from None


def _require_role(approver: Caller, row: CallRow, verdicts: list[Verdict]) -> None:
    needed = {verdict.role for verdict in verdicts}
    if approver.tenant != row.tenant or not needed.intersection(approver.roles):
        raise Forbidden(f"This needs the role {' or '.join(sorted(needed))} in the tenant {row.tenant}.")


def _what_happened(row: CallRow, verdicts: list[Verdict]) -> str:
    past = {"approve": "approved", "reject": "rejected"}
    said = ((past[it.decision], it.decided_by_name or it.decided_by) for it in verdicts if it.decision)
    decided = dict.fromkeys(f"{verb} by {name}" for verb, name in said)
    waits = " It waits for someone else." if row.status == Status.PENDING_APPROVAL else ""
    return f"This call was already {' and '.join(decided) or row.status}.{waits}"
