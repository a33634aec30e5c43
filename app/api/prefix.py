"""Serving under the path of the public URL, such as `/reach`, whether or not the proxy takes that path off."""

import re
from contextvars import ContextVar
from urllib.parse import quote, unquote, urlsplit

from starlette.types import ASGIApp, Receive, Scope, Send

_PREFIX = ContextVar("prefix", default="")
_OWN_PATH = re.compile(r"/(v1|mcp|console|connect|callbacks|health|ready|metrics|openapi\.json|\.well-known)(/|$)")


def prefix_of(public_url: str | None) -> str:
    return unquote(urlsplit(public_url or "").path).rstrip("/")


def public_path(path: str) -> str:
    """One of the gateway's paths, as the client of the current request must ask for it."""
    return quote(_PREFIX.get()) + path


def own_path(scope: Scope) -> str:
    """A request's path, without the prefix."""
    path: str = scope["path"]
    return path.removeprefix(_PREFIX.get())


class UnderPrefix:
    """Behind this, every request's path begins with the prefix, which is its ASGI `root_path`."""

    def __init__(self, app: ASGIApp, prefix: str) -> None:
        self._app, self._prefix = app, prefix

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        path = scope["path"]
        rest = path.removeprefix(self._prefix)
        # The prefix may itself be `/mcp`, say. Then `/mcp/mcp` has it, and `/mcp` does not.
        has_it = rest.startswith("/") and (_OWN_PATH.match(rest) or not _OWN_PATH.match(path))
        scope.update(root_path=self._prefix, path=self._prefix + (rest if has_it else path))
        token = _PREFIX.set(self._prefix)
        try:
            return await self._app(scope, receive, send)
        finally:
            _PREFIX.reset(token)
