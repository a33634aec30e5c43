"""The history of the configuration, for admins and teams."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, Depends, Response

from app.api.dependencies import Cursor, TheLiveCatalog, TheRegistry
from app.console.formats import url
from app.console.visit import TheVisit, go_to
from app.registry.messages import RollbackRequest

router = APIRouter()


@dataclass(frozen=True)
class _Parts:
    live: TheLiveCatalog
    registry: TheRegistry


_TheParts = Annotated[_Parts, Depends()]


@router.get("/versions")
async def history(visit: TheVisit, parts: _TheParts, cursor: Cursor = None) -> Response:
    found = await parts.registry.history(visit.caller, tool=visit.query.get("tool"), cursor=cursor)
    return await visit.page("versions.html", history=found, served=parts.live.current.version)


@router.get("/versions/{number}")
async def version_page(visit: TheVisit, parts: _TheParts, number: str) -> Response:
    registry = parts.registry
    detail = await registry.show(visit.caller, number)
    return await visit.page("version.html", **dict(detail), served=parts.live.current.version, watched=registry.watched)


@router.post("/versions/{number}")
async def roll_back(visit: TheVisit, parts: _TheParts, number: str) -> Response:
    with visit.trying():
        asked = RollbackRequest(version=number, message=visit.form.get("message", ""), base=visit.form.get("base", ""))
        outcome = await parts.registry.rollback(visit.caller, asked)
        return go_to(url("calls", outcome.invocation_id) if outcome.invocation_id else url("versions"))
    return await version_page(visit, parts, number)
