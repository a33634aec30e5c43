"""Records as readers see them, and what they may ask for. A column is shown only if it is named here."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Literal
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, ValidationInfo

from agent_reach import Result, Status
from app.services.read_access import attempts_for, reader_masks, result_for
from app.services.script_views import ScriptView
from app.services.sent_requests import SentRequest
from core.auth.identity import Caller
from core.base.model import Frozen
from core.calls.requests import Label
from core.catalog.catalog import Catalog
from core.catalog.policies import Zone
from core.policy.masking import mask
from core.store.calls import REFUSED, CallRow
from core.store.search import Scope, Search
from core.store.tables import calls

_AGO = re.compile(r"(\d{1,5}) ?([smhd])", re.IGNORECASE)
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days"}
STATUSES = (*(status.value for status in Status), REFUSED)


def is_age(text: str) -> bool:
    return _AGO.fullmatch(text.strip()) is not None


def _from_age(value: Any) -> Any:
    if isinstance(value, str) and (age := _AGO.fullmatch(value.strip())):
        return datetime.now(UTC) - timedelta(**{_UNITS[age[2].lower()]: int(age[1])})
    return value


def _known_status(value: str) -> str:
    if value.lower() not in STATUSES:
        raise ValueError(f"use one of {', '.join(STATUSES)}")
    return value.lower()


def _in_zone(time: datetime, given: ValidationInfo) -> datetime:
    zone = given.data.get("timezone", "UTC")
    return time if time.tzinfo else time.replace(tzinfo=UTC if zone == "UTC" else ZoneInfo(zone))


Moment = Annotated[datetime, BeforeValidator(_from_age), AfterValidator(_in_zone)]
# Longer than a label: a step's id holds its chain's, and a caller's may come from a JWT.
Name = Annotated[str, Field(min_length=1, max_length=1000, pattern=r"^[^\x00]+$")]


def scope_of(reader: Caller) -> Scope:
    """The rows that `may_read` allows."""
    if reader.is_admin:
        return Scope()
    return Scope(reader.tenant, None if reader.is_auditor else reader.id, reader.bound_user)


class Filter(Frozen):
    # First: the times are read by it.
    timezone: Zone = Field(default="UTC", max_length=100, description="Of times that name none: `Asia/Shanghai`.")
    since: Moment | None = Field(default=None, description="A time in ISO 8601, or an age such as `15m`.")
    until: Moment | None = Field(default=None, description="The same; this moment itself is left out.")
    tenant: Name | None = None


class CallFilter(Filter):
    id: Name | None = Field(default=None, description="An invocation, session, request, trace or chain id.")
    invocation_id: Name | None = None
    session_id: Label | None = None
    request_id: Label | None = None
    trace_id: Name | None = None
    parent_id: Name | None = Field(default=None, description="The steps of this chain.")
    caller: Name | None = None
    user_id: Name | None = None
    tool: Name | None = None
    target: Name | None = None
    kind: Literal["call", "chain"] | None = None
    status: Annotated[str, AfterValidator(_known_status)] | None = Field(default=None, description=", ".join(STATUSES))
    error_code: Name | None = None

    def search(self, reader: Caller) -> Search:
        columns = CallFilter.model_fields.keys() - {"id", "since", "until", "timezone"}
        equal = self.model_dump(include=columns, exclude_none=True)
        if self.invocation_id:
            equal["id"] = equal.pop("invocation_id")
        return Search(scope_of(reader), equal, self.id, _seconds(self.since), _seconds(self.until))


class ActionFilter(Filter):
    actor: Name | None = None
    action: Name | None = Field(default=None, description="Such as `approval.approve` or `key.create`.")
    subject: Name | None = Field(default=None, description="What it was done to: an invocation id, a key's name, …")

    def search(self, reader: Caller) -> Search:
        equal = self.model_dump(include={"tenant", "actor", "action", "subject"}, exclude_none=True)
        return Search(scope_of(reader), equal, None, _seconds(self.since), _seconds(self.until))


def _seconds(moment: datetime | None) -> float | None:
    return moment.timestamp() if moment else None


class CallSummary(BaseModel):
    invocation_id: str
    accepted_at: datetime
    ended_at: datetime | None
    kind: str
    tenant: str
    caller: str
    label: str | None
    user_id: str | None
    action: str
    tool: str
    target: str | None
    status: str
    error_code: str | None
    duration_ms: int | None
    session_id: str | None
    request_id: str | None
    trace_id: str
    parent_id: str | None
    catalog_version: str


SUMMARY_COLUMNS = (calls.c.id, *(calls.c[name] for name in CallSummary.model_fields if name != "invocation_id"))


class Attempt(BaseModel):
    number: int
    target: str
    reason: str = Field(description="Why this target was chosen.")
    started_at: datetime
    duration_ms: float | None
    outcome: str
    error_code: str | None
    http_status: int | None = Field(default=None, description="Of the target's reply, if one came over HTTP.")
    message: str | None = Field(default=None, description="Why it failed.")
    detail: Any = Field(default=None, description="What the target said with that failure, masked.")


class CallDetail(CallSummary):
    arguments: Any = Field(description="Masked. Null if the call was refused before its masks were known.")
    result: Result
    payload_removed: bool = Field(description="Retention has removed its arguments and data.")
    attempts: list[Attempt]
    timings: dict[str, float] = Field(description="Milliseconds by stage.")
    trim: dict[str, Any] | None
    sent_request: SentRequest | None = Field(default=None, description="While its outcome is unknown.")


class ApprovalVerdict(BaseModel):
    role: str
    decision: str | None
    decided_by: str | None
    decided_by_name: str | None = None
    decided_at: datetime | None
    comment: str | None


class ActionRecord(BaseModel):
    id: str
    at: datetime
    tenant: str | None
    actor: str
    action: str
    subject: str
    detail: dict[str, Any]


class CallRecord(CallDetail):
    approvals: list[ApprovalVerdict]
    actions: list[ActionRecord] = Field(description="What people did to it, oldest first.")
    steps: list[CallSummary] = Field(description="A chain's steps or a read's fallback, in the order of their start.")
    script: ScriptView | None = Field(default=None, description="The script that it is, or that made it.")


def summary_of(columns: Mapping[Any, Any]) -> CallSummary:
    return CallSummary.model_validate({**columns, "invocation_id": columns["id"]})


def detail_of(catalog: Catalog, reader: Caller, row: CallRow) -> CallDetail:
    timings = dict(row.timings)
    if row.duration_ms is not None and row.kind == "call":
        timings["other"] = max(0, round(row.duration_ms - sum(timings.values()), 1))
    return CallDetail.model_validate(
        {
            **dict(row),
            "invocation_id": row.id,
            "arguments": mask(row.arguments, reader_masks(catalog, reader, row)),
            "result": result_for(catalog, reader, row),
            "payload_removed": getattr(row.result, "data_removed", False),
            "attempts": [dict(note) for note in attempts_for(catalog, reader, row)],
            "timings": timings,
        }
    )
