"""A model hears of arguments under the names that its provider's export gave them."""

import json

from agent_reach import Tool
from agent_reach.names import exported_argument
from tests.support.backend import Answer

TOOLS = [Tool(name="find", input_schema={"type": "object", "properties": {"$skip": {"type": "integer"}}})]
SKIP = exported_argument("$skip")
ANTHROPIC = {"type": "tool_use", "id": "1", "name": "find", "input": {}}
OPENAI = {"id": "1", "function": {"name": "find", "arguments": "{}"}}


def test_the_next_page_is_told_in_the_models_names(client, backend):
    backend.on("/v1/calls", {"invocation_id": "a", "status": "succeeded", "next_page": {"$skip": 20}})
    assert json.dumps({SKIP: 20}) in client.run_tool_call(TOOLS, ANTHROPIC)["content"]
    assert json.dumps({"$skip": 20}) in client.run_tool_call(TOOLS, OPENAI)["content"]


def test_a_refusal_is_told_in_the_models_names(client, backend):
    error = {"code": "invalid_arguments", "message": "'$skip' is required.", "next": "fix_arguments"}
    backend.on("/v1/calls", Answer({"error": error}, status=422))
    assert f"'{SKIP}' is required" in client.run_tool_call(TOOLS, ANTHROPIC)["content"]
