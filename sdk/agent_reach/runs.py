"""Tool calls of an agent's run that is stored while a call waits, and goes on in another process."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from typing import Any

# Before Python 3.12, pydantic takes only this one as the type of a field.
from typing_extensions import TypedDict

from agent_reach import browsing
from agent_reach.api import Context
from agent_reach.clients import AsyncReachClient
from agent_reach.errors import GatewayError
from agent_reach.prose import CHECK_AGAIN, describe_error, describe_result
from agent_reach.results import Result, Status
from agent_reach.schemas import original_arguments, renaming
from agent_reach.tools import Tool


class ToolReply(TypedDict):
    """Plain JSON, so that any framework can store it."""

    # For the model, once the call has ended.
    text: str
    # The id of the call while it waits or runs; None once there is an answer for the model.
    waiting_for: str | None
    # To store with the run when the model gets the text. Empty where a repeat must not become a new call.
    receipt: str


class AgentRun:
    """Makes a run's calls under idempotency keys that a new process arrives at again.

    A key cannot come from the provider's id of the tool call: after a crash the model is asked again, and gives the
    same request a new id. It comes from the run's id, the request, and how often the model has heard that request end.
    """

    def __init__(self, client: AsyncReachClient, run_id: str, *, user: Mapping[str, Any] | None = None) -> None:
        """`run_id` is also the calls' `session_id`, by which the event `call.ended` names the run."""
        if not run_id:
            raise ValueError("A run needs an id of its own, such as that of the ticket that it works on.")
        self._client = client
        self.context: Context = {"session_id": run_id, "user": user}

    async def call(self, tool: Tool, arguments: Mapping[str, Any], receipts: Iterable[str]) -> ToolReply:
        """Make the call that a model asks for by the tool's `portable_schema`. A refusal becomes text.

        `receipts` are those of the replies that the model has had in this run.
        """
        if tool._stands_for == "browse":
            text = await self._client._answer_model_async(tool, dict(arguments))
            return ToolReply(text=text, waiting_for=None, receipt="")
        if not (meant := browsing.meant(tool, original_arguments(tool.input_schema, dict(arguments)))):
            return ToolReply(text=browsing.NO_CALL, waiting_for=None, receipt="")
        tool, arguments = meant
        asked = json.dumps([tool.name, arguments, self.context], sort_keys=True, default=str)
        receipt = hashlib.sha256(asked.encode()).hexdigest()[:32]
        key = f"{receipt}-{list(receipts).count(receipt)}"
        names = renaming(tool.input_schema)
        try:
            result = await self._client.call(tool.name, arguments, idempotency_key=key, **self.context)
        except GatewayError as error:
            text = describe_error(names.error(error.error), advise=not error.maybe_accepted)
            doubt = f"\nIt may have been accepted. {CHECK_AGAIN}" if error.maybe_accepted else ""
            return ToolReply(text=text + doubt, waiting_for=None, receipt="")
        return _reply(names.result(result), receipt)

    async def ended(self, replies: Mapping[str, ToolReply]) -> dict[str, ToolReply] | None:
        """How each call ended, under the same keys, or None while any of them waits.

        Raises if the gateway cannot say, so that the run stays as it is stored.
        """
        ended = {}
        for name, reply in replies.items():
            if reply["waiting_for"]:
                reply = _reply(await self._client.get_call(reply["waiting_for"]), reply["receipt"])
            if reply["waiting_for"]:
                return None
            ended[name] = reply
        return ended


def _reply(result: Result, receipt: str) -> ToolReply:
    return ToolReply(
        text=describe_result(result),
        waiting_for=None if result.ended else result.invocation_id,
        receipt="" if result.status == Status.OUTCOME_UNKNOWN else receipt,
    )
