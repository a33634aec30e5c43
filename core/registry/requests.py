"""A change request is a call of a tool that is in no catalog, so no agent can discover it or make it."""

import time
from typing import Literal

from core.auth.identity import Caller, Subject
from core.base.ids import join_trace, new_id
from core.base.model import Message
from core.catalog.tools import Tool
from core.messages.call import Call
from core.messages.plan import Plan
from core.messages.policy import ApprovalNeed, Shaping
from core.messages.tool import PlannedLeg, PlannedRoute, PlannedTarget, PlannedTool

# The name of the tool, its target and its target's type. Configuration can declare none of them.
PUBLISH = "(publish)"
EXPIRY_S = 7 * 86_400

TOOL = Tool(
    name=PUBLISH,
    description="Publish a change to the gateway's configuration.",
    approval_summary="Publish a change to the configuration: {summary}",
    # A publication keeps the id of its request, so a second attempt finds the first.
    idempotency="idempotency_key",
    timeout_ms=300_000,
    budget_ms=900_000,
)


class ChangeRequest(Message):
    """The arguments of the call."""

    action: Literal["apply", "rollback"]
    version: str
    base: str
    summary: str
    message: str = ""
    team: str | None = None
    allow_unhealthy: bool = False
    allow_accuracy_drop: bool = False


def plan_for(request: ChangeRequest, caller: Caller, role: str) -> Plan:
    call = Call(
        invocation_id=new_id(),
        trace_id=join_trace(None)[0],
        tool=PUBLISH,
        arguments=request.model_dump(exclude_defaults=True),
        subject=Subject(caller=caller),
    )
    return Plan(
        call=call,
        tool=PlannedTool.model_validate(TOOL),
        route=PlannedRoute(legs=(PlannedLeg(target=PlannedTarget(name=PUBLISH, type=PUBLISH)),)),
        accepted_at=time.time(),
        budget_ms=TOOL.budget_ms,
        shaping=Shaping(),
        ticket=call.invocation_id,
        approval=ApprovalNeed(roles=(role,), expiry_s=EXPIRY_S),
    )
