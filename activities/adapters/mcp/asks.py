"""What a call may be asked, and the questions with which a server ends a request."""

from pydantic import ValidationError

from activities.adapters.base import Dispatch
from activities.adapters.mcp.callers import MAX_OPEN_QUESTIONS, Caller, ability_for, cannot_ask
from activities.adapters.mcp.link import Link, Message
from agent_reach import Next, Refused
from core.messages.questions import Asks, Question


def caller_of(link: Link, dispatch: Dispatch) -> Caller:
    subject, channel = dispatch.call.subject, dispatch.channel
    who = (subject.caller.tenant, subject.caller.id, str(subject.caller.bound_user or subject.user.get("id")))
    return Caller(who, channel, link.abilities & channel.abilities if channel else frozenset())


def asks_in(result: Message, caller: Caller) -> Asks:
    """Raises `Refused` unless every question can be put to the caller."""
    try:
        questions = {
            key: Question(method=request["method"], params=request.get("params") or {})
            for key, request in (result.get("inputRequests") or {}).items()
        }
        asks = Asks(questions=questions, state=result.get("requestState"))
    except (ValidationError, AttributeError, KeyError, TypeError):
        raise _refusal("Its questions are not those of MCP.") from None
    if not questions and asks.state is None:
        raise _refusal("It does not say for what.")
    if len(questions) > MAX_OPEN_QUESTIONS:
        raise _refusal(f"A call may have {MAX_OPEN_QUESTIONS} open questions.")
    for ability in map(ability_for, questions.values()):
        if ability not in caller.abilities:
            raise _refusal(cannot_ask(ability) if ability else "Its questions are not those of MCP.")
    return asks


def _refusal(why: str) -> Refused:
    return Refused(f"The tool asks for further input, which the gateway cannot give. {why}", next=Next.ASK_HUMAN)
