"""The history of the configuration, for admins and teams."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, Depends, Response

from app.api.dependencies import Cursor, TheLiveCatalog, TheRegistry
from app.console.formats import url
from app.console.visit import TheVisit, Visit, go_to
from app.registry.messages import RollbackRequest, VersionDetail
from core.base.errors import Forbidden, InvalidRequest, NotFound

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
    try:
        detail = await registry.show(visit.caller, number)
    except NotFound as missing:
        visit.problem = missing
        return await history(visit, parts)
    served, undoing, obstacle = parts.live.current.version, None, None
    if not registry.watched and detail.publication.version != served:
        try:
            undoing = await registry.rollback_diff(visit.caller, number, _team(visit, detail))
        except (InvalidRequest, Forbidden) as refusal:
            obstacle = refusal.message
    return await visit.page(
        "version.html", **dict(detail), served=served, watched=registry.watched, undoing=undoing, obstacle=obstacle
    )


def _team(visit: Visit, detail: VersionDetail) -> str | None:
    """An admin goes back to the whole version. A member of several teams means the one that published it."""
    return None if visit.caller.is_admin else detail.publication.team


@router.post("/versions/{number}")
async def roll_back(visit: TheVisit, parts: _TheParts, number: str) -> Response:
    with visit.trying():
        team, form = _team(visit, await parts.registry.show(visit.caller, number)), visit.form
        asked = RollbackRequest(version=number, team=team, message=form.get("message", ""), base=form.get("base", ""))
        outcome = await parts.registry.rollback(visit.caller, asked)
        return go_to(url("calls", outcome.invocation_id) if outcome.invocation_id else url("versions"))
    return await version_page(visit, parts, number)
