"""Questions in the shapes in which MCP clients take them: a target's own, and the link to connect an account."""

import hmac
import secrets
from collections.abc import Mapping
from typing import Any

import mcp_types as types
from mcp import MCPError
from mcp.shared.exceptions import UrlElicitationRequiredError

from agent_reach import ErrorInfo, Result, Status
from agent_reach.prose import describe_error
from app.mcp.clients import Context, abilities_of, is_2025
from core.base.vault import Vault
from core.messages.questions import ELICIT, Ability, Question, Round

_CALL, _CONNECT = "call", "connect"
_NEEDS: dict[str, Ability] = {"sampling/createMessage": "sampling", "roots/list": "roots"}


class RequestStates:
    """What a 2026 client brings back with its answers. It holds only for that caller, method and name."""

    def __init__(self, vault: Vault) -> None:
        self._vault = vault

    def asking(self, context: Context, call_id: str, asked: Round) -> types.InputRequiredResult:
        return self._required(context, asked.questions, f"{_CALL}:{asked.id}:{call_id}")

    def connecting(self, context: Context, target: str, question: Question) -> types.InputRequiredResult:
        return self._required(context, {_CONNECT: question}, f"{_CONNECT}:{target}")

    def call_in(self, context: Context) -> tuple[str, str] | None:
        """The call that the request goes on with, and the round that it answers."""
        round_id, _, call_id = (self._opened(context, _CALL) or "").partition(":")
        return (call_id, round_id) if call_id else None

    def target_in(self, context: Context) -> str | None:
        return self._opened(context, _CONNECT)

    def being_connected(self, context: Context) -> str | None:
        """The target whose link the user has agreed to open. That says nothing of whether they have finished there."""
        return self.target_in(context) if responses_in(context).get(_CONNECT, {}).get("action") == "accept" else None

    def _required(self, context: Context, questions: Mapping[str, Question], state: str) -> types.InputRequiredResult:
        requests = {key: question.model_dump() for key, question in questions.items()}
        return types.InputRequiredResult.model_validate(
            {"inputRequests": requests, "requestState": f"{state}:{self._signature(context, state)}"}
        )

    def _opened(self, context: Context, kind: str) -> str | None:
        if (given := (context.params or {}).get("requestState")) is None or is_2025(context):
            return None
        state, _, signature = given.rpartition(":")
        if not hmac.compare_digest(signature.encode(), self._signature(context, state).encode()):
            raise MCPError(code=types.INVALID_PARAMS, message="The requestState was not given for this request.")
        found, _, rest = state.partition(":")
        return str(rest) if found == kind else None

    def _signature(self, context: Context, state: str) -> str:
        assert context.request
        caller, params = context.request.scope["state"]["caller"], context.params or {}
        request = (context.method, params.get("name"), params.get("uri"))
        return self._vault.digest("requestState", caller.tenant, caller.id, caller.bound_user, *request, state)


def responses_in(context: Context) -> Mapping[str, Mapping[str, Any]]:
    return {} if is_2025(context) else (context.params or {}).get("inputResponses") or {}


def round_for(context: Context, result: Result) -> Round | None:
    """Those of the call's open questions that this client can be asked."""
    if result.round is None:
        return None
    asked, abilities = Round.model_validate(result.round), abilities_of(context)
    questions = {key: question for key, question in asked.questions.items() if _need_of(question) in abilities}
    return asked.model_copy(update={"questions": questions}) if questions else None


def _need_of(question: Question) -> Ability | None:
    if question.method == ELICIT:
        return "url" if "url" in question.params else "form"
    return _NEEDS.get(question.method)


def as_request(call_id: str, asked: Round, meta: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """The round's first question, for a 2025 client. Its id tells any replica what the response answers."""
    key, question = next(iter(asked.questions.items()))
    params = dict(question.params)
    if "url" in params:
        params = {"mode": "url", "elicitationId": asked.id, **params}
    if meta:
        params["_meta"] = {**(params.get("_meta") or {}), **meta}
    request_id = f"{secrets.token_hex(4)}/{call_id}/{asked.id}/{key}"
    return {"jsonrpc": "2.0", "id": request_id, "method": question.method, "params": params}


def asked_by(request_id: types.RequestId | None) -> tuple[str, str, str] | None:
    """The call, the round and the key in the id of `as_request`."""
    match str(request_id).split("/", 3):
        case [_, call_id, round_id, key] if "\0" not in call_id:
            return call_id, round_id, key
    return None


def require_abilities(context: Context, answer: types.CallToolResult) -> None:
    """Passes on a 2026 server's word that it needs what this client has not declared."""
    match answer.structured_content:
        # Over HTTP the error comes with a 400, and the detail is then the whole body.
        case {"status": Status.FAILED, "error": {"detail": {"error": said} | said}}:
            pass
        case _:
            return
    match said:
        case {"data": {"requiredCapabilities": dict(needed)}} if not is_2025(context):
            lacking = [name for name in _NEEDS.values() if name in needed and name not in abilities_of(context)]
            if lacking:
                message = f"This tool needs a client that offers {' and '.join(lacking)}."
                data: dict[str, Any] = {"requiredCapabilities": {name: {} for name in lacking}}
                raise MCPError(types.MISSING_REQUIRED_CLIENT_CAPABILITY, message, data)


def link_in(answer: types.CallToolResult) -> dict[str, Any]:
    """The error of a refusal that has a link. Never of a call that was accepted, which the client would repeat."""
    said = answer.structured_content
    if not answer.is_error or answer.meta or not isinstance(said, dict):
        return {}
    error: dict[str, Any] = said.get("error", {})
    return error if error.get("connect_url") else {}


def offer(context: Context, answer: types.CallToolResult, states: RequestStates) -> types.InputRequiredResult | None:
    """What to answer with in place of `answer`. In 2025 that is an error of the protocol, which is raised."""
    if not (error := link_in(answer)) or "url" not in abilities_of(context):
        return None
    target = error["connection"]
    params = {"mode": "url", "message": f"Connect your account at {target}.", "url": error["connect_url"]}
    if is_2025(context):
        asked = types.ElicitRequestURLParams.model_validate({**params, "elicitationId": secrets.token_hex(16)})
        raise UrlElicitationRequiredError([asked], describe_error(ErrorInfo.model_validate(error)))
    # After one round the model gets the refusal, and can talk to its user.
    if states.target_in(context) == target:
        return None
    return states.connecting(context, target, Question(method=ELICIT, params=params))
