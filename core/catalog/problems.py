"""What is wrong with a configuration, and where."""

from collections.abc import Iterable
from difflib import get_close_matches

from core.base.errors import InvalidConfiguration
from core.base.model import Frozen

MAX_LISTED = 50


class Problem(Frozen):
    file: str
    line: int | None = None
    message: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.message}" if self.line else f"{self.file}: {self.message}"


class BrokenConfiguration(InvalidConfiguration):
    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = tuple(problems)
        lines = [str(problem) for problem in self.problems[:MAX_LISTED]]
        if len(self.problems) > MAX_LISTED:
            lines.append(f"and {len(self.problems) - MAX_LISTED} more; `agent-reach check` lists them all")
        super().__init__("\n".join(lines))


def suggestion(word: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown word, or nothing."""
    by_lower = {name.lower(): name for name in known}
    close = get_close_matches(word.lower(), by_lower, n=1)
    return f"; did you mean '{by_lower[close[0]]}'?" if close else ""
