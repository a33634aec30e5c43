"""The tool index. Qdrant finds candidates by meaning and by words; each is then scored exactly on both."""

import functools
import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from core.base.ids import new_id
from core.catalog.selection import Mode
from core.discovery.embedding import Embedder, Vectors
from core.discovery.entries import Entry
from core.discovery.lexicon import Lexicon, Sparse, SparseRows
from core.discovery.points import Contents, OpenPoints, Point, Probe
from core.discovery.query import Query

# What one match of a very rare word adds to a cosine similarity.
LEXICAL_WEIGHT = 0.095
# The share of the dense score that goes to the tool's closest view, and not to the tool as a whole.
VIEW_SHARE = 0.3
# The share of the score that goes to the tool's best clause, and not to the whole task.
CLAUSE_SHARE = 0.7
# How far clauses are levelled, so that one with many good matches does not crowd out the rest.
LEVELLING = 0.5
CLAUSE_DEPTH = 16
BATCH = 64


class Match(NamedTuple):
    name: str
    # From 0 to 1.
    relevance: float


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
        """Up to `depth` tools, the most relevant first. Blocks."""
        vectors = None if mode == "lexical" else query.vectors
        by_words = mode != "semantic" or vectors is None
        lexicon = lessons.lexicon if lessons else self._lexicon
        words = [lexicon.task_vector(part) for part in query.parts] if by_words else []
        limits = [2 * depth] + [CLAUSE_DEPTH] * (len(query.parts) - 1)
        probes = [Probe(part, limit) for part, limit in zip(words, limits, strict=False) if len(part.ids)]
        if vectors is not None:
            probes += map(Probe, vectors, limits)
        found = self.points.nearest(probes, scope.filter) if probes and scope.count else set()
        if lessons:
            found |= lessons.nearest(probes, scope)
        # Checked again here, so that no fault in a filter or a server can show a tool.
        rows = sorted(row for row in found if self.entries[row].document.name in scope.allowed)
        if not rows:
            return []

        taught = lessons.tools if lessons else {}
        tools = [taught.get(row) or (self.entries[row], self._words[row]) for row in rows]
        scores = np.zeros((len(query.parts), len(rows)))
        if vectors is not None:
            scores += (query.readable if by_words else 1) * _similarities(vectors, [entry for entry, _ in tools])
        if words:
            scores += LEXICAL_WEIGHT * np.array(list(map(SparseRows([vector for _, vector in tools]).dot, words)))
        relevance = _across_clauses(scores)
        best = np.argsort(-relevance, kind="stable")[:depth]
        return [Match(tools[place][0].document.name, float(relevance[place])) for place in best if relevance[place] > 0]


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
        return np.array([entry.vectors[0] for entry in self.entries if entry.vectors is not None], np.float32)

    def nearest(self, probes: Sequence[Probe], scope: Scope) -> set[int]:
        kept = np.array([entry.document.name in scope.allowed for entry in self.entries])
        found: set[int] = set()
        for vector, limit in probes:
            scores = self._words.dot(vector) if isinstance(vector, Sparse) else _products(vector[None], self._wholes)[0]
            found.update(self._rows[kept][np.argsort(-scores[kept])[:limit]].tolist())
        return found


def _products(left: Vectors, right: Vectors) -> Vectors:
    # Not `@`: BLAS would wake its threads, which spin on every core for longer than this takes.
    products: Vectors = np.einsum("ik,jk->ij", left, right)
    return products


def _similarities(parts: Vectors, entries: Sequence[Entry]) -> Vectors:
    """A row for each part of the task, and a column for each tool."""
    stacks = [entry.vectors for entry in entries if entry.vectors is not None]
    starts = np.cumsum([0, *map(len, stacks[:-1])])
    views = _products(parts, np.concatenate(stacks, dtype=np.float32))
    blended: Vectors = (1 - VIEW_SHARE) * views[:, starts] + VIEW_SHARE * np.maximum.reduceat(views, starts, axis=1)
    return blended


def _across_clauses(scores: NDArray[np.float64]) -> NDArray[np.float64]:
    tops = scores.max(axis=1, keepdims=True)
    # A clause lifts only what it matches at all.
    levelled = np.where(scores > 0, scores + LEVELLING * (tops[0] - tops), 0)
    relevance: NDArray[np.float64] = np.tanh((1 - CLAUSE_SHARE) * scores[0] + CLAUSE_SHARE * levelled.max(axis=0))
    return relevance
