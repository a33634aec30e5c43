"""The OpenAI Agents SDK: a call that waits interrupts the run, whose `RunState` is stored.

pip install ./sdk filelock openai-agents
python examples/frameworks/with_openai_agents.py MODEL RUN_ID [QUESTION]
"""

import sys
from typing import Any

from agents import Agent, FunctionTool, Model, RunContextWrapper, Runner, RunState
from agents.tool_context import ToolContext
from runs import Saved, main

from agent_reach import AgentRun, Tool
from agent_reach.schemas import portable_schema


def function_tool(tool: Tool, run: AgentRun, saved: Saved) -> FunctionTool:
    # Only this hook can interrupt a run, and only the gateway knows whether a call waits. So the call is made here.
    async def waits(_: RunContextWrapper, arguments: dict[str, Any], call_id: str) -> bool:
        reply = saved.waiting[call_id] = await run.call(tool, arguments, saved.receipts)
        return reply["waiting_for"] is not None

    async def answer(context: ToolContext, _: str) -> str:
        return saved.hear(saved.waiting.pop(context.tool_call_id))

    schema = portable_schema(tool.input_schema)
    return FunctionTool(
        tool.exported_name, tool.description, schema, answer, strict_json_schema=False, needs_approval=waits
    )


async def advance(model: str | Model, run: AgentRun, saved: Saved) -> str | None:
    agent = Agent(name="assistant", model=model, tools=[function_tool(tool, run, saved) for tool in saved.tools])
    state = await RunState.from_json(agent, saved.state) if saved.state else None
    while (ended := await run.ended(saved.waiting)) is not None:
        saved.waiting = ended
        for item in state.get_interruptions() if state else ():
            if item.call_id in ended:
                # This only lets `answer` tell the model how the call ended, be it rejected or expired.
                state.approve(item)
            else:
                # The framework interrupts by itself when it cannot read the arguments.
                state.reject(item, rejection_message="The arguments are not a JSON object. Correct them.")
        result = await Runner.run(agent, state or saved.question)
        if not result.interruptions:
            return result.final_output
        state = result.to_state()
        saved.state = state.to_json()
        saved.save()
    return None


if __name__ == "__main__":
    main(advance, *sys.argv[1:])
