"""A browser's way under `/connect/`: from a link, through the provider or a form, to a code or a connection.

Whoever opens a link may have been sent it by someone else. So only a browser that is signed in to the console as the
link's user is confirmed here. Any other gets the code, which counts only when that user brings it.
"""

import hashlib
import re
from contextlib import suppress

from fastapi import APIRouter, Request, Response
from starlette.responses import RedirectResponse

from app.api.dependencies import TheAccounts
from app.console.visit import CONNECT_COOKIE, TheVisit, Visit
from app.services.accounts import Accounts
from core.base.errors import Forbidden, InvalidRequest, ReachError
from core.connections.messages import Pending
from core.connections.service import LINK_PATH
from core.connections.sign_ins import CODE_LIFE_S, SIGN_IN_LIFE_S

router = APIRouter()

HEADERS = {
    # No `form-action`: browsers hold it against the redirect to `return_url`, and against each one after that.
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; img-src 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "X-Robots-Tag": "noindex",
}
# Chat apps fetch a link to show a preview of it.
_PREVIEWER = re.compile(r"bot\b|preview|externalhit|whatsapp|slack-imgproxy", re.IGNORECASE)


@router.get("/callback")
async def back_from_provider(visit: TheVisit, accounts: TheAccounts) -> Response:
    answer = visit.request.query_params
    state = answer.get("state", "")
    pending = await accounts.connections.callback(answer, visit.cookie(_cookie_for(state)))
    return _with_cookie(visit, await _finish(visit, accounts, pending), state, "", 0)


@router.post("/callback")
async def take_secret(visit: TheVisit, accounts: TheAccounts) -> Response:
    if not visit.is_from_here:
        raise Forbidden("This form is out of date, or came from another site. Load the page again.")
    form = {name: str(value) for name, value in (await visit.request.form(max_files=0)).items()}
    state = form.get("state", "")
    browser = visit.cookie(_cookie_for(state))
    try:
        pending = await accounts.connections.submit_secret(state, browser, form.get("secret", ""))
    except InvalidRequest:
        if not browser:
            raise
        visit.problem = InvalidRequest("That is no token. Paste it as one line, with nothing else.")
        return await _page(visit, "secret", state=state, target=form.get("target", ""), user=form.get("user", ""))
    return _with_cookie(visit, await _finish(visit, accounts, pending), state, "", 0)


@router.api_route("/{token}", methods=["GET", "HEAD"])
async def open_link(visit: TheVisit, accounts: TheAccounts, token: str) -> Response:
    if _only_looks(visit.request):
        await accounts.connections.peek_link(token)
        return await _page(visit, "preview")
    opened = await accounts.connections.open_link(token)
    if opened.authorize_url:
        response: Response = RedirectResponse(opened.authorize_url, 303)
    else:
        response = await _page(visit, "secret", state=opened.state, target=opened.target, user=opened.user_id)
    return _with_cookie(visit, response, opened.state, opened.browser, SIGN_IN_LIFE_S)


async def problem_page(visit: Visit) -> Response:
    return await _page(visit, "problem")


def _only_looks(request: Request) -> bool:
    """Such a request must not spend the link. A person who is taken for one goes on from the page that it gets."""
    headers = request.headers
    fetches_ahead = "prefetch" in headers.get("sec-purpose", headers.get("purpose", ""))
    previews = "open" not in request.query_params and _PREVIEWER.search(headers.get("user-agent", ""))
    return request.method == "HEAD" or fetches_ahead or bool(previews)


async def _finish(visit: Visit, accounts: Accounts, pending: Pending) -> Response:
    # The grant is made and this request cannot be sent again, so whatever fails here, the code must still be given.
    with suppress(ReachError):
        if await visit.identify(CONNECT_COOKIE):
            # Refused unless it is the link's user who is signed in.
            await accounts.confirm(visit.caller, pending.code)
            if pending.return_to:
                return RedirectResponse(re.sub(rf"[?&]code={pending.code}", "", pending.return_to), 303)
            return await _page(visit, "connected", target=pending.target)
    if pending.return_to:
        return RedirectResponse(pending.return_to, 303)
    shown = {"target": pending.target, "user": pending.user_id, "code": pending.code}
    return await _page(visit, "code", minutes=CODE_LIFE_S // 60, **shown)


async def _page(visit: Visit, step: str, **values: object) -> Response:
    return await visit.page("connect.html", step=step, **values)


def _cookie_for(state: str) -> str:
    """One for each sign-in, so that two can go on in one browser."""
    return f"reach_link_{hashlib.sha256(state.encode()).hexdigest()[:16]}"


def _with_cookie(visit: Visit, response: Response, state: str, value: str, life_s: int) -> Response:
    return visit.set_cookie(response, _cookie_for(state), value, life_s, path=LINK_PATH)
