"""The interface between an attempt and a protocol."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

from agent_reach.files import File
from core.base.variables import Variables
from core.catalog.targets import Target
from core.catalog.tools import Idempotency
from core.connections.login import Login
from core.messages.call import Call
from core.messages.questions import Ability, Answers, Asks, Question

if TYPE_CHECKING:
    # It loads the store, which a plug-in that is only being checked has no use for.
    from activities.adapters.common.files import CallFiles

MAX_REPLY_BYTES = 16 * 1024 * 1024


@dataclass(frozen=True)
class Callback:
    """Where a target may post the end of a task, and the bearer token that proves it is the target."""

    url: str
    token: str


class Channel(Protocol):
    """An attempt's way back to its caller, while the request is open at the target."""

    @property
    def abilities(self) -> frozenset[Ability]:
        """What this caller can be asked for."""

    def progress(self, progress: float, total: float | None, message: str | None) -> None: ...

    def log(self, level: str, logger: str | None, data: Any) -> None: ...

    async def ask(self, question: Question) -> dict[str, Any]:
        """Wait for the answer, as MCP's result. If none comes, the attempt is cancelled."""


@dataclass(frozen=True)
class Dispatch:
    """One attempt, as an adapter sees it."""

    call: Call
    target: Target
    operation: dict[str, Any]
    idempotency: Idempotency
    # The same for every attempt of the call.
    idempotency_key: str
    # The attempt cancels `send` after this long. Adapters pass it on where the protocol has deadlines.
    timeout_s: float
    connect_timeout_s: float
    # Trace context, ids and the idempotency key, for protocols that carry metadata. ASCII only.
    headers: dict[str, str] = field(default_factory=dict)
    variables: Variables = field(default_factory=Variables)
    callback: Callback | None = None
    # The hash of the Python adapter that the call was admitted with.
    code: str | None = None
    # None outside a call, where nothing can be stored.
    files: "CallFiles | None" = None
    # For a target with `user_auth`, in place of its own credential.
    login: Login | None = None
    channel: Channel | None = None
    # To go on with a request that ended with `Reply.asks`.
    answers: Answers | None = None


@dataclass(frozen=True)
class Reply:
    # Plain JSON values.
    data: Any
    # The target said more than `MAX_REPLY_BYTES`, or a row cap, lets through.
    truncated: bool = False
    warnings: tuple[str, ...] = ()
    # Binary content, which is neither masked nor cut.
    attachments: tuple[dict[str, Any], ...] = ()
    # The target has taken the work and goes on with it. This is what `poll` asks about.
    task: str | None = None
    # All that came with it, names in lower case. The gateway chooses which of them the caller sees.
    headers: dict[str, str] = field(default_factory=dict)
    # What of it was stored.
    files: tuple[File, ...] = ()
    # The target has ended the request with questions, and goes on when it is sent again with their answers.
    asks: Asks | None = None
    # For an MCP tool: the order of its blocks, if that is not the usual one.
    layout: tuple[dict[str, Any], ...] = ()
    http_status: int | None = None


class Adapter:
    """Sends once. It never retries, caches or masks, and raises only `AdapterFault` or `MissingVariable`."""

    # A write that times out is left running for a while, since its reply would settle the unknown outcome.
    hears_late_replies = False

    async def send(self, dispatch: Dispatch) -> Reply:
        raise NotImplementedError

    async def poll(self, dispatch: Dispatch, task: str) -> Reply:
        """Ask about a task that `send` left running. Of the faults, only `task_failed` and `task_rejected` end it."""
        raise NotImplementedError

    async def cancel(self, dispatch: Dispatch, task: str) -> None:
        """Tell the target that nobody waits for a task any more, where the protocol has a way."""

    async def probe(self, target: Target, variables: Variables) -> None:
        """Check the target's health with its real credentials, changing nothing."""
        raise NotImplementedError

    async def aclose(self) -> None:
        """Close pooled connections."""
