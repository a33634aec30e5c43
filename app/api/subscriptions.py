from fastapi import APIRouter

from app.api.dependencies import CurrentCaller, Cursor, Limit, TheSubscriptions, UnboundCaller
from app.registry.subscriptions import Notice, SubscribeRequest, Subscription
from core.base.paging import Page

router = APIRouter(prefix="/v1", tags=["subscriptions"])


@router.get("/subscriptions")
async def list_subscriptions(
    caller: CurrentCaller, subscriptions: TheSubscriptions, cursor: Cursor = None, limit: Limit = 100
) -> Page[Subscription]:
    return await subscriptions.list(caller, cursor=cursor, limit=limit)


@router.put("/subscriptions/{tool:path}")
async def subscribe(
    tool: str, caller: UnboundCaller, subscriptions: TheSubscriptions, body: SubscribeRequest | None = None
) -> Subscription:
    """Be told of changes to a tool, and perhaps pin its major version."""
    return await subscriptions.subscribe(caller, tool, body or SubscribeRequest())


@router.delete("/subscriptions/{tool:path}", status_code=204)
async def unsubscribe(tool: str, caller: UnboundCaller, subscriptions: TheSubscriptions) -> None:
    await subscriptions.unsubscribe(caller, tool)


@router.get("/notices")
async def list_notices(
    caller: CurrentCaller, subscriptions: TheSubscriptions, cursor: Cursor = None, limit: Limit = 50
) -> Page[Notice]:
    """What has changed in the tools that this caller subscribes to, newest first."""
    return await subscriptions.notices(caller, cursor=cursor, limit=limit)
