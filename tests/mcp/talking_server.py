"""A server on the official SDK that reports, asks and makes tasks: `python talking_server.py FOLDER REVISION` on stdio.

It notes what reaches it in `heard.jsonl` in its folder. A tool that is told to `hold` waits for a file of that name.
"""

import json
import sys
from pathlib import Path

import anyio
import mcp_types as types
from mcp.server.lowlevel import Server
from mcp.server.sse import SseServerTransport
from mcp.server.stdio import stdio_server
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, PromptsListChanged, ResourceUpdated
from mcp.shared.exceptions import MCPError
from mcp.shared.message import ServerMessageMetadata, SessionMessage

TASKS = "io.modelcontextprotocol/tasks"
FORM = {"message": "Sure?", "requestedSchema": {"type": "object", "properties": {"sure": {"type": "boolean"}}}}
PAGE = {"mode": "url", "message": "Sign in.", "url": "https://shop.example/in", "elicitationId": "e1"}
QUESTIONS = {
    "form": (types.ElicitRequest, types.ElicitResult, {"method": "elicitation/create", "params": FORM}),
    "url": (types.ElicitRequest, types.ElicitResult, {"method": "elicitation/create", "params": PAGE}),
    "roots": (types.ListRootsRequest, types.ListRootsResult, {"method": "roots/list"}),
    "sampling": (
        types.CreateMessageRequest,
        types.CreateMessageResult,
        {"method": "sampling/createMessage", "params": {"messages": [], "maxTokens": 5}},
    ),
}
TOOLS = ("report", "ask", "wait", "sign_in", "come_back", "change", "job", "offered")


def said(value, **more):
    return {"resultType": "complete", "content": [{"type": "text", "text": json.dumps(value)}], **more}


class Talker:
    def __init__(self, folder, modern):
        self.folder, self.modern = Path(folder), modern
        self.bus, self.jobs = InMemorySubscriptionBus(), {}
        self.server = Server(
            "talker",
            on_list_tools=self._list,
            on_call_tool=self._call,
            on_subscribe_resource=self._subscription,
            on_unsubscribe_resource=self._subscription,
            on_subscriptions_listen=ListenHandler(self.bus),
        )
        self.server.middleware.append(self._before)

    def note(self, *what):
        with (self.folder / "heard.jsonl").open("a") as file:
            file.write(json.dumps(what) + "\n")

    def heard(self, kind):
        path = self.folder / "heard.jsonl"
        notes = map(json.loads, path.read_text().split("\n")[:-1] if path.exists() else ())
        return [what for first, what in notes if first == kind]

    def release(self, name):
        (self.folder / name).touch()

    async def _hold(self, name):
        while name and not (self.folder / name).exists():
            await anyio.sleep(0.01)

    async def _before(self, context, call_next):
        params = context.params or {}
        if context.method == "initialize" and self.modern:
            raise MCPError(types.UNSUPPORTED_PROTOCOL_VERSION, "Only 2026.")
        if context.method == "tools/call" and params["name"] == "job":
            return self._start_job(params)
        if context.method.startswith("tasks/"):
            return await self._about_job(context, params)
        return await call_next(context)

    async def _list(self, context, params):
        tools = [{"name": name, "inputSchema": {"type": "object"}} for name in TOOLS]
        tools[TOOLS.index("job")]["execution"] = {"taskSupport": "required"}
        return types.ListToolsResult.model_validate({"tools": tools})

    async def _subscription(self, context, params):
        self.note(context.method, params.uri)
        return types.EmptyResult()

    async def _call(self, context, params):
        arguments = params.arguments or {}
        self.note("resumed" if params.request_state else "called", arguments.get("tag"))
        try:
            await self._hold(arguments.get("hold"))
            return await getattr(self, params.name)(context, params, arguments)
        except anyio.get_cancelled_exc_class():
            self.note("cancelled", arguments.get("tag"))
            raise

    async def wait(self, context, params, arguments):
        return said("done")

    async def offered(self, context, params, arguments):
        return said(context.session.client_capabilities.model_dump(exclude_none=True))

    async def report(self, context, params, arguments):
        await context.session.report_progress(1, 2, arguments["tag"])
        line = types.LoggingMessageNotificationParams(level="info", logger="shop", data=arguments["tag"])
        await context.session.send_notification(types.LoggingMessageNotification(params=line), context.request_id)
        return said("done")

    async def ask(self, context, params, arguments):
        request, result, question = QUESTIONS[arguments.get("by", "form")]
        if self.modern and params.request_state != "asked":
            return {"resultType": "input_required", "inputRequests": {"q": question}, "requestState": "asked"}
        if self.modern:
            answer = params.input_responses["q"]
        else:
            related = None if arguments.get("aside") else ServerMessageMetadata(related_request_id=context.request_id)
            answer = await context.session.send_request(request.model_validate(question), result, metadata=related)
        return said(answer.model_dump(mode="json", exclude_none=True))

    async def sign_in(self, context, params, arguments):
        if not (self.folder / "signed-in").exists():
            raise MCPError(types.URL_ELICITATION_REQUIRED, "Sign in first.", {"elicitations": [PAGE]})
        return said("done")

    async def come_back(self, context, params, arguments):
        return said("done") if params.request_state else {"resultType": "input_required", "requestState": "later"}

    async def change(self, context, params, arguments):
        for uri in ("shop://other", "shop://stock"):
            await (
                self.bus.publish(ResourceUpdated(uri)) if self.modern else context.session.send_resource_updated(uri)
            )
        await (self.bus.publish(PromptsListChanged()) if self.modern else context.session.send_prompt_list_changed())
        return said("done")

    def _start_job(self, params):
        """The SDK leaves tasks to its users."""
        offered = params["_meta"].get(types.CLIENT_CAPABILITIES_META_KEY, {}).get("extensions", {})
        if not (TASKS in offered if self.modern else "task" in params):
            raise MCPError(types.METHOD_NOT_FOUND, "This tool runs only as a task.")
        self.note("called", params["arguments"].get("tag"))
        task = {"taskId": f"job-{len(self.jobs)}", "status": "working"}
        self.jobs[task["taskId"]] = dict(params["arguments"])
        return {"resultType": "task", **task} if self.modern else {"task": task}

    async def _about_job(self, context, params):
        if (job := self.jobs.get(params["taskId"])) is None:
            raise MCPError(types.INVALID_PARAMS, "No such task.")
        if context.request is not None and self.modern:
            assert context.request.headers["mcp-name"] == params["taskId"]
        waits = "by" in job and "answer" not in job
        if context.method == "tasks/cancel":
            self.note("cancelled", job.get("tag"))
        elif context.method == "tasks/update":
            job["answer"] = params["inputResponses"]["q"]
            self.note("answered", job["answer"])
        elif context.method == "tasks/result":
            if waits:
                meta = {"io.modelcontextprotocol/related-task": {"taskId": params["taskId"]}}
                question = types.ElicitRequest.model_validate({"params": {**FORM, "_meta": meta}})
                related = ServerMessageMetadata(related_request_id=context.request_id)
                answer = await context.session.send_request(question, types.ElicitResult, metadata=related)
                job["answer"] = answer.model_dump(exclude_none=True)
                self.note("answered", job["answer"])
            return said(job.get("answer", "done"), isError=job.get("fails", False))
        elif "hold" in job and not (self.folder / job["hold"]).exists():
            return {"status": "working", "statusMessage": "Counting."}
        elif waits:
            return {
                "status": "input_required",
                **({"inputRequests": {"q": QUESTIONS[job["by"]][2]}} if self.modern else {}),
            }
        else:
            result = said(job.get("answer", "done"), isError=job.get("fails", False))
            return {"status": "completed", **({"result": result} if self.modern else {})}
        return {}

    def sse_app(self):
        transport = SseServerTransport("/messages/")

        async def app(scope, receive, send):
            self.note(scope["method"], dict(scope["headers"]).get(b"authorization", b"").decode())
            if scope["method"] == "POST":
                await transport.handle_post_message(scope, receive, send)
                return
            async with transport.connect_sse(scope, receive, send) as streams:
                await self.server.run(*streams, self.server.create_initialization_options())

        return app

    async def serve_stdio(self):
        async with stdio_server() as (read, write):
            if self.modern:
                # The SDK would take a handshake as the choice of 2025.
                hello = (await read.receive()).message
                error = types.ErrorData(code=types.UNSUPPORTED_PROTOCOL_VERSION, message="Only 2026.")
                await write.send(SessionMessage(types.JSONRPCError(jsonrpc="2.0", id=hello.id, error=error)))
            await self.server.run(read, write, self.server.create_initialization_options())


if __name__ == "__main__":
    anyio.run(Talker(sys.argv[1], sys.argv[2] == "2026").serve_stdio)
