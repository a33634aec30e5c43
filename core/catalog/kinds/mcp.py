"""MCP servers as targets, over streamable HTTP or stdio."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from core.catalog.kinds.base import Kind, Operation, Options
from core.catalog.kinds.http import HttpOptions
from core.catalog.targets import Target
from core.catalog.tools import EntryKind, Idempotency, McpRequest

MAX_SESSIONS = 1000
MAX_PROCESSES = 20
# Before 2026. Since then it is `INVALID_PARAMS`.
RESOURCE_NOT_FOUND = -32002
# The method of each list, the key of its items, and the key of an item's address.
LISTS = {
    "resources": ("resources/list", "resources", "uri"),
    "templates": ("resources/templates/list", "resourceTemplates", "uriTemplate"),
}


class McpOptions(Options):
    command: tuple[str, ...] = Field(default=(), description="A stdio server and its arguments, in place of `url`.")
    env: dict[str, str] = Field(default={}, description="Variables for the command, beside PATH, HOME and a few more.")
    cwd: str | None = Field(default=None, description="The command's folder. By default, the gateway's.")
    transport: Literal["http", "sse"] = Field(
        default="http", description="How a `url` is spoken to: streamable HTTP, or the older HTTP+SSE."
    )
    revision: Literal[2026] | None = Field(
        default=None, description="Speak MCP of 2026 to a server that knows both. By default, 2025 is tried first."
    )
    sampling: bool = Field(default=False, description="The server may ask the calling client's model for a completion.")
    roots: bool = Field(default=False, description="The server may ask the calling client for its roots.")
    recheck_s: float = Field(
        default=5, ge=0.1, description="How old the server's list of tools may be when a pin is checked against it."
    )
    session: Literal["user", "caller", "tenant", "shared"] | None = Field(
        default=None,
        description="Who has a session, or a process, to itself. By default `tenant`; with `user_auth`, `user`.",
    )
    session_idle_s: float = Field(
        default=1800, ge=0.1, le=30 * 86_400, description="A session that has had no call for this long is closed."
    )
    max_sessions: int | None = Field(
        default=None,
        gt=0,
        description=f"For each worker process. By default {MAX_SESSIONS}, or {MAX_PROCESSES} for a `command`.",
    )
    uri_prefix: str = Field(
        default="",
        pattern=r"^([a-z][a-z0-9+.-]*[:+][^\s{}$]*)?$",
        description="Stands before the URIs of its resources, such as `reach://docs/`.",
    )

    @property
    def session_limit(self) -> int:
        return self.max_sessions or (MAX_PROCESSES if self.command else MAX_SESSIONS)

    def check_target(self, target: Target) -> None:
        if target.user_auth and self.session not in (None, "user"):
            raise ValueError(f"with 'user_auth' each user has a session, so 'session' cannot be '{self.session}'")
        if bool(self.command) == bool(target.url):
            raise ValueError("it needs either a 'url' or a 'command'")
        if self.revision and self.transport == "sse":
            raise ValueError("'transport: sse' is older than 'revision: 2026'")
        if target.url:
            if self.env or self.cwd:
                raise ValueError("'env' and 'cwd' belong to a 'command', not to a 'url'")
            HttpOptions().check_target(target)
        elif target.headers or target.oauth2 or target.tls:
            raise ValueError("'headers', 'oauth2' and 'tls' belong to a 'url'; give a command its secrets in 'env'")
        elif self.transport == "sse":
            raise ValueError("'transport' belongs to a 'url', not to a 'command'")
        elif target.user_auth:
            raise ValueError("'user_auth' belongs to a 'url': a user's credential is sent in a header")
        elif any("\0" in text for text in (*self.command, *self.env, *self.env.values(), self.cwd or "")):
            raise ValueError("its command holds a NUL character")
        elif any(not name or "=" in name for name in self.env):
            raise ValueError("a name in 'env' is empty or holds '='")


class McpOperation(Operation):
    tool: str = Field(default="", description="The tool's name on the server.")
    prompt: str = Field(default="", description="In place of `tool`: a prompt's name on the server.")
    listed: dict[str, Any] = Field(default={}, description="How its server lists it: `title`, `icons` and the like.")
    request: McpRequest | None = Field(default=None, description="In place of `tool`: resources, or completion.")
    pin: str | None = Field(
        default=None,
        pattern=r"^sha256:[0-9a-f]{32}$",
        description="A digest of its definition, from `import mcp`. While the server's differs, the tool is held back.",
    )

    @model_validator(mode="after")
    def _one_thing(self) -> Self:
        if sum(map(bool, (self.tool, self.prompt, self.request))) != 1:
            raise ValueError("it needs one of 'tool', 'prompt' and 'request'")
        if self.request and self.pin:
            raise ValueError("a 'pin' belongs to a 'tool' or a 'prompt'")
        return self

    @property
    def kind(self) -> EntryKind:
        return self.request or ("prompt" if self.prompt else "tool")

    def default_idempotency(self) -> Idempotency:
        return "none" if self.tool else "query_safe"


def pin_of(definition: Mapping[str, Any]) -> str:
    """Covers what a model reads of a tool, and the hint that decided whether calls may be repeated."""
    parts = [definition.get(key) or None for key in ("description", "inputSchema", "outputSchema")]
    return _digest([*parts, is_read_only(definition)])


def prompt_pin_of(definition: Mapping[str, Any]) -> str:
    return _digest([definition.get(key) or None for key in ("description", "arguments")])


def _digest(parts: list[Any]) -> str:
    text = json.dumps(parts, sort_keys=True, default=str)
    return f"sha256:{hashlib.sha256(text.encode()).hexdigest()[:32]}"


def is_read_only(definition: Mapping[str, Any]) -> bool:
    hints = definition.get("annotations")
    return isinstance(hints, dict) and hints.get("readOnlyHint") is True


def is_destructive(definition: Mapping[str, Any]) -> bool:
    """In MCP the hint is true by default, and means nothing for a tool that is read-only."""
    hints = definition.get("annotations")
    return not is_read_only(definition) and not (isinstance(hints, dict) and hints.get("destructiveHint") is False)


KIND = Kind(McpOperation, "activities.adapters.mcp.adapter:McpAdapter", McpOptions, needs_url=False)
