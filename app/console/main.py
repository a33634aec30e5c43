"""The console as an application of its own, so that its errors are pages and its headers go on every answer."""

from pathlib import Path

from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app.console.formats import url
from app.console.pages import calls, inbox, overview, playground, sign_in, tools, versions
from app.console.visit import HOME, NotSignedIn, Visit, go_to, guard
from core.base.errors import InvalidRequest, NotFound, ReachError, describe

GUARDED = (inbox, tools, playground, calls, overview, versions)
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
    console = FastAPI(openapi_url=None)
    console.state.parts = api.state.parts
    console.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    console.include_router(sign_in.router)
    for module in GUARDED:
        console.include_router(module.router, dependencies=[Depends(guard)])
    for kind in (ReachError, RequestValidationError, HTTPException, Exception):
        console.add_exception_handler(kind, _error_page)
    api.add_route("/console", _home, include_in_schema=False)
    api.mount("/console", _with_headers(console))


async def _home(_: Request) -> Response:
    return go_to(HOME)


def _with_headers(app: ASGIApp) -> ASGIApp:
    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        caching = "no-cache" if scope["path"].startswith("/console/static/") else "no-store"

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update({**_HEADERS, "Cache-Control": caching})
            await send(message)

        await app(scope, receive, send_with_headers)

    return serve


async def _error_page(request: Request, error: Exception) -> Response:
    visit = await Visit.of(request)
    if isinstance(error, NotSignedIn):
        # Every form is sent to the address of its own page, so this is a page to come back to.
        return go_to(url("sign-in", next=None if visit.here == HOME else visit.here))
    if isinstance(error, ReachError):
        visit.problem = error
    elif isinstance(error, RequestValidationError):
        visit.problem = InvalidRequest(describe(error.errors()))
    elif isinstance(error, HTTPException):
        visit.problem = NotFound("No such page.") if error.status_code == 404 else InvalidRequest(error.detail)
    else:
        visit.problem = ReachError("The gateway failed. Its log has the cause.")
    return await visit.page("error.html")
