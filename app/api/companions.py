from fastapi import APIRouter

from app.api.dependencies import CurrentAdmin, Limit, TheDiscovery, TheLiveCatalog
from app.api.examples import Review
from core.base.paging import Page
from core.calls.requests import Label
from core.discovery.companions import Companion

router = APIRouter(prefix="/v1/companions", tags=["discovery"])


@router.get("")
async def list_companions(
    _: CurrentAdmin,
    discovery: TheDiscovery,
    live: TheLiveCatalog,
    tenant: Label | None = None,
    cursor: Label | None = None,
    limit: Limit = 100,
) -> Page[Companion]:
    """The tools that discovery has seen used together."""
    return await discovery.companions.page(live.current.routing.learning, tenant=tenant, cursor=cursor, limit=limit)


@router.post("/review")
async def review_companions(body: Review, admin: CurrentAdmin, discovery: TheDiscovery) -> Page[Companion]:
    found = await discovery.companions.review(
        body.ids, "adopted" if body.decision == "adopt" else "rejected", actor=admin.id
    )
    return Page[Companion](items=found)
