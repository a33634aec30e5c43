"""pydantic-ai: a call that waits is a deferred tool call, and the conversation is stored.

pip install ./sdk filelock pydantic-ai-slim     # with your provider's extra
python examples/frameworks/with_pydantic_ai.py PROVIDER:MODEL RUN_ID [QUESTION]
"""

import sys
from typing import Any

import pydantic_ai
from pydantic_ai import Agent, CallDeferred, DeferredToolRequests, DeferredToolResults
from pydantic_ai.conversation import ConversationTypeAdapter
from pydantic_ai.models import Model
from runs import Saved, main

from agent_reach import AgentRun, Tool
from agent_reach.schemas import portable_schema


def deferring_tool(tool: Tool, run: AgentRun, saved: Saved) -> pydantic_ai.Tool:
    async def call(**arguments: Any) -> str:
        reply = await run.call(tool, arguments, saved.receipts)
        if reply["waiting_for"]:
            raise CallDeferred(metadata=reply)
        # A refusal is returned too. As a `ModelRetry`, the second in a row would end the run.
        return saved.hear(reply)

    return pydantic_ai.Tool.from_schema(call, tool.exported_name, tool.description, portable_schema(tool.input_schema))


async def advance(model: str | Model, run: AgentRun, saved: Saved) -> str | None:
    tools = [deferring_tool(tool, run, saved) for tool in saved.tools]
    agent = Agent(model, tools=tools, output_type=[str, DeferredToolRequests])
    if saved.state is None:
        result = await agent.run(saved.question)
    elif ended := await run.ended(saved.waiting):
        results = DeferredToolResults(calls={call_id: saved.hear(reply) for call_id, reply in ended.items()})
        conversation = ConversationTypeAdapter.validate_json(saved.state)
        result = await agent.run(conversation=conversation, deferred_tool_results=results)
    else:
        return None
    if isinstance(result.output, str):
        return result.output
    saved.state = ConversationTypeAdapter.dump_json(result.conversation).decode()
    saved.waiting = result.output.metadata
    return None


if __name__ == "__main__":
    main(advance, *sys.argv[1:])
