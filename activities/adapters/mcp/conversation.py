"""One request that a call makes of an MCP server, with all that is said on the way to its result."""

from mcp.shared.inbound import mcp_param_headers

from activities.adapters.base import Dispatch, Reply
from activities.adapters.mcp.link import Link, Message
from activities.adapters.mcp.server import Offered


async def converse(
    link: Link, method: str, params: Message, dispatch: Dispatch, tool: Offered | None = None
) -> Message | Reply:
    """MCP's result, or a `Reply` if the server asks questions first or has made a task of the request."""
    mirrored = mcp_param_headers(tool.in_headers, params["arguments"]) if tool and link.modern else {}
    meta = {
        name if name == "traceparent" else f"agent-reach/{name.lower().removeprefix('x-')}": value
        for name, value in dispatch.headers.items()
    }
    return await link.request(
        method,
        {**params, "_meta": meta},
        headers=dispatch.headers | mirrored,
        variables=dispatch.variables,
        login=dispatch.login,
    )


async def follow(link: Link, task: str, dispatch: Dispatch) -> Message | Reply:
    """The result of a task that `converse` left running, or a `Reply` while it has none."""
    return await link.request("tasks/result", {"taskId": task}, variables=dispatch.variables, login=dispatch.login)
