"""One conversation with an MCP server, whatever carries it.

The SDK's client is not used to call targets: it follows redirects with the request's body, and reports a request
that never left and one that went unanswered as the same error.
"""

import itertools
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

import mcp_types as types
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS, LATEST_HANDSHAKE_VERSION, LATEST_MODERN_VERSION

from activities.adapters.base import MAX_REPLY_BYTES
from agent_reach import AdapterFault, NeverSent, Next, OutcomeUnknown, Refused
from core.base.variables import Variables
from core.connections.login import Login

Message = dict[str, Any]

CLIENT = {"name": "agent-reach", "version": version("agent-reach-gateway")}
_ENVELOPE = {
    types.PROTOCOL_VERSION_META_KEY: LATEST_MODERN_VERSION,
    types.CLIENT_INFO_META_KEY: CLIENT,
    types.CLIENT_CAPABILITIES_META_KEY: {},
}
# These blame the request. They do not prove that it did not run: a tool can raise any code, at any point.
_REFUSALS = (
    types.PARSE_ERROR,
    types.INVALID_REQUEST,
    types.METHOD_NOT_FOUND,
    types.INVALID_PARAMS,
    types.HEADER_MISMATCH,
    types.MISSING_REQUIRED_CLIENT_CAPABILITY,
    types.UNSUPPORTED_PROTOCOL_VERSION,
    types.URL_ELICITATION_REQUIRED,
)


class Link:
    def __init__(self) -> None:
        self.version = ""
        # Set by the carrier: nothing more can be sent, and a new link is needed.
        self.broken = False
        # The server said that its tools have changed, or may have restarted.
        self.tools_doubtful = False
        # For what is sent outside a call: the handshake, the listing and the farewell.
        self.login: Login | None = None
        self._ids = itertools.count(1)

    @property
    def modern(self) -> bool:
        return self.version == LATEST_MODERN_VERSION

    async def open(self) -> None:
        """The handshake comes first: some older servers exit on a method that they don't know."""
        hello = {"protocolVersion": LATEST_HANDSHAKE_VERSION, "capabilities": {}, "clientInfo": CLIENT}
        try:
            agreed = (await self.request("initialize", hello)).get("protocolVersion")
        except Refused as refusal:
            if refusal.credential_refused and self.login:
                raise
            self.version = LATEST_MODERN_VERSION
            try:
                await self.request("server/discover", {})
            except AdapterFault:
                raise refusal from None
            return
        if agreed not in HANDSHAKE_PROTOCOL_VERSIONS:
            raise NeverSent("The server speaks a version of MCP that the gateway does not.", transient=False)
        self.version = str(agreed)
        await self.tell({"jsonrpc": "2.0", "method": "notifications/initialized"})

    async def request(
        self,
        method: str,
        params: Message,
        *,
        headers: Mapping[str, str] | None = None,
        variables: Variables | None = None,
        login: Login | None = None,
    ) -> Message:
        """Send once, and return the result. `variables` learns the secrets that the server could echo."""
        if self.modern:
            params = {**params, "_meta": {**params.get("_meta", {}), **_ENVELOPE}}
        reply = await self.exchange(self.message(method, params), headers or {}, variables or Variables(), login)
        if isinstance(result := reply.get("result"), dict):
            return result
        error = reply.get("error")
        if not isinstance(error, dict):
            raise OutcomeUnknown("The server's reply is not one of MCP.", transient=False)
        code = error.get("code") if isinstance(error.get("code"), int) else None
        fault = Refused if code in _REFUSALS else OutcomeUnknown
        detail = {key: error[key] for key in ("message", "data") if error.get(key)}
        move = None if code == types.INVALID_PARAMS else Next.ASK_HUMAN
        # The server is alive and has answered, so this must not count against its breaker.
        raise fault(f"The server answered with the error {code}.", detail=detail, transient=False, next=move)

    def message(self, method: str, params: Message) -> Message:
        return {"jsonrpc": "2.0", "id": next(self._ids), "method": method, "params": params}

    def hear(self, message: Message) -> Message | None:
        """Take a request or notification from the server, and return the answer that it is owed."""
        if message.get("method") == "notifications/tools/list_changed":
            self.tools_doubtful = True
        if "id" not in message:
            return None
        if message.get("method") == "ping":
            return {"jsonrpc": "2.0", "id": message["id"], "result": {}}
        error = {"code": types.METHOD_NOT_FOUND, "message": "The gateway answers no requests from a server."}
        return {"jsonrpc": "2.0", "id": message["id"], "error": error}

    async def exchange(
        self, request: Message, headers: Mapping[str, str], variables: Variables, login: Login | None
    ) -> Message:
        raise NotImplementedError

    async def tell(self, message: Message) -> None:
        """Send what has no reply."""
        raise NotImplementedError

    async def aclose(self) -> None:
        raise NotImplementedError

    def last_words(self) -> str:
        """What the server printed, for the operator when it does not start."""
        return ""


def cancellation(request: Message) -> Message:
    return {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": request["id"]}}


def too_large() -> OutcomeUnknown:
    return OutcomeUnknown(f"The server's reply is larger than {MAX_REPLY_BYTES >> 20} MiB.", transient=False)
