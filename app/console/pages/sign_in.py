"""The only pages that need no sign-in."""

import secrets
from dataclasses import dataclass
from typing import Annotated
from urllib.parse import quote, unquote

from fastapi import APIRouter, Depends, Response
from starlette.responses import RedirectResponse

from app.api.dependencies import TheKeys, part
from app.console.formats import url
from app.console.language import LANGUAGES
from app.console.provider import Provider, ProviderSignIn, is_offered
from app.console.visit import CONNECT_COOKIE, HOME, SIGN_IN_COOKIE, THEMES, VISITOR_COOKIE, TheVisit, Visit, go_to
from core.auth.identity import Caller
from core.base.errors import Unauthenticated
from core.connections.service import LINK_PATH

router = APIRouter()

_PROVIDER_COOKIE = "reach_provider"
_PROVIDER_LIFE_S = 600
_PREFERENCE_LIFE_S = 365 * 86_400


@dataclass(frozen=True)
class _Parts:
    keys: TheKeys
    provider: Annotated[Provider, part(Provider)]


_TheParts = Annotated[_Parts, Depends()]


@router.get("/sign-in")
async def sign_in_page(visit: TheVisit, parts: _TheParts, next: str = HOME) -> Response:
    return go_to(next) if await visit.identify() else await _ask(visit, parts, next)


@router.post("/sign-in")
async def sign_in(visit: TheVisit, parts: _TheParts, next: str = HOME) -> Response:
    with visit.trying():
        await visit.read_form(VISITOR_COOKIE)
        return await _let_in(visit, await parts.keys.authenticate(visit.form.get("key", "").strip()), next)
    return await _ask(visit, parts, next)


@router.get("/enter")
async def enter_by_link(visit: TheVisit, parts: _TheParts, token: str = "") -> Response:
    if caller := await visit.sign_ins.redeem(token):
        return await _let_in(visit, caller, HOME)
    if await visit.identify():
        return go_to(HOME)
    visit.problem = Unauthenticated("This link has been used, or has expired. Sign in with a key.")
    return await _ask(visit, parts, HOME)


@router.get("/oidc")
async def go_to_provider(visit: TheVisit, parts: _TheParts, next: str = HOME) -> Response:
    seed = secrets.token_urlsafe(32)
    response = RedirectResponse(await _with_provider(visit, parts, seed).address(), 303)
    return visit.set_cookie(response, _PROVIDER_COOKIE, f"{seed}:{quote(next, safe='')}", _PROVIDER_LIFE_S)


@router.get("/oidc/callback")
async def back_from_provider(visit: TheVisit, parts: _TheParts, state: str = "", code: str = "") -> Response:
    seed, _, wanted = visit.cookie(_PROVIDER_COOKIE).partition(":")
    with visit.trying():
        caller = await _with_provider(visit, parts, seed).finish(state, code)
        return visit.set_cookie(await _let_in(visit, caller, unquote(wanted)), _PROVIDER_COOKIE, "", 0)
    return await _ask(visit, parts, unquote(wanted))


@router.post("/sign-out")
async def sign_out(visit: TheVisit) -> Response:
    if await visit.identify():
        await visit.read_form(SIGN_IN_COOKIE)
        await visit.sign_ins.end(visit.cookie(SIGN_IN_COOKIE))
    return go_to(url("sign-in"))


@router.get("/prefer")
async def prefer(visit: TheVisit, next: str = HOME) -> Response:
    response = go_to(next)
    for name, known in (("language", LANGUAGES), ("theme", THEMES)):
        if visit.query.get(name) in known:
            for path in ("/console", LINK_PATH):
                visit.set_cookie(response, f"reach_{name}", visit.query[name], _PREFERENCE_LIFE_S, path)
    return response


def _with_provider(visit: Visit, parts: _Parts, seed: str) -> ProviderSignIn:
    return ProviderSignIn(parts.provider, f"{visit.base_url}/console/oidc/callback", seed)


async def _ask(visit: Visit, parts: _Parts, wanted: str) -> Response:
    visitor = visit.cookie(VISITOR_COOKIE) or secrets.token_urlsafe(32)
    offered = is_offered(parts.provider)
    page = await visit.page("sign_in.html", csrf=visit.form_token(visitor), wanted=wanted, has_provider=offered)
    return visit.set_cookie(page, VISITOR_COOKIE, visitor)


async def _let_in(visit: Visit, caller: Caller, wanted: str) -> Response:
    await visit.sign_ins.end(visit.cookie(SIGN_IN_COOKIE))
    token = await visit.sign_ins.begin(caller)
    response = visit.set_cookie(go_to(wanted), SIGN_IN_COOKIE, token)
    return visit.set_cookie(response, CONNECT_COOKIE, token, path=LINK_PATH)
