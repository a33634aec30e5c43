"""The tool index. Qdrant finds candidates by meaning and by words; each is then scored exactly on both."""

import functools
import hashlib
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from core.base.ids import new_id
from core.catalog.selection import Mode
from core.discovery.choosing import varied, with_kin, with_prerequisites
from core.discovery.embedding import Embedder, Vectors, products, unit
from core.discovery.entries import Entry
from core.discovery.lexicon import Lexicon, Sparse, SparseRows, Weighed
from core.discovery.messages import Need, Why
from core.discovery.points import Contents, OpenPoints, Point, Probe
from core.discovery.prerequisites import Prerequisites
from core.discovery.query import Query
from core.discovery.scoring import LEXICAL_WEIGHT, Closeness, Routes, across_clauses, closeness
from core.discovery.text import has_number
from core.discovery.wording import Usage, acronyms_in, nouns_for

# What a tool gains for being like the catalog as a whole: of near equals, the plainer one is wanted more often.
TYPICALITY = 0.1
# From this similarity, meaning is a reason. So are this many words, down to this share of the weightiest.
CLOSE, MAX_WORDS, WORD_SHARE = 0.25, 4, 0.25
CLAUSE_DEPTH = 16
BATCH = 64


class Match(NamedTuple):
    name: str
    # From 0 to 1.
    relevance: float


class Hits(NamedTuple):
    # The most relevant first.
    matches: list[Match]
    why: Mapping[str, Why]
    # For each prerequisite, what needs it, the best first; and for those that rose, the tool that raised them.
    needs: Mapping[str, Sequence[Need]]
    follows: Mapping[str, str]


@dataclass(frozen=True, eq=False)
class Scope:
    """The tools that one search may return."""

    allowed: frozenset[str]
    count: int
    filter: Any | None


class ToolIndex:
    def __init__(self, entries: Sequence[Entry], embedder: Embedder | None, open_points: OpenPoints) -> None:
        """Blocks until the index is whole."""
        self.entries, self.embedder = entries, embedder
        self.rows = {entry.document.name: row for row, entry in enumerate(entries)}
        self._lexicon = Lexicon.of([entry.counts for entry in entries])
        self._words = [self._lexicon.tool_vector(entry.counts) for entry in entries]
        documents = [entry.document for entry in entries]
        acronyms = acronyms_in([document.description for document in documents])
        path_terms = {term for document in documents for term in document.route}
        self.usage = Usage(acronyms, nouns_for(path_terms), has_routes=bool(path_terms))
        self._routes = Routes(documents)
        self._has_families = len({document.family for document in documents}) > 1
        self._typicality = _typicality(entries)
        digest = hashlib.blake2b((embedder.identity if embedder else "").encode(), digest_size=12)
        # Not of the dense vectors, whose last bits differ from one processor to the next.
        for entry, words in zip(entries, self._words, strict=True):
            digest.update(ascii(entry.document).encode() + words.ids.tobytes())
        self.points = open_points(Contents(digest.hexdigest(), embedder.size if embedder else None, self._batches))

    def _batches(self) -> Iterator[list[Point]]:
        for start in range(0, len(self.entries), BATCH):
            yield [
                Point(row, None if entry.vectors is None else entry.vectors[0].tolist(), self._words[row])
                for row, entry in enumerate(self.entries[start : start + BATCH], start)
            ]

    def scope(self, allowed: frozenset[str]) -> Scope:
        kept = [row for name, row in self.rows.items() if name in allowed]
        if len(kept) == len(self.rows):
            return Scope(allowed, len(kept), None)
        if len(kept) * 2 <= len(self.rows):
            return Scope(allowed, len(kept), self.points.filter(kept, keep=True))
        barred = [row for name, row in self.rows.items() if name not in allowed]
        return Scope(allowed, len(kept), self.points.filter(barred, keep=False))

    def search(
        self, query: Query, scope: Scope, depth: int, mode: Mode, lessons: "Lessons | None" = None
    ) -> list[Match]:
        return self.find(query, scope, depth, mode, lessons).matches

    def find(
        self,
        query: Query,
        scope: Scope,
        depth: int,
        mode: Mode,
        lessons: "Lessons | None" = None,
        prerequisites: Prerequisites | None = None,
    ) -> Hits:
        """Up to `depth` tools. Blocks."""
        vectors = None if mode == "lexical" else query.vectors
        by_words = mode != "semantic" or vectors is None
        lexicon = lessons.lexicon if lessons else self._lexicon
        words = [lexicon.weigh(concepts if by_words else ()) for concepts in query.concepts]
        if not (rows := self._candidates(vectors, words, scope, depth, lessons)):
            return Hits([], {}, {}, {})

        taught = lessons.tools if lessons else {}
        tools = [taught.get(row) or (self.entries[row], self._words[row]) for row in rows]
        entries, documents = [entry for entry, _ in tools], [entry.document for entry, _ in tools]
        matched = SparseRows([vector for _, vector in tools]).matches(words)
        by_part = LEXICAL_WEIGHT * np.array([part.sum(axis=0) for part in matched], np.float64)
        close = wholes = None
        if vectors is not None:
            close, wholes = closeness(vectors, entries), _wholes(entries)
            by_part += (query.readable if by_words else 1) * (close.scores + TYPICALITY * self._typicality[rows])
        scores = across_clauses(self._routes.swayed(by_part, query, documents))
        if self._has_families:
            scores = with_kin(scores, [document.family for document in documents])
        named = [place for place, word in enumerate(words[0].words) if word]
        # A task over an API's operations takes a step for each thing that it names. Other tools have too many words.
        scores = varied(scores, wholes, matched[0][named] * [bool(document.intent) for document in documents])

        columns = {document.name: column for column, document in enumerate(documents)}
        joined = with_prerequisites(
            dict(zip(columns, scores.tolist(), strict=True)),
            lambda name: prerequisites.of(name, scope.allowed) if prerequisites else [],
            has_number=has_number(query.parts[0]),
        )
        best = sorted(joined.scores.items(), key=lambda scored: -scored[1])[:depth]
        matches = [Match(name, math.tanh(score)) for name, score in best if score > 0]
        said = [words[0].words[place] for place in named]
        why = {
            name: _why(said, matched[0][named, columns[name]], close, columns[name], raised=name in joined.follows)
            for name, _ in matches
            if name in columns
        }
        return Hits(matches, why, joined.needs, joined.follows)

    def _candidates(
        self, vectors: Vectors | None, words: Sequence[Weighed], scope: Scope, depth: int, lessons: "Lessons | None"
    ) -> list[int]:
        # Verbs and paths move an operation further than anything moves another tool.
        limits = [(3 if self.usage.has_routes else 2) * depth] + [CLAUSE_DEPTH] * (len(words) - 1)
        probes = [Probe(part.vector, limit) for part, limit in zip(words, limits, strict=True) if len(part.ids)]
        if vectors is not None:
            probes += map(Probe, vectors, limits)
        found = self.points.nearest(probes, scope.filter) if probes and scope.count else set()
        if lessons:
            found |= lessons.nearest(probes, scope)
        # Checked again here, so that no fault in a filter or a server can show a tool.
        return sorted(row for row in found if self.entries[row].document.name in scope.allowed)


class Lessons:
    """Some of an index's tools again, with the examples that one tenant has taught them."""

    def __init__(self, index: ToolIndex, entries: Sequence[Entry]) -> None:
        self.id, self.entries = new_id(), entries
        taught = {index.rows[entry.document.name]: entry for entry in entries}
        self.lexicon = Lexicon.of([taught.get(row, entry).counts for row, entry in enumerate(index.entries)])
        self.tools: Mapping[int, tuple[Entry, Sparse]] = {
            row: (entry, self.lexicon.tool_vector(entry.counts)) for row, entry in taught.items()
        }
        self._rows = np.array(list(taught))
        self._words = SparseRows([words for _, words in self.tools.values()])

    @functools.cached_property
    def _wholes(self) -> Vectors:
        return _wholes(self.entries)

    def nearest(self, probes: Sequence[Probe], scope: Scope) -> set[int]:
        kept = np.array([entry.document.name in scope.allowed for entry in self.entries])
        found: set[int] = set()
        for vector, limit in probes:
            scores = self._words.dot(vector) if isinstance(vector, Sparse) else products(vector[None], self._wholes)[0]
            found.update(self._rows[kept][np.argsort(-scores[kept])[:limit]].tolist())
        return found


def _wholes(entries: Sequence[Entry]) -> Vectors:
    return np.array([entry.vectors[0] for entry in entries if entry.vectors is not None], np.float32)


def _typicality(entries: Sequence[Entry]) -> Vectors:
    """How much closer each tool is to the catalog's centre than tools usually are."""
    if not entries or entries[0].vectors is None:
        return np.zeros(len(entries), np.float32)
    # In batches, so as not to hold a second copy of every vector.
    batches = [entries[start : start + BATCH] for start in range(0, len(entries), BATCH)]
    centre = unit(np.sum([_wholes(batch).sum(axis=0) for batch in batches], axis=0))
    near: Vectors = np.concatenate([products(centre[None], _wholes(batch))[0] for batch in batches])
    near -= near.mean()
    return near


def _why(said: Sequence[str], weights: Vectors, close: Closeness | None, column: int, *, raised: bool) -> Why:
    least = WORD_SHARE * weights.max(initial=0)
    words = tuple(said[place] for place in np.argsort(-weights)[:MAX_WORDS] if weights[place] > least)
    if close is None or (close.scores[:, column].max() < CLOSE and (words or raised)):
        return Why(words=words)
    return Why(words=words, meaning=not close.by_example[column], example=bool(close.by_example[column]))
