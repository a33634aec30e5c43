"""What the conformance suite asks for by name, served with the official SDK: `python server.py PORT`.

It passes the suite alone, and knows nothing of a gateway.
"""

import base64
import json
import sys
import warnings

import anyio
import mcp_types as types
import uvicorn
from mcp import MCPDeprecationWarning, MCPError
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.server.mcpserver.prompts.base import Prompt, UserMessage

PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256))
IMAGE = types.ImageContent(data=base64.b64encode(PNG).decode(), mime_type="image/png")
Asking = str | types.InputRequiredResult

server = MCPServer("fixtures", version="1.0.0", log_level="CRITICAL")
reads = server.tool(annotations=types.ToolAnnotations(read_only_hint=True), structured_output=False)
writes = server.tool(structured_output=False)


def embedded(uri, text, mime_type="text/plain"):
    return types.EmbeddedResource(resource=types.TextResourceContents(uri=uri, mime_type=mime_type, text=text))


def form(**fields):
    return {"type": "object", "properties": {name: {"type": it} for name, it in fields.items()}, "required": [*fields]}


def question(message, **fields):
    return types.ElicitRequest(params=types.ElicitRequestFormParams(message=message, requested_schema=form(**fields)))


def said(text):
    return [types.SamplingMessage(role="user", content=types.TextContent(text=text))]


def sample(text):
    return types.CreateMessageRequest(params=types.CreateMessageRequestParams(messages=said(text), max_tokens=100))


def ask(ctx, state=None, **requests):
    """The answers as text once all have come, and the questions until then."""
    answers = ctx.input_responses or {}
    if ctx.request_state == state and requests.keys() <= answers.keys():
        return " ".join(answers[key].model_dump_json(exclude_none=True) for key in requests)
    return types.InputRequiredResult(input_requests=requests, request_state=state)


async def elicit(ctx, message, schema):
    answer = await ctx.session.elicit_form(message, schema, related_request_id=ctx.request_id)
    return f"Elicitation completed: action={answer.action}, content={json.dumps(answer.content)}"


@reads
def test_simple_text():
    """Returns text."""
    return "This is a simple text response for testing."


@reads
def test_image_content():
    """Returns an image."""
    return IMAGE


@reads
def test_audio_content():
    """Returns a sound."""
    return types.AudioContent(data=base64.b64encode(b"RIFF....WAVE").decode(), mime_type="audio/wav")


@reads
def test_embedded_resource():
    """Returns a resource."""
    return embedded("test://embedded-resource", "This is an embedded resource content.")


@reads
def test_multiple_content_types():
    """Returns text, an image and a resource."""
    return ["Three kinds:", IMAGE, embedded("test://mixed-content-resource", '{"value": 123}', "application/json")]


@reads
def test_error_handling():
    """Fails."""
    raise ToolError("This tool intentionally returns an error for testing")


@reads
async def test_tool_with_logging(ctx: Context):
    """Logs three times."""
    for words in ("Tool execution started", "Tool processing data", "Tool execution completed"):
        await ctx.info(words)
        await anyio.sleep(0.05)
    return "Logged."


@reads
async def test_logging_tool(ctx: Context):
    """Logs once."""
    await ctx.info("Working")
    return "Logged."


@reads
async def test_tool_with_progress(ctx: Context):
    """Reports its progress."""
    for done in (0, 50, 100):
        await ctx.report_progress(done, 100)
        await anyio.sleep(0.05)
    return "Done."


@writes
async def test_sampling(prompt: str, ctx: Context):
    """Asks the client's model, on the open stream."""
    answer = await ctx.session.create_message(said(prompt), max_tokens=100, related_request_id=ctx.request_id)
    return f"LLM response: {answer.content.text}"


@writes
async def test_elicitation(message: str, ctx: Context):
    """Asks the user, on the open stream."""
    return await elicit(ctx, message, form(username="string", email="string"))


@writes
async def test_elicitation_sep1034_defaults(ctx: Context):
    """Asks with a default for each type."""
    fields = {
        "name": {"type": "string", "default": "John Doe"},
        "age": {"type": "integer", "default": 30},
        "score": {"type": "number", "default": 95.5},
        "status": {"type": "string", "enum": ["active", "inactive", "pending"], "default": "active"},
        "verified": {"type": "boolean", "default": True},
    }
    return await elicit(ctx, "Are these right?", {"type": "object", "properties": fields})


@writes
async def test_elicitation_sep1330_enums(ctx: Context):
    """Asks with each kind of choice."""
    plain = {"type": "string", "enum": ["option1", "option2", "option3"]}
    titled = [{"const": f"value{number}", "title": f"Choice {number}"} for number in (1, 2, 3)]
    fields = {
        "untitledSingle": plain,
        "titledSingle": {"type": "string", "oneOf": titled},
        "legacyEnum": {"type": "string", "enum": ["opt1", "opt2", "opt3"], "enumNames": ["One", "Two", "Three"]},
        "untitledMulti": {"type": "array", "items": plain},
        "titledMulti": {"type": "array", "items": {"anyOf": titled}},
    }
    return await elicit(ctx, "Choose.", {"type": "object", "properties": fields})


@writes
def test_input_required_result_elicitation(ctx: Context) -> Asking:
    """Asks for a name."""
    return ask(ctx, user_name=question("What is your name?", name="string"))


@reads
def test_streaming_elicitation(ctx: Context) -> Asking:
    """Asks for a word."""
    return ask(ctx, word=question("Which word?", word="string"))


@writes
def test_input_required_result_sampling(ctx: Context) -> Asking:
    """Asks the client's model."""
    return ask(ctx, capital_question=sample("What is the capital of France?"))


@writes
def test_input_required_result_list_roots(ctx: Context) -> Asking:
    """Asks for the client's roots."""
    return ask(ctx, client_roots=types.ListRootsRequest())


@writes
def test_input_required_result_request_state(ctx: Context) -> Asking:
    """Asks, and wants its state back."""
    answer = ask(ctx, "asked", confirm=question("Please confirm", ok="boolean"))
    return f"state-ok {answer}" if isinstance(answer, str) else answer


@writes
def test_input_required_result_tampered_state(ctx: Context) -> Asking:
    """Asks, with a state that the SDK seals."""
    return ask(ctx, "asked", confirm=question("Please confirm", ok="boolean"))


@writes
def test_input_required_result_multiple_inputs(ctx: Context) -> Asking:
    """Asks three things at once."""
    name, greeting = question("What is your name?", name="string"), sample("Generate a greeting")
    return ask(ctx, "asked", user_name=name, greeting=greeting, client_roots=types.ListRootsRequest())


@writes
def test_input_required_result_multi_round(ctx: Context) -> Asking:
    """Asks twice."""
    if ctx.request_state != "second":
        first = ask(ctx, "first", step1=question("Step 1: What is your name?", name="string"))
        if not isinstance(first, str):
            return first
    return ask(ctx, "second", step2=question("Step 2: What is your favorite color?", color="string"))


@writes
def test_input_required_result_capabilities(ctx: Context) -> Asking:
    """Asks whatever the client can answer."""
    requests = {"elicitation": question("What is your name?", name="string"), "sampling": sample("Say hello")}
    return ask(ctx, **{kind: it for kind, it in requests.items() if getattr(ctx.client_capabilities, kind) is not None})


@reads
def test_missing_capability(ctx: Context) -> Asking:
    """Cannot do without the client's model."""
    if ctx.client_capabilities.sampling is None:
        needed = {"requiredCapabilities": {"sampling": {}}}
        raise MCPError(types.MISSING_REQUIRED_CLIENT_CAPABILITY, "This tool needs sampling.", needed)
    return ask(ctx, hello=sample("Say hello"))


@server.tool()
def passing_tool():
    """Comes and goes."""
    return "Here."


@server.prompt()
def passing_prompt():
    """Comes and goes."""
    return "Here."


@writes
async def test_trigger_tool_change(ctx: Context):
    """Takes a tool away, or brings it back."""
    if any(tool.name == "passing_tool" for tool in await server.list_tools()):
        server.remove_tool("passing_tool")
    else:
        server.add_tool(passing_tool)
    await ctx.notify_tools_changed()
    return "Changed."


@writes
async def test_trigger_prompt_change(ctx: Context):
    """Takes a prompt away, or brings it back."""
    if any(prompt.name == "passing_prompt" for prompt in await server.list_prompts()):
        server.remove_prompt("passing_prompt")
    else:
        server.add_prompt(Prompt.from_function(passing_prompt))
    await ctx.notify_prompts_changed()
    return "Changed."


@server.resource("test://static-text", mime_type="text/plain")
def static_text():
    """Some text."""
    return "This is the content of the static text resource."


@server.resource("test://static-binary", mime_type="image/png")
def static_binary():
    """A picture."""
    return PNG


@server.resource("test://watched-resource", mime_type="text/plain")
def watched_resource():
    """Text to subscribe to."""
    return "Watched."


@server.resource("test://template/{id}/data", mime_type="application/json")
def template_data(id: str):
    """The data of an id."""
    return json.dumps({"id": id, "templateTest": True, "data": f"Data for ID: {id}"})


@server.prompt()
def test_simple_prompt():
    """Takes no arguments."""
    return "This is a simple prompt for testing."


@server.prompt()
def test_prompt_with_arguments(arg1: str, arg2: str):
    """Takes two arguments."""
    return f"Prompt with arguments: arg1='{arg1}', arg2='{arg2}'"


@server.prompt()
def test_prompt_with_embedded_resource(resourceUri: str):
    """Holds a resource."""
    return [UserMessage(embedded(resourceUri, "Embedded resource content.")), UserMessage("Please process it.")]


@server.prompt()
def test_prompt_with_image():
    """Holds an image."""
    return [UserMessage(IMAGE), UserMessage("Please analyze the image above.")]


@server.prompt()
def test_input_required_result_prompt(ctx: Context):
    """Asks for its context."""
    return ask(ctx, user_context=question("What context should the prompt use?", context="string"))


@server.completion()
async def complete(ref, argument, context):
    return types.Completion(values=[word for word in ("paris", "park", "party") if word.startswith(argument.value)])


async def accept(context, params):
    return types.EmptyResult()


# `MCPServer` has no public way to take these requests of the 2025 revisions.
for method, params in {
    "logging/setLevel": types.SetLevelRequestParams,
    "resources/subscribe": types.SubscribeRequestParams,
    "resources/unsubscribe": types.UnsubscribeRequestParams,
}.items():
    server._lowlevel_server.add_request_handler(method, params, accept)

if __name__ == "__main__":
    warnings.simplefilter("ignore", MCPDeprecationWarning)
    uvicorn.run(server.streamable_http_app(), host="127.0.0.1", port=int(sys.argv[1]), log_level="error")
