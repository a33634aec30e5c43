from typing import Literal

from fastapi import APIRouter
from pydantic import Field

from app.api.dependencies import CurrentAdmin, Limit, TheDiscovery
from core.base.model import Frozen
from core.base.paging import MAX_PAGE, Page
from core.calls.requests import Label
from core.discovery.examples import Example, State

router = APIRouter(prefix="/v1/examples", tags=["discovery"])


class Review(Frozen):
    ids: list[Label] = Field(min_length=1, max_length=MAX_PAGE)
    decision: Literal["adopt", "reject"]


@router.get("")
async def list_examples(
    _: CurrentAdmin,
    discovery: TheDiscovery,
    tenant: Label | None = None,
    tool: Label | None = None,
    state: State | None = None,
    cursor: Label | None = None,
    limit: Limit = 100,
) -> Page[Example]:
    """What discovery has learnt from use."""
    return await discovery.examples.page(tenant=tenant, tool=tool, state=state, cursor=cursor, limit=limit)


@router.post("/review")
async def review_examples(body: Review, admin: CurrentAdmin, discovery: TheDiscovery) -> Page[Example]:
    found = await discovery.examples.review(
        body.ids, "adopted" if body.decision == "adopt" else "rejected", actor=admin.id
    )
    await discovery.apply_examples()
    return Page[Example](items=found)
