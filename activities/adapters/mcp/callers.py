"""Whose call a server's progress, log line or question belongs to. In doubt, it is nobody's."""

import asyncio
import math
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import mcp_types as types

from activities.adapters.base import Channel
from agent_reach import NeverSent
from core.base.background import Background
from core.messages.questions import Ability, Question

Message = dict[str, Any]

RELATED_TASK = "io.modelcontextprotocol/related-task"
MAX_OPEN_QUESTIONS = 16
# A server does not confirm a cancellation, so it may still be at work on the request for this long.
LINGER_S = 300
_ABILITIES: dict[str, Ability] = {"sampling/createMessage": "sampling", "roots/list": "roots"}
_UNCERTAIN = (
    "The gateway cannot tell which call this request belongs to. "
    "Send it on the stream of that call, or give the target `session: user` and make one call at a time."
)


@dataclass(eq=False)
class Caller:
    # Equal for the calls of one user of one key.
    who: Hashable
    channel: Channel | None = None
    # What both the target and the caller allow.
    abilities: frozenset[Ability] = frozenset()
    # The progress token of its last request.
    token: int | None = None
    # By the id of the server's request.
    asking: dict[int | str, asyncio.Task[None]] = field(default_factory=dict)


def ability_for(question: Question) -> Ability | None:
    if question.method == "elicitation/create":
        mode = question.params.get("mode") or "form"
        return "form" if mode == "form" else "url" if mode == "url" else None
    return _ABILITIES.get(question.method)


class Callers:
    """The calls that are under way in one session."""

    def __init__(self, send: Callable[[Message], object]) -> None:
        self._send = send
        self._requests: dict[int, Caller] = {}
        # Those that the server has made tasks of, by the task's id.
        self.tasks: dict[str, Caller] = {}
        self._lingering: dict[Hashable, float] = {}
        # No more than two are kept, which is enough to know that the session is shared.
        self._served: set[Hashable] = set()
        self.background = Background()

    def __contains__(self, request_id: int) -> bool:
        return request_id in self._requests

    def can_hear(self, request_id: int) -> bool:
        return request_id in self._requests and self._requests[request_id].channel is not None

    @contextmanager
    def during(self, request_id: int, caller: Caller) -> Iterator[None]:
        self._requests[request_id] = caller
        if len(self._served) < 2:
            self._served.add(caller.who)
        try:
            yield
        except NeverSent:
            raise
        except BaseException:
            self.linger(caller)
            raise
        finally:
            del self._requests[request_id]
            if caller.asking and caller not in self.tasks.values():
                self.dismiss(caller)

    def linger(self, caller: Caller) -> None:
        """The server may be at work for this caller, though no request of it is open."""
        self._lingering.pop(caller.who, None)
        self._lingering[caller.who] = time.monotonic() + LINGER_S
        # Of the latest two, one is always another's.
        if len(self._lingering) > 2:
            del self._lingering[next(iter(self._lingering))]

    def dismiss(self, caller: Caller) -> None:
        while caller.asking:
            question_id, asking = caller.asking.popitem()
            asking.cancel()
            self._send(_error(question_id, types.INTERNAL_ERROR, "The call ended before anyone answered."))

    def notify(self, method: str, params: Message, stream: int | None) -> None:
        """`stream` is the request on whose own stream it came."""
        if method == "notifications/progress":
            self._progress(params)
        elif method == "notifications/message":
            # A server may log of a call long after its end, so being alone in the session now is not enough.
            caller = self._named(params, stream, alone_will_do=len(self._served) == 1)
            if caller and caller.channel and isinstance(level := params.get("level"), str):
                caller.channel.log(level, _text(params.get("logger")), params.get("data"))
        elif method == "notifications/cancelled" and isinstance(withdrawn := params.get("requestId"), int | str):
            # Without a session, the ids on one stream say nothing of those on another.
            everyone = (*self._requests.values(), *self.tasks.values())
            for caller in everyone if stream is None else filter(None, [self._requests.get(stream)]):
                if asking := caller.asking.pop(withdrawn, None):
                    asking.cancel()

    def ask(self, question_id: int | str, question: Question, stream: int | None) -> Message | None:
        """The refusal, if it is not put to anyone."""
        if (ability := ability_for(question)) is None:
            return _error(question_id, types.METHOD_NOT_FOUND, "The gateway does not answer this request.")
        if (caller := self._named(question.params, stream, alone_will_do=True)) is None:
            return _error(question_id, types.INVALID_REQUEST, _UNCERTAIN)
        if caller.channel is None or ability not in caller.abilities:
            code = types.INVALID_PARAMS if ability in ("form", "url") else types.METHOD_NOT_FOUND
            return _error(question_id, code, cannot_ask(ability))
        if len(caller.asking) >= MAX_OPEN_QUESTIONS:
            return _error(question_id, types.INVALID_REQUEST, f"A call may have {MAX_OPEN_QUESTIONS} open questions.")
        if question_id not in caller.asking:
            caller.asking[question_id] = self.background.spawn(self._put(caller, question_id, question))
        return None

    async def _put(self, caller: Caller, question_id: int | str, question: Question) -> None:
        assert caller.channel
        answer = _error(question_id, types.INTERNAL_ERROR, "The question could not be put to the caller.")
        try:
            answer = {"jsonrpc": "2.0", "id": question_id, "result": await caller.channel.ask(question)}
        finally:
            if caller.asking.pop(question_id, None):
                self._send(answer)

    def _progress(self, params: Message) -> None:
        token, progress = params.get("progressToken"), _number(params.get("progress"))
        if not isinstance(token, int) or progress is None:
            return
        caller = self._requests.get(token) or next((it for it in self.tasks.values() if it.token == token), None)
        if caller and caller.channel:
            caller.channel.progress(progress, _number(params.get("total")), _text(params.get("message")))

    def _named(self, params: Message, stream: int | None, *, alone_will_do: bool) -> Caller | None:
        if stream is not None:
            return self._requests.get(stream)
        meta = params.get("_meta")
        if isinstance(meta, dict) and isinstance(related := meta.get(RELATED_TASK), dict):
            return self.tasks.get(str(related.get("taskId")))
        if not alone_will_do or len(self._requests) != 1:
            return None
        (caller,), now = self._requests.values(), time.monotonic()
        return None if any(who != caller.who and until > now for who, until in self._lingering.items()) else caller


def cannot_ask(ability: Ability) -> str:
    if ability in ("form", "url"):
        return f"This caller cannot be asked a question by {'URL' if ability == 'url' else 'form'}."
    return f"A request for {ability} needs `{ability}: true` on the target, and an MCP client that offers it."


def _error(request_id: int | str, code: int, message: str) -> Message:
    return {"jsonrpc": "2.0", "id": request_id, "error": {"code": code, "message": message}}


def _number(value: object) -> float | None:
    if isinstance(value, bool) or not isinstance(value, int | float):
        return None
    return value if -math.inf < value < math.inf else None


def _text(value: object) -> str | None:
    return value if isinstance(value, str) else None
