"""Follows a task of an MCP server: those of 2025-11-25, and those of the 2026 extension."""

import asyncio
from contextlib import suppress
from typing import Any

from activities.adapters.base import Channel, Dispatch, Reply
from activities.adapters.http.refusals import doubting_refusals
from activities.adapters.mcp.asks import asks_in, caller_of
from activities.adapters.mcp.callers import Caller
from activities.adapters.mcp.link import Link, Message
from activities.adapters.mcp.results import reply_of
from agent_reach import AdapterFault, OutcomeUnknown, Refused
from core.base.ids import new_id
from core.messages.questions import Ability, Asks, Question

# For each session. One that is forgotten is still followed, but what it said between two polls is lost.
MAX_REMEMBERED = 1000
_QUESTION_DUE_S = 1
_CANCEL_S = 5


class Inbox:
    """Stands in for the caller of a task between polls, and keeps what the server says meanwhile."""

    def __init__(self, abilities: frozenset[Ability]) -> None:
        self.abilities = abilities
        self.last_progress: tuple[float, float | None, str | None] | None = None
        self.reported: tuple[float, float | None, str | None] | None = None
        self.questions: dict[str, tuple[Question, asyncio.Future[Message]]] = {}
        # A server may go on listing a question for a while after it has taken the answer.
        self.answered: set[str] = set()
        # In 2025 a task asks its questions on an open `tasks/result`.
        self.result: asyncio.Task[Message | AdapterFault] | None = None
        self.news = asyncio.Event()

    def progress(self, progress: float, total: float | None, message: str | None) -> None:
        self.last_progress = (progress, total, message)

    def log(self, level: str, logger: str | None, data: Any) -> None:
        """No request of the caller is open that could carry it."""

    async def ask(self, question: Question) -> Message:
        # Not a count: the answer may come to another process, which has counted other questions.
        key, answer = new_id(), asyncio.get_running_loop().create_future()
        self.questions[key] = (question, answer)
        self.news.set()
        try:
            return dict(await answer)
        finally:
            self.questions.pop(key, None)


def started(link: Link, task: Message, caller: Caller) -> Reply:
    if not isinstance(task_id := task.get("taskId"), str) or not task_id:
        raise OutcomeUnknown("The server made a task of the request, and did not name it.", transient=False)
    _forget(link, task_id)
    _remember(link, task_id, caller)
    return Reply(None, task=task_id)


async def follow(link: Link, task: str, dispatch: Dispatch) -> Message | Reply:
    """The result of a task that `converse` left running, or a `Reply` while it has none.

    A `Reply` with `asks` has `task` too, and their answers come as `dispatch.answers` with the next poll.
    """
    caller, inbox = _remember(link, task, caller_of(link, dispatch))
    if dispatch.answers:
        await _answer(link, task, dispatch, inbox, dispatch.answers.responses)
    state = await _request(link, "tasks/get", task, dispatch)
    _report(inbox, state.get("statusMessage"), dispatch.channel)
    status = state.get("status")
    if status in ("completed", "failed", "cancelled"):
        result = state.get("result")
        if not link.modern and status != "cancelled":
            result = await _stored_result(link, task, dispatch, failed=status == "failed") or result
        _forget(link, task)
        with doubting_refusals(dispatch):
            return _ended(status, result, state.get("error") or state.get("statusMessage"))
    asks = None
    if status == "input_required" and link.modern:
        try:
            asks = _unanswered(state, caller, inbox)
        except Refused as refusal:
            await cancel(link, task, dispatch)
            with doubting_refusals(dispatch):
                raise refusal.recast(Refused, refusal.message, code="task_failed") from None
    elif status == "input_required" or inbox.questions:
        asks = await _asked(link, task, dispatch, caller, inbox)
    return Reply(None, task=task, asks=asks)


async def cancel(link: Link, task: str, dispatch: Dispatch) -> None:
    """Ask the server to stop a task. It may go on all the same, so this proves nothing and raises no fault."""
    try:
        with suppress(AdapterFault, TimeoutError):
            async with asyncio.timeout(_CANCEL_S):
                await _request(link, "tasks/cancel", task, dispatch)
    finally:
        _forget(link, task)


def _remember(link: Link, task: str, caller: Caller) -> tuple[Caller, Inbox]:
    tasks = link.callers.tasks
    known = tasks.pop(task, None)
    if known is None or known.who != caller.who:
        known = Caller(caller.who, Inbox(caller.abilities), caller.abilities, caller.token)
    tasks[task] = known
    link.callers.linger(known)
    if len(tasks) > MAX_REMEMBERED:
        _forget(link, next(iter(tasks)))
    assert isinstance(known.channel, Inbox)
    return known, known.channel


def _forget(link: Link, task: str) -> None:
    if caller := link.callers.tasks.pop(task, None):
        link.callers.dismiss(caller)
        if isinstance(caller.channel, Inbox) and caller.channel.result:
            caller.channel.result.cancel()


async def _request(link: Link, method: str, task: str, dispatch: Dispatch, **more: Any) -> Message:
    return await link.request(method, {"taskId": task, **more}, variables=dispatch.variables, login=dispatch.login)


async def _answer(link: Link, task: str, dispatch: Dispatch, inbox: Inbox, responses: dict[str, Message]) -> None:
    fresh = {key: response for key, response in responses.items() if key not in inbox.answered}
    if link.modern and fresh:
        await _request(link, "tasks/update", task, dispatch, inputResponses=fresh)
    inbox.answered.update(fresh)
    for key, response in fresh.items():
        if (waiting := inbox.questions.pop(key, None)) and not waiting[1].done():
            waiting[1].set_result(response)


def _report(inbox: Inbox, status_message: object, channel: Channel | None) -> None:
    progress, total, message = inbox.last_progress or (0, None, None)
    now = (progress, total, message or (status_message if isinstance(status_message, str) else None))
    if channel and (inbox.last_progress or now[2]) and now != inbox.reported:
        inbox.reported = now
        channel.progress(*now)


def _unanswered(state: Message, caller: Caller, inbox: Inbox) -> Asks | None:
    if not state.get("inputRequests"):
        return None
    questions = {key: it for key, it in asks_in(state, caller).questions.items() if key not in inbox.answered}
    return Asks(questions=questions) if questions else None


async def _asked(link: Link, task: str, dispatch: Dispatch, caller: Caller, inbox: Inbox) -> Asks | None:
    async def await_result() -> Message | AdapterFault:
        try:
            return await link.request(
                "tasks/result", {"taskId": task}, variables=dispatch.variables, login=dispatch.login, caller=caller
            )
        except AdapterFault as fault:
            return fault
        finally:
            inbox.news.set()

    if not inbox.questions:
        inbox.news.clear()
        if inbox.result is None or inbox.result.done():
            inbox.result = link.callers.background.spawn(await_result())
        with suppress(TimeoutError):
            await asyncio.wait_for(inbox.news.wait(), _QUESTION_DUE_S)
    questions = {key: question for key, (question, _) in inbox.questions.items()}
    return Asks(questions=questions) if questions else None


async def _stored_result(link: Link, task: str, dispatch: Dispatch, *, failed: bool) -> Message | None:
    try:
        return await _request(link, "tasks/result", task, dispatch)
    except AdapterFault as fault:
        if fault.transient or fault.credential_refused:
            raise
        if failed:
            return {"isError": True, "structuredContent": fault.detail} if fault.detail else None
        _forget(link, task)
        message = f"The task is complete, but its result cannot be had. {fault.message}"
        raise fault.recast(OutcomeUnknown, message, code="task_failed", detail=fault.detail) from None


def _ended(status: object, result: object, error: object) -> Message:
    if isinstance(result, dict) and result.get("isError"):
        try:
            reply_of(result)
        except Refused as refusal:
            raise Refused(refusal.message, code="task_failed", detail=refusal.detail) from None
    if status == "completed" and isinstance(result, dict):
        return result
    told = "no result" if status == "completed" else f"the status {status}"
    raise Refused(f"The server ended the task with {told}.", code="task_failed", detail=error)
