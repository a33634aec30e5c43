"""What a client has said of itself, known to every replica.

A 2026 client repeats it in each request. A 2025 client says it once, in `initialize`, so it is made to remember, by a
session id that it sends with each request. The id grants nothing, and is never used apart from the credential.
"""

import contextlib
import re
import secrets
import time
from collections.abc import Hashable, Mapping
from typing import Any, cast, get_args

import mcp_types as types
from mcp import MCPError
from mcp.server.context import ServerRequestContext
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS
from redis import RedisError
from redis.asyncio import Redis
from starlette.requests import Request

from app.services.listeners import whose
from core.auth.authenticator import Authenticator
from core.auth.identity import Caller
from core.base.redis_keys import key_in
from core.base.vault import Vault
from core.messages.questions import Ability

Context = ServerRequestContext[Any, Request]

SESSION_HEADER = "Mcp-Session-Id"
LEVELS: tuple[str, ...] = get_args(types.LoggingLevel)
_ABILITIES: tuple[Ability, ...] = get_args(Ability)
_SESSION = re.compile(r"([a-z]{1,16}\.){0,8}[0-9a-f]{32}")
TASKS = "io.modelcontextprotocol/tasks"
FIRST_WITH_TASKS = _FIRST_WITH_URLS = "2025-11-25"
_LEVEL_KEPT_S = 7 * 24 * 3600
_CANCELLATION_KEPT_S = 60
# How long a replica goes by the level that it knows, so that a run of calls does not ask for it each time.
_LEVEL_TRUSTED_S = 1


def session_for(initialize: Mapping[str, Any] | None) -> str | None:
    try:
        asked = types.InitializeRequestParams.model_validate(initialize)
    except ValueError:
        return None
    declared = _declared(asked.capabilities) - ({"url"} if asked.protocol_version < _FIRST_WITH_URLS else set())
    return ".".join([*sorted(declared), secrets.token_hex(16)])


def session_of(request: Request) -> str | None:
    given = request.headers.get(SESSION_HEADER)
    return given if given and _SESSION.fullmatch(given) else None


def session_key(redis: Redis, vault: Vault, request: Request, *what: Any) -> str | None:
    """Another caller who sends the same session id gets another key."""
    session = session_of(request)
    return session and key_in(redis, f"mcp:{vault.digest(*whose(request.scope['state']['caller']), session, *what)}")


async def prove_again(authenticator: Authenticator, request: Request) -> Caller:
    """For a request that lasts: its credential may have been revoked, or have expired."""
    caller = await authenticator.authenticate(request.headers["authorization"].partition(" ")[2].strip())
    # Whether it may still act for that user is checked with its permissions.
    user = request.scope["state"]["caller"].bound_user
    return caller.model_copy(update={"bound_user": user}) if user else caller


def is_2025(context: Context) -> bool:
    return context.protocol_version in HANDSHAKE_PROTOCOL_VERSIONS


def abilities_of(context: Context) -> frozenset[Ability]:
    assert context.request
    if not is_2025(context):
        return _declared(context.session.client_capabilities)
    named = (session_of(context.request) or "").split(".")
    return frozenset(ability for ability in _ABILITIES if ability in named)


def asks_for_task(context: Context) -> bool:
    """In 2025 the client decides, for each call."""
    return context.protocol_version == FIRST_WITH_TASKS and (context.params or {}).get("task") is not None


def takes_tasks(context: Context) -> bool:
    """In 2026 the server decides."""
    capabilities = None if is_2025(context) else context.session.client_capabilities
    return bool(capabilities and TASKS in (capabilities.extensions or ()))


def _declared(capabilities: types.ClientCapabilities | None) -> frozenset[Ability]:
    if capabilities is None:
        return frozenset()
    asks = capabilities.elicitation
    has: dict[Ability, bool] = {
        # Naming no mode means forms.
        "form": asks is not None and (asks.form is not None or asks.url is None),
        "url": asks is not None and asks.url is not None,
        "sampling": capabilities.sampling is not None,
        "roots": capabilities.roots is not None,
    }
    return frozenset(ability for ability, declared in has.items() if declared)


class Sessions:
    """What a 2025 client says in one request about its others."""

    def __init__(self, redis: Redis, vault: Vault) -> None:
        self._redis = redis
        self._vault = vault
        self._levels: dict[Hashable, str | None] = {}
        self._levels_until = 0.0

    async def set_level(self, context: Context, params: types.SetLevelRequestParams) -> types.EmptyResult:
        assert context.request
        if key := self._key(context.request, "level"):
            try:
                await self._redis.set(key, params.level, ex=_LEVEL_KEPT_S)
            except (RedisError, OSError):
                raise MCPError(code=types.INTERNAL_ERROR, message="Redis is not available. Try again.") from None
            self._levels = {}
        return types.EmptyResult()

    async def levels_of(self, context: Context) -> tuple[str, ...]:
        """Those of the log lines that the client has asked for."""
        assert context.request
        if not is_2025(context):
            least = ((context.params or {}).get("_meta") or {}).get(types.LOG_LEVEL_META_KEY)
        else:
            least = await self._level(context.request)
        return LEVELS[LEVELS.index(least) :] if least in LEVELS else ()

    async def _level(self, request: Request) -> str | None:
        if (session := session_of(request)) is None:
            return None
        if (now := time.monotonic()) > self._levels_until:
            self._levels, self._levels_until = {}, now + _LEVEL_TRUSTED_S
        known, client = self._levels, (whose(request.scope["state"]["caller"]), session)
        if client not in known:
            known[client] = await self._read(self._key(request, "level"))
        return known[client]

    async def cancel(self, request: Request, request_id: types.RequestId) -> None:
        """Without a session it is dropped: two clients with one key number their requests alike."""
        if key := self._key(request, "cancelled", request_id):
            with contextlib.suppress(RedisError, OSError):
                await self._redis.set(key, "yes", ex=_CANCELLATION_KEPT_S)

    async def is_cancelled(self, request: Request, request_id: types.RequestId | None) -> bool:
        return bool(await self._read(self._key(request, "cancelled", request_id)))

    async def _read(self, key: str | None) -> str | None:
        with contextlib.suppress(RedisError, OSError):
            if key and (value := await self._redis.get(key)):
                return cast(bytes, value).decode()
        return None

    def _key(self, request: Request, *what: Any) -> str | None:
        return session_key(self._redis, self._vault, request, *what)
