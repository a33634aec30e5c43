"""A person's accounts at targets, and for an admin everyone's."""

from fastapi import APIRouter, Response

from app.api.dependencies import Cursor, TheAccounts
from app.console.formats import url
from app.console.visit import TheVisit, go_to
from core.base.errors import InvalidRequest
from core.base.paging import MAX_PAGE

router = APIRouter()

PAGE = 50
_FILTERS = ("tenant", "user_id", "target")


@router.get("/connections")
async def connections_page(visit: TheVisit, accounts: TheAccounts, cursor: Cursor = None) -> Response:
    me = visit.caller
    holder = accounts.holder(me)
    own = {it.target: it for it in (await accounts.own(me, limit=MAX_PAGE)).items} if holder else {}
    types = accounts.connectable(me) if holder else {}
    filters = {name: visit.query[name] for name in _FILTERS if name in visit.query}
    return await visit.page(
        "connections.html",
        holder=holder,
        targets=[(name, types.get(name), own.get(name)) for name in sorted({*own, *types})],
        everyones=await accounts.everyones(me, cursor=cursor, limit=PAGE, **filters) if me.is_admin else None,
        filters=filters,
    )


@router.post("/connections")
async def change_connection(visit: TheVisit, accounts: TheAccounts) -> Response:
    me, form = visit.caller, visit.form
    target = form.get("target", "")
    with visit.trying():
        match form.get("do"):
            case "link":
                link = (await accounts.link(me, target)).connect_url
                # Not a redirect: the console's `form-action` would stop the browser at the provider's door.
                page = await visit.page("leaving.html", target=target, link=link)
                page.headers["Refresh"] = f"0; url={link}"
                return page
            case "secret":
                await accounts.set_secret(me, target, form.get("secret", ""))
            case "confirm":
                await accounts.confirm(me, form.get("code", ""))
            case "remove":
                await accounts.remove(me, target, tenant=form.get("tenant"), user_id=form.get("user_id"))
            case _:
                raise InvalidRequest("do: should be link, secret, confirm or remove.")
        return go_to(url("connections", **{name: visit.query.get(name) for name in _FILTERS}))
    return await connections_page(visit, accounts)
