"""What to look for at the target, when a write's outcome is unknown."""

import re
from datetime import UTC, datetime

from pydantic import BaseModel, Field

from core.messages.plan import Plan
from core.messages.tool import PlannedLeg
from core.store.calls import CallRow

# Under which name each kind of target gets the call's id. An SQL statement gets it only if it asks.
_ID_NAMES = {
    **dict.fromkeys(("http", "agent"), "X-Invocation-Id"),
    **dict.fromkeys(("grpc", "amqp", "redis_stream"), "x-invocation-id"),
    "mcp": "_meta.agent-reach/invocation-id",
    "command": "INVOCATION_ID",
}


class SentRequest(BaseModel):
    target: str
    method: str | None = Field(description="Of an HTTP request.")
    address: str | None = Field(description="As configured, without login or query. Only for an admin.")
    at: datetime = Field(description="When it was first sent.")
    ids: dict[str, str] = Field(description="The id that went with it, under each name that the target got it by.")


def sent_request(row: CallRow, plan: Plan | None, *, with_address: bool) -> SentRequest | None:
    note = next((note for note in row.attempts if note.outcome not in ("never_sent", "refused")), None)
    if note is None or plan is None:
        return None
    leg = next((leg for leg in plan.route.legs if leg.target.name == note.target), None)
    kind = leg.target.type if leg and not plan.route.python else None
    names = [_ID_NAMES[kind]] if kind in _ID_NAMES else []
    if kind == "http" and plan.tool.idempotency == "idempotency_key":
        names.append(plan.tool.idempotency_header)
    return SentRequest(
        target=note.target,
        method=leg.operation.get("method") if leg and kind == "http" else None,
        address=_address(leg) if leg and kind == "http" and with_address else None,
        at=datetime.fromtimestamp(note.started_at, UTC),
        ids=dict.fromkeys(names, row.id),
    )


def _address(leg: PlannedLeg) -> str:
    base, path = (str(it).partition("?")[0] for it in (leg.target.url, leg.operation.get("path") or ""))
    return re.sub(r"://[^/]*@", "://", base).rstrip("/") + path
