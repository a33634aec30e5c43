"""pydantic-ai over MCP, without the `agent_reach` package.

pip install 'pydantic-ai-slim[mcp]'     # with your provider's extra
python examples/frameworks/mcp_pydantic_ai.py PROVIDER:MODEL "where is parcel P1?"
"""

import asyncio
import os
import sys

from pydantic_ai import Agent
from pydantic_ai.mcp import MCPToolset
from pydantic_ai.models import Model


async def answer(model: str | Model, question: str) -> str:
    url = os.environ.get("AGENT_REACH_URL", "http://127.0.0.1:8900") + "/mcp"
    headers = {"Authorization": f"Bearer {os.environ['AGENT_REACH_API_KEY']}"}
    # By default each refusal uses up a retry, and the second in a row ends the run with an exception.
    gateway = MCPToolset(url, headers=headers, tool_error_behavior="failed")
    return (await Agent(model, toolsets=[gateway]).run(question)).output


if __name__ == "__main__":
    print(asyncio.run(answer(*sys.argv[1:])))
