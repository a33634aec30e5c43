"""What the recipes share: a file for each run, and the command line. A service would use a row of its database."""

import asyncio
import sys
from collections.abc import Awaitable, Callable
from hashlib import sha256
from pathlib import Path
from typing import Any

from filelock import FileLock
from pydantic import BaseModel

from agent_reach import AgentRun, AsyncReachClient, Tool, ToolReply

FOLDER = Path("runs")


class Saved(BaseModel):
    id: str
    question: str
    # Kept, because a second discovery might not offer the tool whose call waits.
    tools: list[Tool]
    # The framework's own state. It and the next two are saved together or not at all.
    state: Any = None
    waiting: dict[str, ToolReply] = {}
    receipts: list[str] = []
    answer: str | None = None

    def hear(self, reply: ToolReply) -> str:
        """The text for the model. From here on, the same request is a new call."""
        self.receipts.append(reply["receipt"])
        return reply["text"]

    def save(self) -> None:
        draft = file_of(self.id, "draft")
        draft.write_text(self.model_dump_json(), encoding="utf-8")
        draft.replace(file_of(self.id))


# Takes a run as far as it can go. Returns the final answer, or None if a call waits.
Advance = Callable[[Any, AgentRun, Saved], Awaitable[str | None]]


def file_of(run_id: str, kind: str = "json") -> Path:
    return FOLDER / f"{sha256(run_id.encode()).hexdigest()[:32]}.{kind}"


async def go_on(advance: Advance, model: Any, run_id: str, question: str | None) -> str | None:
    async with AsyncReachClient() as client:
        run = AgentRun(client, run_id)
        if file_of(run_id).exists():
            saved = Saved.model_validate_json(file_of(run_id).read_bytes())
            if question not in (None, saved.question):
                sys.exit(f"The run {run_id} has another question. Give this one a new id.")
        elif question:
            saved = Saved(id=run_id, question=question, tools=await client.discover(question, **run.context))
            saved.save()
        else:
            sys.exit(f"There is no run {run_id}. Give a question to start it.")
        if saved.answer is None:
            saved.answer = await advance(model, run, saved)
            saved.save()
        return saved.answer


def main(advance: Advance, model: Any, run_id: str, question: str | None = None) -> None:
    FOLDER.mkdir(exist_ok=True)
    # A call may end before the process that made it has saved the run. The process that wakes the run waits here.
    with FileLock(file_of(run_id, "lock")):
        answer = asyncio.run(go_on(advance, model, run_id, question))
    print(f"The run {run_id} waits." if answer is None else answer)
