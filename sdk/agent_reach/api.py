"""Every route of the gateway, written once for both clients."""

import hashlib
import json
import time
from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, Literal, TypedDict, TypeVar, Unpack
from uuid import uuid4

from agent_reach import browsing
from agent_reach.browsing import Browsed, describe_browsed
from agent_reach.errors import GatewayError, Unavailable
from agent_reach.files import File
from agent_reach.flows import Connection, Flow, given, operation, segment
from agent_reach.prose import CHECK_AGAIN, UNFINISHED, describe_error, describe_result
from agent_reach.records import ChainResult, Page, TextPage
from agent_reach.results import Result, Status
from agent_reach.schemas import original_arguments, renaming
from agent_reach.scripts import ScriptTool
from agent_reach.tool_calls import read_tool_call
from agent_reach.tools import Tool, Tools

Outcome = TypeVar("Outcome", Result, ChainResult)

# One request waits no longer than this, which is below the idle timeouts of common proxies.
LONG_POLL_MS = 25_000
MIN_POLL_S = 0.25
MAX_UNSETTLED = 10_000
_NEEDS_NO_ANSWER = (Status.RUNNING, Status.PENDING_APPROVAL)


class Context(TypedDict, total=False):
    """Who a request is for, and the conversation that it belongs to."""

    user: Mapping[str, Any] | None
    session_id: str | None
    request_id: str | None


class CallOptions(Context, total=False):
    # By default a new one. Give your own to make a repeat harmless after your process has restarted.
    idempotency_key: str | None
    # How long to wait for the end; 0 returns at once. By default, the client's `max_wait_s`.
    wait_ms: int | None
    budget_ms: int | None
    tags: Sequence[str] | None
    channel: str | None
    caller: str | None
    # For routing conditions, and for `traceparent`.
    headers: Mapping[str, str] | None


class Api(Connection):
    @operation
    def request(
        self, method: str, path: str, *, json: Any = None, params: Mapping[str, Any] | None = None
    ) -> Flow[Any]:
        """Any route. Returns the parsed JSON, or the text of another kind of answer."""
        return self._send(method, path, json=json, params=params)

    @operation
    def discover(
        self,
        task: str,
        *,
        max_tools: int | None = None,
        max_tokens: int | None = None,
        signatures: bool = False,
        **context: Unpack[Context],
    ) -> Flow[Tools]:
        """The tools that fit a task in plain words, best first. With `signatures`, also as typed Python."""
        options = {"max_tools": max_tools, "max_tokens": max_tokens, "signatures": signatures or None}
        body = given({"task": task, **options, **context})
        answer = yield from self._send("POST", "/v1/discover", json=body, safe=True)
        return Tools(self._bound(answer["tools"], context), answer)

    @operation
    def discover_batch(
        self, tasks: Iterable[str], *, max_tools: int | None = None, **context: Unpack[Context]
    ) -> Flow[list[Tools]]:
        requests = [given({"task": task, "max_tools": max_tools, **context}) for task in tasks]
        answer = yield from self._send("POST", "/v1/discover/batch", json={"requests": requests}, safe=True)
        return [Tools(self._bound(found["tools"], context), found) for found in answer["results"]]

    @operation
    def browse(
        self,
        group: str | None = None,
        *,
        tool: str | None = None,
        cursor: str | None = None,
        signatures: bool = False,
        **context: Unpack[Context],
    ) -> Flow[Browsed]:
        """The groups of tools with their counts, one group's tools, or one tool in full and ready to call."""
        body = {"group": group, "tool": tool, "cursor": cursor, "signatures": signatures, "user": context.get("user")}
        page = Browsed.model_validate((yield from self._send("POST", "/v1/browse", json=given(body), safe=True)))
        page.tool = page.tool and self._bound([page.tool], context)[0]
        return page

    def browsing_tools(self, **context: Unpack[Context]) -> Tools:
        """Two tools for a model: one browses, and the other calls any tool that this caller may use."""
        browse, call = self._bound(browsing.DEFINITIONS, context)
        browse._stands_for, call._stands_for = "browse", "call"
        return Tools([browse, call])

    @operation
    def tools(self) -> Flow[Tools]:
        """Every tool that this caller may see."""
        tools, cursor = Tools(), None
        while True:
            page = yield from self._page("/v1/tools", {"cursor": cursor})
            tools.extend(self._bound(page.items, {}))
            if not (cursor := page.next_cursor):
                return tools

    @operation
    def tool(self, name: str) -> Flow[Tool]:
        answer = yield from self._send("GET", f"/v1/tools/{segment(name)}")
        return self._bound([answer], {})[0]

    @operation
    def call(
        self,
        tool: str,
        arguments: Mapping[str, Any] | None = None,
        *,
        action: str | None = None,
        select: str | None = None,
        **options: Unpack[CallOptions],
    ) -> Flow[Result]:
        """Call a tool and wait for its end. One that needs approval returns at once, as `pending_approval`.

        `select` is JMESPath over the result's data, and is applied before a large result is cut.
        """
        body = {"tool": tool, "arguments": dict(arguments or {}), "action": action, "select": select}
        return self._submit("/v1/calls", Result, body, options)

    @operation
    def get_call(self, invocation_id: str, *, wait_ms: int = 0, select: str | None = None) -> Flow[Result]:
        """A call as it stands. With `wait_ms`, wait that long for its end or its question, through an approval too."""
        return self._follow(f"/v1/calls/{segment(invocation_id)}", Result, _deadline(wait_ms), _NEEDS_NO_ANSWER, select)

    @operation
    def answer(
        self,
        call: str | Result,
        content: Mapping[str, Any] | None = None,
        *,
        action: Literal["accept", "decline", "cancel"] = "accept",
        wait_ms: int | None = None,
    ) -> Flow[Result]:
        """Answer the question of a call or chain that is `input_required`, and wait as `call` does.

        Given the result that showed the question, and not just the id, the answer can meet no other question.
        """
        path = f"/v1/calls/{segment(call if isinstance(call, str) else call.invocation_id)}"
        limit_ms = round(self.max_wait_s * 1000) if wait_ms is None else wait_ms
        deadline, wait_ms = _deadline(limit_ms), min(limit_ms, LONG_POLL_MS)
        asked = None if isinstance(call, str) else (call.round or {}).get("id")
        body = given({"action": action, "content": content and dict(content), "round": asked, "wait_ms": wait_ms})
        result = Result.model_validate((yield from self._send("POST", f"{path}/input", json=body, wait_ms=wait_ms)))
        return (yield from self._see_out(result, path, deadline))

    @operation
    def read_page(self, invocation_id: str, *, offset: int = 0, select: str | None = None) -> Flow[TextPage]:
        """Read on in a result that is `truncated`."""
        params = {"offset": offset, "select": select}
        answer = yield from self._send("GET", f"/v1/calls/{segment(invocation_id)}/pages", params=params)
        return TextPage.model_validate(answer)

    @operation
    def search_calls(self, /, **filters: Any) -> Flow[Page]:
        """The records of calls. Filters are the route's own, such as `tool`, `status`, `session_id` and `cursor`."""
        return self._page("/v1/calls", filters)

    @operation
    def cancel(self, invocation_id: str) -> Flow[Result]:
        return Result.model_validate((yield from self._send("POST", f"/v1/calls/{segment(invocation_id)}/cancel")))

    @operation
    def resolve(
        self, invocation_id: str, outcome: Literal["succeeded", "failed"], *, comment: str, data: Any = None
    ) -> Flow[Result]:
        """Settle an `outcome_unknown` call, having checked at the target."""
        body = given({"outcome": outcome, "comment": comment, "data": data})
        answer = yield from self._send("POST", f"/v1/calls/{segment(invocation_id)}/resolve", json=body)
        return Result.model_validate(answer)

    @operation
    def approvals(self, /, **filters: Any) -> Flow[Page]:
        """The calls that wait for this caller's decision, the most urgent first. `q` searches; `total` counts."""
        return self._page("/v1/approvals", filters)

    @operation
    def approval(self, invocation_id: str) -> Flow[dict[str, Any]]:
        """What is being asked for, under this approver's masks."""
        return self._send("GET", f"/v1/approvals/{segment(invocation_id)}")

    @operation
    def approve(self, invocation_id: str, *, comment: str | None = None) -> Flow[Result]:
        return self._decide(invocation_id, "approve", comment)

    @operation
    def reject(self, invocation_id: str, *, comment: str | None = None) -> Flow[Result]:
        return self._decide(invocation_id, "reject", comment)

    @operation
    def decide(self, invocation_ids: Iterable[str], decision: str, *, comment: str | None = None) -> Flow[Page]:
        """`approve` or `reject` up to 100 calls. An item has an `error` if its decision does not count."""
        body = given({"invocation_ids": list(invocation_ids), "decision": decision, "comment": comment})
        return Page.model_validate((yield from self._send("POST", "/v1/approvals", json=body)))

    @operation
    def chain(
        self, steps: Iterable[Mapping[str, Any]], *, input: Any = None, **options: Unpack[CallOptions]
    ) -> Flow[ChainResult]:
        """Run a graph of calls, and wait for its end as `call` does."""
        return self._submit("/v1/chains", ChainResult, {"steps": list(steps), "input": input}, options)

    @operation
    def script(
        self,
        code: str,
        *,
        input: Mapping[str, Any] | None = None,
        dry_run: bool = False,
        **options: Unpack[CallOptions],
    ) -> Flow[Result]:
        """Run Python that calls tools, and wait for its end as `call` does. Its id is a call's id."""
        arguments = {"code": code, "input": dict(input or {}), "dry_run": dry_run}
        return self._submit("/v1/calls", Result, {"tool": ScriptTool().name, "arguments": arguments}, options)

    def script_tool(self, **context: Unpack[Context]) -> Tool:
        """`run_script`, to give a model beside the tools that were discovered."""
        return self._bound([ScriptTool()], context)[0]

    @operation
    def get_chain(self, chain_id: str, *, wait_ms: int = 0) -> Flow[ChainResult]:
        return self._follow(f"/v1/chains/{segment(chain_id)}", ChainResult, _deadline(wait_ms), _NEEDS_NO_ANSWER)

    @operation
    def cancel_chain(self, chain_id: str) -> Flow[ChainResult]:
        return ChainResult.model_validate((yield from self._send("POST", f"/v1/chains/{segment(chain_id)}/cancel")))

    @operation
    def topology(self, chain_id: str, format: Literal["json", "svg", "mermaid"] = "json") -> Flow[Any]:
        """`{nodes, edges}` for `json`, and text for the other formats."""
        return self._send("GET", f"/v1/chains/{segment(chain_id)}/topology", params={"format": format})

    @operation
    def upload(
        self,
        content: bytes | PathLike[str],
        *,
        filename: str | None = None,
        content_type: str | None = None,
    ) -> Flow[File]:
        """Store bytes, or the file at a path. Its `handle` is then an argument. The type follows from the name."""
        if isinstance(content, PathLike):
            filename, content = filename or Path(content).name, Path(content).read_bytes()
        headers = given({"Content-Type": content_type})
        params = {"filename": filename}
        answer = yield from self._send("POST", "/v1/files", content=content, params=params, headers=headers, safe=True)
        return File.model_validate(answer)

    @operation
    def download(self, file: str) -> Flow[bytes]:
        return self._send("GET", f"/v1/files/{segment(file)}", raw=True)

    @operation
    def delete_file(self, file: str) -> Flow[None]:
        return self._send("DELETE", f"/v1/files/{segment(file)}")

    @operation
    def connections(self, /, **filters: Any) -> Flow[Page]:
        """The user's accounts at targets. An admin gets everyone's, by `tenant`, `user_id` and `target`."""
        return self._page("/v1/connections", filters)

    @operation
    def connect(self, target: str, *, return_url: str | None = None) -> Flow[str]:
        """A link for the user to open. It ends at `return_url?code=…`, or else on a page that shows the code."""
        body = given({"target": target, "return_url": return_url})
        return str((yield from self._send("POST", "/v1/connections", json=body, safe=True))["connect_url"])

    @operation
    def confirm_connection(self, code: str) -> Flow[dict[str, Any]]:
        """Call it as the user whose browser brought the code, never as one whom the request merely names."""
        return self._send("POST", "/v1/connections/confirm", json={"code": code})

    @operation
    def set_secret(self, target: str, secret: str) -> Flow[dict[str, Any]]:
        """Store the user's personal token, for a target whose `user_auth` has `type: secret`."""
        return self._send("PUT", f"/v1/connections/{segment(target)}", json={"secret": secret}, safe=True)

    @operation
    def disconnect(self, target: str, *, tenant: str | None = None, user_id: str | None = None) -> Flow[None]:
        """`tenant` and `user_id` are for an admin who removes another's."""
        whose = {"tenant": tenant, "user_id": user_id}
        return self._send("DELETE", f"/v1/connections/{segment(target)}", params=whose)

    @operation
    def session(self, session_id: str) -> Flow[dict[str, Any]]:
        """The session's requests, what each was offered, and its calls."""
        return self._send("GET", f"/v1/sessions/{segment(session_id)}")

    @operation
    def health(self) -> Flow[dict[str, Any]]:
        return self._send("GET", "/health")

    @operation
    def run_tool_call(self, tools: Iterable[Tool], tool_call: Any) -> Flow[dict[str, Any]]:
        """Run a tool call of an OpenAI, Anthropic or Gemini model, and return the answer in that provider's form.

        Only `tools` can be called. Whatever goes wrong becomes text for the model.
        """
        asked = read_tool_call(tool_call)
        offered = {tool.exported_name: tool for tool in tools}
        by_either_name = {tool.name: tool for tool in offered.values()} | offered
        if (tool := by_either_name.get(asked.name)) is None:
            return asked.reply(f"Error unknown_tool: there is no {asked.name}. Use one of: {', '.join(offered)}", True)
        if asked.arguments is None:
            return asked.reply(
                "Error invalid_arguments: they are not a JSON object. Correct them and call again.", True
            )
        return asked.reply(*(yield from self._for_model(tool, asked.arguments, renamed=asked.renamed)))

    def _for_model(self, tool: Tool, arguments: dict[str, Any], *, renamed: bool = True) -> Flow[tuple[str, bool]]:
        """The text for the model, and whether it tells of an error.

        A model repeats a call whose end it has not seen. Until it has, the same request keeps the same key.
        """
        if tool._stands_for == "browse":
            return (yield from self._browse_for_model(arguments, tool._context))
        if not (meant := browsing.meant(tool, original_arguments(tool.input_schema, arguments))):
            return browsing.NO_CALL, True
        tool, arguments = meant
        names = renaming(tool.input_schema if renamed else {})
        user = self._headers.get("X-User-Id"), tool._context.get("user")
        asked = [tool.name, arguments, user, tool._context.get("session_id")]
        digest = hashlib.sha256(json.dumps(asked, sort_keys=True, default=str).encode()).hexdigest()
        repeated = digest in self._unsettled
        key = self._unsettled.setdefault(digest, uuid4().hex)
        if len(self._unsettled) > MAX_UNSETTLED:
            self._unsettled.pop(next(iter(self._unsettled)), None)
        try:
            result = yield from Api.call.flow(self, tool.name, arguments, idempotency_key=key, **tool._context)
        except GatewayError as error:
            if error.maybe_accepted:
                return f"{describe_error(error.error, advise=False)}\nIt may have been accepted. {CHECK_AGAIN}", True
            if not repeated:
                self._unsettled.pop(digest, None)
            return describe_error(names.error(error.error)), True
        if result.status not in UNFINISHED:
            self._unsettled.pop(digest, None)
        return describe_result(names.result(result)), result.ended and not result.ok

    def _browse_for_model(self, arguments: Mapping[str, Any], context: Mapping[str, Any]) -> Flow[tuple[str, bool]]:
        asked: dict[str, Any] = {name: arguments.get(name) or None for name in browsing.ARGUMENTS}
        try:
            page = yield from Api.browse.flow(self, **asked, **context)
        except GatewayError as error:
            return describe_error(error.error), True
        return describe_browsed(page.model_dump(exclude={"tool": {"score", "example"}})), False

    def _bound(self, answers: Iterable[Any], context: Mapping[str, Any]) -> list[Tool]:
        tools = [Tool.model_validate(answer) for answer in answers]
        for tool in tools:
            tool._client, tool._context = self, given(context)
        return tools

    def _answer_model(self, tool: Tool, arguments: dict[str, Any]) -> str:
        raise NotImplementedError

    async def _answer_model_async(self, tool: Tool, arguments: dict[str, Any]) -> str:
        raise NotImplementedError

    def _page(self, path: str, filters: Mapping[str, Any]) -> Flow[Page]:
        return Page.model_validate((yield from self._send("GET", path, params=filters)))

    def _decide(self, invocation_id: str, decision: str, comment: str | None) -> Flow[Result]:
        body = given({"decision": decision, "comment": comment})
        answer = yield from self._send("POST", f"/v1/approvals/{segment(invocation_id)}", json=body)
        return Result.model_validate(answer)

    def _submit(
        self, path: str, kind: type[Outcome], body: dict[str, Any], options: Mapping[str, Any]
    ) -> Flow[Outcome]:
        body = given({"tenant_id": self.tenant_id, **body, **options})
        key, headers = body.pop("idempotency_key", None) or uuid4().hex, body.pop("headers", None)
        limit_ms = body.get("wait_ms", round(self.max_wait_s * 1000))
        deadline = _deadline(limit_ms)
        body["wait_ms"] = wait_ms = min(limit_ms, LONG_POLL_MS)
        answer = yield from self._send("POST", path, json=body, headers=headers, idempotency_key=key, wait_ms=wait_ms)
        outcome = kind.model_validate(answer)
        own_id = outcome.invocation_id if isinstance(outcome, Result) else outcome.chain_id
        return (yield from self._see_out(outcome, f"{path}/{segment(own_id)}", deadline, body.get("select")))

    def _see_out(self, outcome: Outcome, path: str, deadline: float, select: str | None = None) -> Flow[Outcome]:
        if outcome.status != Status.RUNNING or time.monotonic() >= deadline:
            return outcome
        try:
            return (yield from self._follow(path, type(outcome), deadline, (Status.RUNNING,), select))
        except Unavailable as error:
            # It was accepted, so it goes on. Raising would hide its id and invite a second call.
            outcome.warnings.append(f"It could not be followed to its end: {error}")
            return outcome

    def _follow(
        self, path: str, kind: type[Outcome], deadline: float, through: tuple[str, ...], select: str | None = None
    ) -> Flow[Outcome]:
        while True:
            asked_at = time.monotonic()
            wait_ms = max(0, min(round((deadline - asked_at) * 1000), LONG_POLL_MS))
            answer = yield from self._send("GET", path, params={"wait_ms": wait_ms, "select": select}, wait_ms=wait_ms)
            outcome = kind.model_validate(answer)
            if outcome.status not in through or time.monotonic() >= deadline:
                return outcome
            yield max(0.0, min(asked_at + MIN_POLL_S, deadline) - time.monotonic())


def _deadline(wait_ms: int) -> float:
    return time.monotonic() + wait_ms / 1000
