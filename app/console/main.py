"""The console as an application of its own, so that its errors are pages and its headers go on every answer."""

from pathlib import Path

from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.staticfiles import StaticFiles

from app.console import connecting
from app.console.formats import url
from app.console.headers import with_headers
from app.console.pages import calls, connections, inbox, overview, playground, sign_in, tools, versions
from app.console.visit import NotSignedIn, Visit, go_to, guard
from core.base.errors import InvalidRequest, NotFound, ReachError, describe
from core.connections.service import LINK_PATH

GUARDED = (inbox, tools, playground, calls, connections, overview, versions)
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
}


def mount_console(api: FastAPI) -> None:
    console = FastAPI(openapi_url=None, redirect_slashes=False)
    console.state.parts = api.state.parts
    console.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    console.include_router(sign_in.router)
    for module in GUARDED:
        console.include_router(module.router, dependencies=[Depends(guard)])
    links = FastAPI(openapi_url=None, redirect_slashes=False)
    links.state.parts = api.state.parts
    links.include_router(connecting.router)
    for kind in (ReachError, RequestValidationError, HTTPException, Exception):
        console.add_exception_handler(kind, _error_page)
        links.add_exception_handler(kind, _link_error_page)
    api.add_route("/console", _home, include_in_schema=False)
    api.mount("/console", with_headers(console, _HEADERS))
    api.mount(LINK_PATH, with_headers(links, connecting.HEADERS))


async def _home(_: Request) -> Response:
    return go_to(url())


async def _error_page(request: Request, error: Exception) -> Response:
    visit = await Visit.of(request)
    if isinstance(error, NotSignedIn):
        # Every form is sent to the address of its own page, so this is a page to come back to.
        return go_to(url("sign-in", next=None if visit.here == url() else visit.here))
    if isinstance(error, HTTPException) and error.status_code == 404 and request.url.path.endswith("/"):
        # The router's own redirect would name the host and scheme that the proxy used.
        return go_to(visit.here.partition("?")[0].rstrip("/"))
    visit.problem = _as_refusal(error)
    return await visit.page("error.html")


async def _link_error_page(request: Request, error: Exception) -> Response:
    visit = await Visit.of(request)
    visit.problem = _as_refusal(error)
    return await connecting.problem_page(visit)


def _as_refusal(error: Exception) -> ReachError:
    if isinstance(error, ReachError):
        return error
    if isinstance(error, RequestValidationError):
        return InvalidRequest(describe(error.errors()))
    if isinstance(error, HTTPException):
        return NotFound("No such page.") if error.status_code == 404 else InvalidRequest(error.detail)
    return ReachError("The gateway failed. Its log has the cause.")
