"""`tools/list` and `tools/call`, on the same services as REST."""

import asyncio
import time
from collections.abc import Container, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import mcp_types as types
from mcp import MCPError
from mcp.shared.inbound import validate_mcp_param_headers
from pydantic import BaseModel, ValidationError

from agent_reach import Result, Status
from agent_reach.names import REWRITTEN, Renaming
from app.mcp import builtin_tools, elicitation, results
from app.mcp.address import lists_all, longest_wait_ms
from app.mcp.browsing import of_browsed
from app.mcp.clients import Context, asks_for_task, is_2025
from app.mcp.driver import Driver
from app.mcp.files import add_files
from app.mcp.listing import AS_THEY_ARE, own_name, page_of, promised_output, renaming_of, schema_with_headers
from app.mcp.output_schemas import keep_promise, without_structure
from app.services.calls import Input
from app.services.chains import Chains
from app.services.files import FileAccess
from app.services.tools import Tools
from core.auth.identity import Caller
from core.base.errors import InvalidArguments, InvalidRequest, ReachError, Unavailable, describe
from core.calls.admission import Origin
from core.calls.requests import CallRequest, ChainRequest, RequestContext, ScriptRequest
from core.catalog.live import LiveCatalog
from core.discovery.browsing import BrowseRequest
from core.discovery.messages import DiscoverRequest
from core.store.database import StoreDown

Model = TypeVar("Model", bound=BaseModel)

META_PREFIX = "agent-reach/"
KEY = "idempotency_key"
_KEY_SPELLINGS = (KEY, "idempotency-key")
_STATED = (*RequestContext.model_fields, KEY)
_FROM_HEADERS = {"x-session-id": "session_id", "x-request-id": "request_id"}
# A search leaves no handle to follow, so under a shorter limit none would ever be answered.
_LEAST_SEARCH_MS = 1000
_CONNECTED_YET_MS = 1000


@dataclass(frozen=True)
class Asking:
    caller: Caller
    origin: Origin
    # What the client's program says of the request, in headers and `_meta`. It overrules the model.
    stated: dict[str, Any]
    # From the address. It overrules them both.
    longest_wait_ms: int | None = None
    # Its model knows arguments by their listed names.
    lists_all: bool = False

    def read(self, model: type[Model], arguments: Mapping[str, Any]) -> tuple[Model, Origin]:
        fields, key = _split_key(arguments)
        fields |= {name: it for name, it in self.stated.items() if name in model.model_fields}
        key = self.stated.get(KEY, key)
        if not isinstance(key, str | int | None):
            raise InvalidRequest(f"{KEY}: should be text.")
        try:
            request = model.model_validate(fields)
        except ValidationError as error:
            raise InvalidRequest(describe(error.errors())) from None
        if self.longest_wait_ms is not None and "wait_ms" in model.model_fields:
            asked_ms = dict(request)["wait_ms"]
            if asked_ms is None or asked_ms > self.longest_wait_ms:
                request = request.model_copy(update={"wait_ms": self.longest_wait_ms})
        # `replace` keeps the very list `carried`, in which the door looks for the writes that it has answered.
        return request, self.origin if key in (None, "") else replace(self.origin, idempotency_key=str(key))


class Handlers:
    def __init__(
        self, live: LiveCatalog, tools: Tools, driver: Driver, chains: Chains, files: FileAccess, public_url: str | None
    ) -> None:
        self._files, self._public_url = files, public_url
        self.driver = driver
        self._live, self._tools, self._calls = live, tools, driver.calls
        self._chains = replace(chains, calls=self._calls)
        self._builtin = {
            builtin_tools.SEARCH: self._search,
            builtin_tools.BROWSE: self._browse,
            builtin_tools.CALL: self._call,
            builtin_tools.CHAIN: self._chain,
            builtin_tools.SCRIPT: self._script,
            builtin_tools.RESULT: self._result,
            builtin_tools.CANCEL: self._cancel,
            builtin_tools.ANSWER: self._give_input,
        }

    async def list_tools(self, context: Context, params: types.PaginatedRequestParams | None) -> types.ListToolsResult:
        assert context.request
        may_ask = any(target.type == "mcp" for target in self._live.current.targets.values())
        answering = [builtin_tools.ANSWERING] if may_ask else []
        if not lists_all(context.request):
            scripting = [builtin_tools.SCRIPTING] if self._calls.admission.planner.runs_scripts else []
            return types.ListToolsResult(tools=[*builtin_tools.FIXED, *scripting, *answering])
        asking = asking_of(context)
        try:
            stated, _ = asking.read(RequestContext, {})
            catalog, _, allowed = self._tools.visible(asking.caller, stated.user)
        except ReachError as refusal:
            raise MCPError(code=types.INVALID_REQUEST, message=refusal.message) from None
        page = await page_of(catalog, allowed, cursor := params.cursor if params else None)
        page.tools += [] if cursor else answering
        return page

    async def call_tool(
        self, context: Context, params: types.CallToolRequestParams
    ) -> types.CallToolResult | types.InputRequiredResult | dict[str, Any]:
        assert context.request
        asking, direct = asking_of(context), params.name not in self._builtin
        if direct and asking.lists_all and not is_2025(context):
            self._check_headers(context, asking, params)

        async def make(origin: Origin) -> types.CallToolResult:
            attended = replace(asking, origin=origin)
            if target := self.driver.states.being_connected(context):
                return await self._run_when_connected(attended, params, target)
            return await self._run(attended, params.name, params.arguments or {})

        # A model that says how long to wait is not kept longer.
        timed = not direct and "wait_ms" in (params.arguments or {})
        answer = await self.driver.drive(
            context,
            make,
            lambda result: self._shown(asking, result, direct=direct),
            origin=asking.origin,
            timed=timed,
            may_be_task=direct or params.name in (builtin_tools.CALL, builtin_tools.CHAIN, builtin_tools.SCRIPT),
        )
        if not isinstance(answer, types.CallToolResult):
            return answer
        if answer.is_error and (question := elicitation.offer(context, answer, self.driver.states)):
            return question
        if answer.is_error and direct:
            elicitation.require_abilities(context, answer)
        if answer.is_error and not answer.meta and asks_for_task(context):
            # A refusal makes no call, so there is no task, and its client can read no other result.
            raise MCPError(code=types.INVALID_PARAMS, message=results.text_of(answer), data=answer.structured_content)
        catalog = self._live.current
        if direct and answer.is_error and promised_output(catalog, own_name(catalog, params.name)):
            answer = without_structure(answer)
        return await self._with_files(context, asking, answer)

    async def task_result(self, context: Context, result: Result) -> types.CallToolResult:
        asking = asking_of(context)
        return await self._with_files(context, asking, await self._shown(asking, result, direct=asking.lists_all))

    async def _with_files(self, context: Context, asking: Asking, answer: types.CallToolResult) -> types.CallToolResult:
        assert context.request
        if described := results.files_of(answer):
            base_url = self._public_url or str(context.request.base_url)
            await add_files(answer, described, self._files, asking.caller, base_url)
        return answer

    async def _shown(
        self, asking: Asking, result: Result, *, direct: bool = False, selected: bool = False
    ) -> types.CallToolResult:
        try:
            row = await self._calls.readable(asking.caller, result.invocation_id)
            # A chain from the configuration is a tool, and answers like one.
            if row.outline and not (row.is_script or row.tool in self._live.current.chains or selected):
                return results.of_chain(await self._chains.get(asking.caller, row.id, 0, asking.origin))
        except StoreDown:
            # The call is accepted, so this must not look like a refusal.
            return results.of_result(result, direct=direct)
        return await self._of_result(row.tool, self._names(asking, row.tool).result(result), direct=direct)

    async def _of_result(self, tool: str, result: Result, *, direct: bool) -> types.CallToolResult:
        answer = results.of_result(result, direct=direct)
        if direct and (schema := promised_output(self._live.current, tool)):
            await keep_promise(answer, result, schema)
        return answer

    def _check_headers(self, context: Context, asking: Asking, params: types.CallToolRequestParams) -> None:
        """A proxy may have judged the call by its `Mcp-Param-*` headers, so they must agree with its arguments."""
        assert context.request
        catalog = self._live.current
        if schema := schema_with_headers(catalog, name := own_name(catalog, params.name)):
            wrong = validate_mcp_param_headers(schema, params.arguments or {}, context.request.headers)
            # Whoever may not see the tool is told only that, by the call.
            with suppress(ReachError):
                if wrong and name in self._tools.visible(asking.caller, asking.read(RequestContext, {})[0].user)[2]:
                    raise MCPError(code=wrong.code, message=wrong.message)

    async def _run_when_connected(
        self, asking: Asking, params: types.CallToolRequestParams, target: str
    ) -> types.CallToolResult:
        """The user is still in their browser. A refused call has done nothing, so it is tried until they are back."""
        left_ms = builtin_tools.WAIT_MS if asking.longest_wait_ms is None else asking.longest_wait_ms
        end = time.monotonic() + min(left_ms, builtin_tools.WAIT_MS) / 1000
        while True:
            left_ms = max(0, round((end - time.monotonic()) * 1000))
            answer = await self._run(replace(asking, longest_wait_ms=left_ms), params.name, params.arguments or {})
            if elicitation.link_in(answer).get("connection") != target or left_ms <= _CONNECTED_YET_MS:
                return answer
            await asyncio.sleep(_CONNECTED_YET_MS / 1000)

    async def _run(self, asking: Asking, tool: str, arguments: dict[str, Any]) -> types.CallToolResult:
        try:
            if handle := self._builtin.get(tool):
                # Models fill optional arguments with null or "", and send objects as text.
                given = {
                    name: builtin_tools.unquoted(value) if name in ("arguments", "user", "steps", "content") else value
                    for name, value in arguments.items()
                    if value is not None and value != ""
                }
                return await handle(asking, given)
            return await self._direct(asking, tool, arguments)
        except ReachError as refusal:
            return results.of_refusal(refusal)

    async def _direct(self, asking: Asking, name: str, arguments: dict[str, Any]) -> types.CallToolResult:
        fields = {
            "tool": own_name(self._live.current, name),
            "arguments": arguments,
            "wait_ms": builtin_tools.WAIT_MS,
        }
        return await self._answer(asking, self._with_own_arguments(fields), direct=True)

    async def _answer(self, asking: Asking, fields: dict[str, Any], *, direct: bool = False) -> types.CallToolResult:
        request, origin = asking.read(CallRequest, self._key_lifted(fields))
        names = self._names(asking, request.tool)
        try:
            result = await self._calls.submit(asking.caller, request, origin)
        except ReachError as refusal:
            return results.of_refusal(refusal, names)
        return await self._of_result(request.tool, names.result(result), direct=direct)

    async def _search(self, asking: Asking, arguments: dict[str, Any]) -> types.CallToolResult:
        request, _ = asking.read(DiscoverRequest, _renamed(arguments, "query", "task"))
        limit_s = None if asking.longest_wait_ms is None else max(asking.longest_wait_ms, _LEAST_SEARCH_MS) / 1000
        search = asyncio.ensure_future(self._tools.discover(asking.caller, request, over_mcp=True))
        # It is left to end, so that it notes a model that is down, and the next search does without.
        search.add_done_callback(lambda done: done.cancelled() or done.exception())
        if not (await asyncio.wait([search], timeout=limit_s))[0]:
            raise Unavailable("The search takes longer than this connection waits.", retry_after_ms=1000)
        return results.of_search(search.result())

    async def _browse(self, asking: Asking, arguments: dict[str, Any]) -> types.CallToolResult:
        # A model that was told to state a session does so everywhere.
        given = {name: it for name, it in arguments.items() if name not in ("session_id", "request_id")}
        request, _ = asking.read(BrowseRequest, self._owned(_renamed(given, "name", "tool")))
        return await asyncio.to_thread(of_browsed, await self._tools.browse(asking.caller, request), request.cursor)

    async def _call(self, asking: Asking, arguments: dict[str, Any]) -> types.CallToolResult:
        fields = self._owned({"wait_ms": builtin_tools.WAIT_MS, **_renamed(arguments, "name", "tool")})
        return await self._answer(asking, fields)

    async def _chain(self, asking: Asking, arguments: dict[str, Any]) -> types.CallToolResult:
        fields = {"wait_ms": builtin_tools.WAIT_MS, **arguments}
        if isinstance(steps := fields.get("steps"), list):
            fields["steps"] = [self._owned(step) for step in steps]
        return results.of_chain(await self._chains.submit(asking.caller, *asking.read(ChainRequest, fields)))

    async def _script(self, asking: Asking, arguments: dict[str, Any]) -> types.CallToolResult:
        request, origin = asking.read(ScriptRequest, {"wait_ms": builtin_tools.WAIT_MS, **arguments})
        return results.of_result(await self._calls.submit(asking.caller, request, origin))

    async def _result(self, asking: Asking, arguments: dict[str, Any]) -> types.CallToolResult:
        asked, _ = asking.read(builtin_tools.FollowUp, arguments)
        calls, call_id = self._calls, asked.invocation_id
        result = await calls.get(asking.caller, call_id, asked.wait_ms, asking.origin, select=asked.select)
        # A model may send an offset of 0 for a result that was never cut.
        if asked.offset is not None and result.truncated:
            page = await calls.page(asking.caller, call_id, asked.offset, select=asked.select)
            return results.of_page(call_id, asked.offset, page, asked.select)
        return await self._shown(asking, result, selected=bool(asked.select))

    async def _give_input(self, asking: Asking, arguments: dict[str, Any]) -> types.CallToolResult:
        asked, _ = asking.read(builtin_tools.Answer, arguments)
        given = Input(**asked.model_dump(exclude={"invocation_id"}))
        result = await self._calls.give_input(asking.caller, asked.invocation_id, given, asking.origin)
        return await self._shown(asking, result)

    async def _cancel(self, asking: Asking, arguments: dict[str, Any]) -> types.CallToolResult:
        asked, _ = asking.read(builtin_tools.Handle, arguments)
        result = await self._calls.cancel(asking.caller, asked.invocation_id)
        answer = results.of_result(result)
        answer.is_error = result.ended and result.status != Status.CANCELLED
        if answer.is_error:
            answer.content.insert(0, types.TextContent(text="Nothing was cancelled: the call had already ended."))
        return answer

    def _key_lifted(self, fields: dict[str, Any]) -> dict[str, Any]:
        """With a key that is among the tool's arguments moved beside them, unless one is there already."""
        name, arguments = fields.get("tool"), fields.get("arguments")
        if not isinstance(name, str) or not isinstance(arguments, dict):
            return fields
        tool = self._live.current.tools.get(name)
        others, inner = _split_key(arguments, tool.input_schema.get("properties", ()) if tool else ())
        fields, outer = _split_key(fields)
        return {**fields, "arguments": type(arguments)(others), KEY: inner if outer is None else outer}

    def _owned(self, fields: Any) -> Any:
        """With the listed names of the tool and its arguments turned into the catalog's."""
        catalog = self._live.current
        if not isinstance(fields, dict):
            return fields
        if isinstance(name := fields.get("tool"), str) and name not in catalog.tools:
            fields = {**fields, "tool": own_name(catalog, name)}
        fields = self._with_own_arguments(fields)
        return {**fields, "compensate": self._owned(fields["compensate"])} if "compensate" in fields else fields

    def _with_own_arguments(self, fields: dict[str, Any]) -> dict[str, Any]:
        name, arguments = fields.get("tool"), builtin_tools.unquoted(fields.get("arguments"))
        if not (isinstance(name, str) and isinstance(arguments, dict) and any(map(REWRITTEN.fullmatch, arguments))):
            return fields
        own = renaming_of(self._live.current, name).restored(arguments)
        if len(own) < len(arguments):
            raise InvalidArguments("An argument is given twice, under its listed name and under its own.")
        return {**fields, "arguments": type(arguments)(own)}

    def _names(self, asking: Asking, tool: str) -> Renaming:
        return renaming_of(self._live.current, tool) if asking.lists_all else AS_THEY_ARE


def asking_of(context: Context) -> Asking:
    assert context.request
    state, meta = context.request.scope["state"], (context.params or {}).get("_meta") or {}
    origin: Origin = state["origin"]
    stated = {name: origin.headers[header] for header, name in _FROM_HEADERS.items() if origin.headers.get(header)}
    if meta:
        stated |= {name: meta[META_PREFIX + name] for name in _STATED if META_PREFIX + name in meta}
        if isinstance(trace := meta.get("traceparent"), str):
            origin = replace(origin, headers={**origin.headers, "traceparent": trace})
    return Asking(state["caller"], origin, stated, longest_wait_ms(context.request), lists_all(context.request))


def _split_key(fields: Mapping[str, Any], declared: Container[str] = ()) -> tuple[dict[str, Any], Any]:
    """The other fields, and the idempotency key however it is spelt. A `declared` name is the tool's own."""
    others = {name: it for name, it in fields.items() if name.lower() not in _KEY_SPELLINGS or name in declared}
    return others, next((it for name, it in fields.items() if name not in others and it not in (None, "")), None)


def _renamed(arguments: dict[str, Any], other: str, name: str) -> dict[str, Any]:
    """Takes the word that other gateways have taught models to use."""
    return arguments if name in arguments else {name if key == other else key: it for key, it in arguments.items()}
