"""The headers on every answer to a browser."""

from collections.abc import Mapping

from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app.api.prefix import own_path


def with_headers(app: ASGIApp, headers: Mapping[str, str]) -> ASGIApp:
    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        caching = "no-cache" if own_path(scope).startswith("/console/static/") else "no-store"

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update({**headers, "Cache-Control": caching})
            await send(message)

        await app(scope, receive, send_with_headers)

    return serve
