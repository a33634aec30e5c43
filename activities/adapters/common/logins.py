"""Sending as a user: that user's credential goes with the request, and no other does."""

import re
from collections.abc import Mapping
from urllib.parse import parse_qsl

from activities.adapters.base import Dispatch
from agent_reach import NeverSent, Next
from core.catalog.targets import Target
from core.connections.login import Login

# What a server answers to a health check, which has no user.
WANTS_A_USER = (401, 403)

# Narrow on purpose: `X-Page-Token` and `X-Idempotency-Token` are not credentials.
_CREDENTIAL = re.compile(r"(?i)authorization|(api|access|private|auth)[-_]?(key|token)$")


def login_of(dispatch: Dispatch) -> Login | None:
    """None for a target that has a credential of its own. Nothing stands in for a user's."""
    if dispatch.target.user_auth is None:
        return None
    if dispatch.login is None:
        message = f"The target {dispatch.target.name} is called only with a user's own account, and this call has none."
        raise NeverSent(message, transient=False, next=Next.ASK_HUMAN)
    dispatch.variables.secrets.add(dispatch.login.secret)
    return dispatch.login


async def still_standing(login: Login | None) -> Login | None:
    """For a login that a session has kept. Its user may have disconnected since, on any replica."""
    if login and login.stands and not await login.stands():
        raise NeverSent("The user's connection has ended, or cannot be checked.")
    return login


def signed(headers: Mapping[str, str], target: Target, login: Login | None) -> dict[str, str]:
    """The headers of a request to a target with `user_auth`. Of two credentials, a server may believe either."""
    assert target.user_auth
    own = login.headers if login else {}
    taken = {"authorization", "cookie", target.user_auth.header.lower(), *map(str.lower, own)}
    return {name: value for name, value in headers.items() if name.lower() not in taken} | own


def without_keys(headers: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in headers.items() if not _CREDENTIAL.search(name)}


def refuse_token_in(query: str) -> None:
    """RFC 6750 lets a bearer token stand in the query, and some servers prefer that one."""
    if any(name == "access_token" for name, _ in parse_qsl(query)):
        message = "The request has an `access_token` in its query, but this target is called with the user's own."
        raise NeverSent(message, transient=False, next=Next.ASK_HUMAN)


def pool_of(target: Target, login: Login | None) -> str:
    """Some servers authenticate a TCP connection, not each request on it."""
    return f"{target.name}\0{login.connection}" if login else target.name
