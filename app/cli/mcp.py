"""`mcp`."""

from typing import Annotated

import typer

from app.cli.common import DEFAULT_URL, ApiKey, AsUser, Url
from core.base.errors import SetupError


def mcp(
    url: Url = DEFAULT_URL,
    api_key: ApiKey = None,
    tools: Annotated[str, typer.Option(help="`search` offers a search tool and a call tool; `all` lists.")] = "search",
    wait_ms: Annotated[int | None, typer.Option(min=0, help="The longest that any request waits.")] = None,
    as_user: AsUser = None,
) -> None:
    """Serve a running gateway's /mcp on standard input and output, for desktop clients."""
    import asyncio

    from app.mcp.bridge import bridge

    if not api_key or not api_key.strip():
        raise SetupError("Set AGENT_REACH_API_KEY to a key. `agent-reach keys create NAME` makes one.")
    if tools not in ("search", "all"):
        raise SetupError("--tools is `search` or `all`.")
    asyncio.run(bridge(url, api_key.strip(), list_all=tools == "all", wait_ms=wait_ms, as_user=as_user))
