"""LangGraph: a call that waits is an `interrupt`, and the checkpointer stores the run.

pip install ./sdk filelock langchain langgraph-checkpoint-sqlite     # and your provider's package
python examples/frameworks/with_langgraph.py PROVIDER:MODEL RUN_ID [QUESTION]
"""

import sys
from collections.abc import Callable
from typing import Any

from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware, ToolCallRequest, wrap_tool_call
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import ToolMessage
from langchain_core.tools import StructuredTool
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.func import task
from langgraph.types import Command, interrupt
from runs import Saved, file_of, main

from agent_reach import AgentRun, Tool, ToolReply
from agent_reach.schemas import portable_schema


def through_gateway(tools: dict[str, Tool], run: AgentRun) -> AgentMiddleware:
    # A resumed node runs again from its top, but a task that has ended gives its stored result.
    @task
    async def send(name: str, arguments: dict[str, Any], receipts: list[str]) -> ToolReply:
        return await run.call(tools[name], arguments, receipts)

    @wrap_tool_call
    async def call(request: ToolCallRequest, handler: Callable) -> ToolMessage:
        asked = request.tool_call
        if asked["name"] not in tools:
            return await handler(request)
        # Receipts ride on the messages, so that each checkpoint has just those of its own past.
        receipts = [message.artifact for message in request.state["messages"] if message.type == "tool"]
        reply = await send(asked["name"], asked["args"], receipts)
        if reply["waiting_for"]:
            reply = interrupt(reply)
        return ToolMessage(reply["text"], artifact=reply["receipt"], name=asked["name"], tool_call_id=asked["id"])

    return call


async def advance(model: str | BaseChatModel, run: AgentRun, saved: Saved) -> str | None:
    tools = {tool.exported_name: tool for tool in saved.tools}
    offered = [
        StructuredTool(name=name, description=tool.description, args_schema=portable_schema(tool.input_schema))
        for name, tool in tools.items()
    ]
    thread = {"configurable": {"thread_id": saved.id}}
    async with AsyncSqliteSaver.from_conn_string(str(file_of(saved.id, "sqlite"))) as checkpointer:
        agent = create_agent(model, offered, middleware=[through_gateway(tools, run)], checkpointer=checkpointer)
        start = None if (await agent.aget_state(thread)).values else {"messages": [("user", saved.question)]}
        # None goes on from the last checkpoint. With "sync", a model's request is stored before it is carried out.
        state = await agent.ainvoke(start, thread, durability="sync")
        while pauses := state.get("__interrupt__"):
            if not (ended := await run.ended({pause.id: pause.value for pause in pauses})):
                return None
            state = await agent.ainvoke(Command(resume=ended), thread, durability="sync")
    return state["messages"][-1].text


if __name__ == "__main__":
    main(advance, *sys.argv[1:])
