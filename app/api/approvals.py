from fastapi import APIRouter

from agent_reach import Result
from app.api.dependencies import CurrentCaller, Cursor, Limit, TheApprovals
from app.services.approvals import Approval, Decision
from core.base.paging import Page

router = APIRouter(prefix="/v1/approvals", tags=["approvals"])


@router.get("")
async def list_approvals(
    approver: CurrentCaller, approvals: TheApprovals, cursor: Cursor = None, limit: Limit = 50
) -> Page[Approval]:
    """The calls that wait for this caller's decision, oldest first."""
    return await approvals.waiting(approver, cursor=cursor, limit=limit)


@router.get("/{invocation_id}")
async def inspect_approval(invocation_id: str, approver: CurrentCaller, approvals: TheApprovals) -> Approval:
    return await approvals.inspect(approver, invocation_id)


@router.post("/{invocation_id}")
async def decide(invocation_id: str, body: Decision, approver: CurrentCaller, approvals: TheApprovals) -> Result:
    return await approvals.decide(invocation_id, body, by=approver)
