"""One request that a call makes of an MCP server, with all that is said on the way to its result."""

import asyncio

from mcp.shared.inbound import mcp_param_headers

from activities.adapters.base import Dispatch, Reply
from activities.adapters.mcp.asks import asks_in, caller_of
from activities.adapters.mcp.link import Link, Message, UrlRequired
from activities.adapters.mcp.server import Offered
from activities.adapters.mcp.tasks import cancel, follow, started
from agent_reach import AdapterFault, Next, OutcomeUnknown, Refused
from core.base.variables import MissingVariable
from core.messages.questions import Answers

__all__ = ["cancel", "converse", "follow"]

# The state of questions that came as the error `URL_ELICITATION_REQUIRED`, which has none of its own.
_VISIT_FIRST = "agent-reach/visit-first"
_FIRST_PAUSE_S = 0.05
_LONGEST_PAUSE_S = 1


async def converse(
    link: Link, method: str, params: Message, dispatch: Dispatch, tool: Offered | None = None
) -> Message | Reply:
    """MCP's result, or a `Reply` if the server asks questions first or has made a task of the request."""
    caller = caller_of(link, dispatch)
    headers = dispatch.headers | (
        mcp_param_headers(tool.in_headers, params["arguments"]) if tool and link.modern else {}
    )
    meta = {
        name if name == "traceparent" else f"agent-reach/{name.lower().removeprefix('x-')}": value
        for name, value in dispatch.headers.items()
    }
    params = {**params, "_meta": meta}
    if as_task := tool is not None and not link.modern and _needs_task(tool):
        params["task"] = {}

    async def send(more: Message) -> Message:
        return await link.request(
            method, params | more, headers=headers, variables=dispatch.variables, login=dispatch.login, caller=caller
        )

    try:
        result = await send(_going_on(link, dispatch.answers) if dispatch.answers else {})
    except UrlRequired as refusal:
        pages = _pages(refusal)
        # Going on means sending the request afresh, and no error proves that a write did not run.
        if not pages or dispatch.idempotency != "query_safe" or "url" not in caller.abilities:
            raise
        return Reply(None, asks=asks_in({"inputRequests": pages, "requestState": _VISIT_FIRST}, caller))
    pause_s = _FIRST_PAUSE_S
    while result.get("resultType") == "input_required":
        asks = asks_in(result, caller)
        if asks.questions:
            return Reply(None, asks=asks)
        # With a state and no question, the server asks to be called back.
        await asyncio.sleep(pause_s)
        pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)
        try:
            result = await send({"requestState": asks.state})
        except (AdapterFault, MissingVariable) as fault:
            raise _halfway(fault) from None
    task = result if result.get("resultType") == "task" else result.get("task") if as_task else None
    return started(link, task, caller) if isinstance(task, dict) else result


def _needs_task(tool: Offered) -> bool:
    execution = tool.definition.get("execution")
    return isinstance(execution, dict) and execution.get("taskSupport") == "required"


def _going_on(link: Link, answers: Answers) -> Message:
    if answers.state == _VISIT_FIRST:
        if any(answer.get("action") != "accept" for answer in answers.responses.values()):
            raise Refused(
                "The server wants its user to visit a page first, and the user declined.", next=Next.ASK_HUMAN
            )
        return {}
    if not link.modern:
        # It would ignore the answers, and start from the beginning.
        raise OutcomeUnknown("The server has changed its revision of MCP since it asked.", transient=False)
    return {"inputResponses": answers.responses} | ({} if answers.state is None else {"requestState": answers.state})


def _pages(refusal: UrlRequired) -> Message:
    data = refusal.detail.get("data")
    pages = data.get("elicitations") if isinstance(data, dict) else None
    return {
        f"page-{number}": {"method": "elicitation/create", "params": {**page, "mode": "url"}}
        for number, page in enumerate(pages if isinstance(pages, list) else (), 1)
        if isinstance(page, dict)
    }


def _halfway(fault: AdapterFault | MissingVariable) -> AdapterFault:
    """What proves that a later round did not run says nothing of the first."""
    if isinstance(fault, MissingVariable):
        return OutcomeUnknown("The request could not be continued.", transient=False)
    return fault if type(fault) is Refused else fault.recast(OutcomeUnknown, fault.message, detail=fault.detail)
