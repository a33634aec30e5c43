"""Runs a file of examples/frameworks as its own `__main__`, with a scripted model in place of a model's name.

`recipes.py RECIPE TURNS ARGUMENTS...`: each of TURNS is a list of `[tool, arguments]` that the model asks for at once.
Then it answers with all that the tools told it, as a JSON list in the order of asking. Like a real model, it remembers
nothing but its messages, and gives each request a new id. In arguments, `LAST_ID` is the last call id that it heard.
"""

import json
import re
import runpy
import sys
from pathlib import Path
from uuid import uuid4

ROOT = Path(__file__).parents[3]
EXAMPLES = ROOT / "examples" / "frameworks"
RECIPE, TURNS = sys.argv[1], json.loads(sys.argv[2])


def next_turn(offered, results):
    """`results` maps ids to texts. Gives the `(id, tool, arguments as text)` to ask for, and the final answer."""
    heard, asked = [text for _, text in sorted(results.items())], 0
    for turn in TURNS:
        if asked == len(heard):
            assert {name for name, _ in turn} <= set(offered), offered
            return [
                (f"call_{asked + n:02}_{uuid4().hex}", name, written(it, heard)) for n, (name, it) in enumerate(turn)
            ], ""
        asked += len(turn)
    assert asked == len(heard), heard
    return [], json.dumps(heard)


def written(arguments, heard):
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return text.replace("LAST_ID", re.findall(r"Call (\w+) has", " ".join(heard))[-1]) if "LAST_ID" in text else text


def openai_agents():
    from agents import set_tracing_disabled
    from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call

    set_tracing_disabled(True)

    def respond(request):
        results = {item["call_id"]: str(item["output"]) for item in request.input if "output" in item}
        calls, answer = next_turn([tool.name for tool in request.tools], results)
        return [function_call(name, text, call_id=id) for id, name, text in calls] or [assistant_message(answer)]

    return ScriptedModel([ModelStep.respond(respond) for _ in range(len(TURNS) + 1)])


def pydantic_ai():
    from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
    from pydantic_ai.models.function import FunctionModel

    def respond(messages, info):
        parts = [part for message in messages if message.kind == "request" for part in message.parts]
        results = {part.tool_call_id: str(part.content) for part in parts if hasattr(part, "tool_call_id")}
        calls, answer = next_turn([tool.name for tool in info.function_tools], results)
        return ModelResponse([ToolCallPart(name, text, id) for id, name, text in calls] or [TextPart(answer)])

    return FunctionModel(respond)


def langgraph():
    from langchain_core.language_models import BaseChatModel
    from langchain_core.messages import AIMessage
    from langchain_core.outputs import ChatGeneration, ChatResult
    from langchain_core.utils.function_calling import convert_to_openai_tool

    class Model(BaseChatModel):
        _llm_type = "scripted"

        def bind_tools(self, tools, **_):
            return self.bind(offered=[convert_to_openai_tool(tool)["function"]["name"] for tool in tools])

        def _generate(self, messages, stop=None, run_manager=None, *, offered):
            calls, answer = next_turn(offered, {it.tool_call_id: it.content for it in messages if it.type == "tool"})
            asked = [{"id": id, "name": name, "args": json.loads(text)} for id, name, text in calls]
            return ChatResult(generations=[ChatGeneration(message=AIMessage(answer, tool_calls=asked))])

    return Model()


sys.path[:0] = [str(EXAMPLES), str(ROOT / "sdk")]
models = {"openai_agents": openai_agents, "pydantic_ai": pydantic_ai, "langgraph": langgraph}
sys.argv[1:3] = [models[RECIPE.split("_", 1)[1]]()]
runpy.run_path(str(EXAMPLES / f"{RECIPE}.py"), run_name="__main__")
