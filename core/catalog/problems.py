"""What is wrong with a configuration, and where."""

import re
from collections.abc import Container, Iterable
from difflib import get_close_matches
from typing import NamedTuple

from pydantic import Field

from core.base.errors import InvalidConfiguration
from core.base.model import Frozen

MAX_LISTED = 50
_SUGGESTING = "; did you mean"

# What differs between two warnings of one kind: quoted text, numbers, and names such as `a_b`, `a.b` and `TOKEN`.
_PARTICULARS = re.compile(
    r"(?<!\w)'.*?'(?!\w)|`[^`]*`|\"[^\"]*\"|(?<=\bvariable )\S+|\b(?:\w+(?:[_.@/]\w+)+|[A-Z][A-Z\d]+|\d+)\b"
)


class Problem(Frozen):
    file: str
    line: int | None = None
    message: str
    # Only for advice, which breaks nothing if it is ignored. A warning with no kind is serious.
    kind: str = Field(default="", exclude=True)

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.message}" if self.line else f"{self.file}: {self.message}"


class Group(NamedTuple):
    """Warnings of one kind."""

    title: str
    serious: bool
    problems: list[Problem]


def grouped(warnings: Iterable[Problem]) -> list[Group]:
    """The serious kinds first, and the rare before the common. With no kind, those that are worded alike are one."""
    found: dict[tuple[str, str], list[Problem]] = {}
    for warning in warnings:
        found.setdefault((warning.kind, "" if warning.kind else _wording(warning.message)), []).append(warning)
    groups = [Group(kind or _title(problems), not kind, problems) for (kind, _), problems in found.items()]
    return sorted(groups, key=lambda group: (not group.serious, len(group.problems)))


def _wording(message: str, kept: Container[str] = ()) -> str:
    message = message.partition(_SUGGESTING)[0]
    return re.sub(r"…(, …)+", "…", _PARTICULARS.sub(lambda it: it[0] if it[0] in kept else "…", message))


def _title(problems: list[Problem]) -> str:
    """What they all say."""
    return _wording(problems[0].message, set.intersection(*(set(_PARTICULARS.findall(it.message)) for it in problems)))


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
    return f"{_SUGGESTING} '{by_lower[close[0]]}'?" if close else ""
