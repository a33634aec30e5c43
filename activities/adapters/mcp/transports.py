"""Chooses what carries the conversation with a target."""

from activities.adapters.common.credentials import Credentials
from activities.adapters.http.pool import Pools
from activities.adapters.mcp.http import HttpLink
from activities.adapters.mcp.link import Link
from activities.adapters.mcp.sse import SseLink
from activities.adapters.mcp.stdio import StdioLink
from core.catalog.kinds.mcp import McpOptions
from core.catalog.targets import Target


def link_to(target: Target, pools: Pools, credentials: Credentials) -> Link:
    if target.url:
        return http_link_to(target, pools, credentials)
    return StdioLink(McpOptions.model_validate(target.options))


def http_link_to(target: Target, pools: Pools, credentials: Credentials) -> HttpLink:
    kind = SseLink if target.options.get("transport") == "sse" else HttpLink
    return kind(target, pools, credentials)
