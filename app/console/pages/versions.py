"""The history of the configuration, for admins and teams."""

from fastapi import APIRouter, Response

from app.api.dependencies import Cursor
from app.console.formats import url
from app.console.visit import TheVisit, go_to
from app.registry.messages import RollbackRequest

router = APIRouter()


@router.get("/versions")
async def history(visit: TheVisit, cursor: Cursor = None) -> Response:
    found = await visit.gateway.registry.history(visit.caller, tool=visit.query.get("tool"), cursor=cursor)
    return await visit.page("versions.html", history=found)


@router.get("/versions/{number}")
async def version_page(visit: TheVisit, number: str) -> Response:
    registry = visit.gateway.registry
    detail = await registry.show(visit.caller, number)
    return await visit.page(
        "version.html", **dict(detail), served=visit.gateway.live.current.version, watched=registry.watched
    )


@router.post("/versions/{number}")
async def roll_back(visit: TheVisit, number: str) -> Response:
    with visit.trying():
        asked = RollbackRequest(version=number, message=visit.form.get("message", ""), base=visit.form.get("base", ""))
        outcome = await visit.gateway.registry.rollback(visit.caller, asked)
        return go_to(url("calls", outcome.invocation_id) if outcome.invocation_id else url("versions"))
    return await version_page(visit, number)
