from typing import Annotated

from fastapi import APIRouter, Query, Response

from app.api.dependencies import Cursor, Limit, TheRegistry, UnboundCaller
from app.registry.messages import ApplyRequest, ApplyResult, Export, Proposal, RollbackRequest, VersionDetail
from core.base.paging import Page
from core.registry.diff import Diff
from core.store.registry import Publication

router = APIRouter(prefix="/v1/registry", tags=["registry"])
Name = Annotated[str | None, Query(max_length=200)]


@router.post("/diff")
async def diff(body: Proposal, caller: UnboundCaller, registry: TheRegistry) -> Diff:
    """What these files would change, and for whom."""
    return await registry.diff(caller, body)


@router.post("/apply")
async def apply(body: ApplyRequest, caller: UnboundCaller, registry: TheRegistry, response: Response) -> ApplyResult:
    """Validate, dry-run and publish. 202 if the change waits for approval."""
    return _answered(await registry.apply(caller, body), response)


@router.post("/rollback")
async def rollback(
    caller: UnboundCaller, registry: TheRegistry, response: Response, body: RollbackRequest | None = None
) -> ApplyResult:
    """Publish an earlier version again. 202 if the change waits for approval."""
    return _answered(await registry.rollback(caller, body or RollbackRequest()), response)


@router.get("/rollback")
async def rollback_diff(caller: UnboundCaller, registry: TheRegistry, version: Name = None, team: Name = None) -> Diff:
    """What rolling back would change from the latest version, and for whom."""
    return await registry.rollback_diff(caller, version, team)


@router.get("/versions")
async def history(
    caller: UnboundCaller, registry: TheRegistry, tool: Name = None, cursor: Cursor = None, limit: Limit = 50
) -> Page[Publication]:
    """Who published what, when and why; newest first."""
    return await registry.history(caller, tool=tool, cursor=cursor, limit=limit)


@router.get("/versions/{version}")
async def show_version(version: str, caller: UnboundCaller, registry: TheRegistry) -> VersionDetail:
    return await registry.show(caller, version)


@router.get("/export")
async def export(caller: UnboundCaller, registry: TheRegistry, version: Name = None, team: Name = None) -> Export:
    """The files of a version as they were typed. By default, the latest."""
    return await registry.export(caller, version, team)


def _answered(outcome: ApplyResult, response: Response) -> ApplyResult:
    if outcome.status == "pending_approval":
        response.status_code = 202
    return outcome
