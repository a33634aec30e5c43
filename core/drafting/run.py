"""Asks for each tool's examples, a few tools at once, and keeps each answer as it comes."""

import asyncio
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from core.base.errors import ReachError, SetupError
from core.catalog.tools import Tool
from core.drafting.chat import Chat, Declined
from core.drafting.overlay_file import OverlayFile
from core.drafting.wording import gist, messages_for, tasks_in

# After so many tools in a row without an example, the rest would be paid for in vain.
MAX_MISSES = 8


@dataclass
class Drafting:
    chat: Chat
    file: OverlayFile
    count: int
    languages: Sequence[str]
    # No request is begun once so many tokens are spent.
    budget: int | None
    # Told each tool's name, and how it went.
    done: Callable[[str, str], None]
    tools: int = 0
    examples: int = 0
    _misses: int = 0
    # A task that two tools share tells them apart for neither.
    _taken: set[str] = field(default_factory=set)

    async def run(self, tools: Sequence[Tool], known: Iterable[str], at_once: int) -> None:
        self._taken.update(map(gist, known))
        self.file.begin()
        waiting = iter(tools)
        try:
            async with asyncio.TaskGroup() as workers:
                for _ in range(at_once):
                    workers.create_task(self._work(waiting))
        except* ReachError as failures:
            raise failures.exceptions[0] from None

    async def _work(self, waiting: Iterator[Tool]) -> None:
        while (self.budget is None or self.chat.cost.total < self.budget) and (tool := next(waiting, None)):
            try:
                tasks = await self._tasks_for(tool)
            except Declined as cause:
                self.done(tool.name, str(cause))
                self._misses += 1
                if self._misses >= MAX_MISSES:
                    raise SetupError(f"{MAX_MISSES} tools in a row got no example. {cause}") from None
                continue
            self.file.add(tool, tasks)
            self._taken.update(map(gist, tasks))
            self.tools, self.examples, self._misses = self.tools + 1, self.examples + len(tasks), 0
            self.done(tool.name, tasks[0])

    async def _tasks_for(self, tool: Tool) -> list[str]:
        reply, key = await self.chat.ask(messages_for(tool, self.count, self.languages)), self.chat.key
        tasks = [it for it in tasks_in(reply, tool) if gist(it) not in self._taken and not (key[3:] and key in it)]
        if not tasks:
            advice = " It was cut short: raise --reply-tokens." if reply.cut else ""
            raise Declined(f"The model's answer holds no new task.{advice}")
        return tasks[: self.count * max(1, len(self.languages))]
