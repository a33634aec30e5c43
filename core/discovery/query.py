"""A task, made ready for search."""

import functools
import math
import re
from dataclasses import dataclass
from typing import Self

from core.discovery.chinese import doubt_of, in_english, translated_share
from core.discovery.embedding import Embedder, Vectors
from core.discovery.intents import Intent, intent_of_task, with_plain_verbs
from core.discovery.text import cjk_share, clauses, name_values, tidy, without_numbers, without_slugs
from core.discovery.wording import Concept, Usage, concepts_of, spelt_out, with_nouns

MAX_CLAUSES = 12
_PLAIN = Usage()
_TO_A_FILE = re.compile(
    r"\b(?:sav|writ|export|stor|creat|draft|generat|output|put)\w*\b[^.?!]{0,200}\b(?:to|at|in|into|as) \w+ file\b",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Query:
    # The whole task, then each clause.
    parts: tuple[str, ...]
    # A row for each part. None for a search by words alone.
    vectors: Vectors | None = None
    # The share of the task that the model understands.
    readable: float = 0.0

    @classmethod
    def of(cls, task: str, embedder: Embedder | None, usage: Usage = _PLAIN) -> Self:
        """Blocks."""
        named = name_values(task := tidy(task))
        whole = spelt_out(without_slugs(named), usage.acronyms)
        if usage.has_routes:
            whole = with_plain_verbs(whole)
        found = clauses(whole)
        # Where the result is to go is a need of its own, though it is seldom a clause.
        if named != task and _TO_A_FILE.search(whole):
            found.append("write file")
        step = math.ceil(len(found) / MAX_CLAUSES) or 1
        parts = (whole, *(" ".join(found[start : start + step]) for start in range(0, len(found), step)))
        if embedder is None:
            return cls(parts)
        foreign = 0 if embedder.reads_cjk else cjk_share(whole)
        legible = (part if embedder.reads_cjk else in_english(part) or part for part in parts)
        vectors = embedder.encode([with_nouns(without_numbers(part), usage.nouns) for part in legible])
        return cls(parts, vectors * (1 - foreign * doubt_of(whole)), 1 - foreign * (1 - translated_share(whole)))

    @functools.cached_property
    def concepts(self) -> list[list[Concept]]:
        return list(map(concepts_of, self.parts))

    @functools.cached_property
    def intents(self) -> list[Intent]:
        return [intent_of_task(part, in_english(part)) for part in self.parts]
