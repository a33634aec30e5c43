"""A link to connect an account, offered as a URL elicitation to the clients that take one."""

import secrets
from collections.abc import Mapping
from typing import Any

import mcp_types as types
from mcp.server.context import ServerRequestContext
from mcp.shared.exceptions import UrlElicitationRequiredError
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS
from starlette.requests import Request

from agent_reach import ErrorInfo
from agent_reach.prose import describe_error

SESSION_HEADER = "Mcp-Session-Id"
# A 2025 client says what it takes once, in `initialize`, and the gateway keeps nothing. So the client is made to
# remember, by a session id that it sends with each request. The id grants nothing.
_TAKES_URLS = "url-elicitation."
_FIRST_WITH_URLS = "2025-11-25"
_QUESTION = "connect"


def session_for(initialize: Mapping[str, Any] | None) -> str | None:
    try:
        asked = types.InitializeRequestParams.model_validate(initialize)
    except ValueError:
        return None
    takes_urls = asked.protocol_version >= _FIRST_WITH_URLS and _declares_urls(asked.capabilities)
    return _TAKES_URLS + secrets.token_hex(16) if takes_urls else None


def has_session(request: Request) -> bool:
    return request.headers.get(SESSION_HEADER, "").startswith(_TAKES_URLS)


def link_in(answer: types.CallToolResult) -> dict[str, Any]:
    """The error of a refusal that has a link. Never of a call that was accepted, which the client would repeat."""
    said = answer.structured_content
    if not answer.is_error or answer.meta or not isinstance(said, dict):
        return {}
    error: dict[str, Any] = said.get("error", {})
    return error if error.get("connect_url") else {}


def offer(
    context: ServerRequestContext[Any, Request], params: types.CallToolRequestParams, answer: types.CallToolResult
) -> types.InputRequiredResult | None:
    """What to answer with in place of `answer`. In 2025 that is an error of the protocol, which is raised."""
    assert context.request
    if not (error := link_in(answer)):
        return None
    target = error["connection"]
    asked = types.ElicitRequestURLParams(message=f"Connect your account at {target}.", url=error["connect_url"])
    if context.protocol_version in HANDSHAKE_PROTOCOL_VERSIONS:
        if not has_session(context.request):
            return None
        asked.elicitation_id = secrets.token_hex(16)
        raise UrlElicitationRequiredError([asked], describe_error(ErrorInfo.model_validate(error)))
    # After one round the model gets the refusal, and can talk to its user.
    if params.request_state == target or not _declares_urls(context.session.client_capabilities):
        return None
    return types.InputRequiredResult(
        input_requests={_QUESTION: types.ElicitRequest(params=asked)}, request_state=target
    )


def being_connected(params: types.CallToolRequestParams) -> str | None:
    """The target whose link the user has agreed to open. That says nothing of whether they have finished there."""
    reply = (params.input_responses or {}).get(_QUESTION)
    return params.request_state if isinstance(reply, types.ElicitResult) and reply.action == "accept" else None


def _declares_urls(capabilities: types.ClientCapabilities | None) -> bool:
    return bool(capabilities and capabilities.elicitation and capabilities.elicitation.url is not None)
