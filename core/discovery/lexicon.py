"""BM25F as sparse vectors: a tool's side holds how often a term occurs, and a task's side how rare it is."""

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from core.discovery.chinese import in_english
from core.discovery.documents import Document
from core.discovery.text import CJK, terms
from core.discovery.wording import Concept, concepts_of

K1, B = 1.2, 0.75
# Name, description, details, examples, results.
FIELD_WEIGHTS = np.array([1.5, 1.0, 0.8, 0.5, 0.4], np.float32)

Ids = NDArray[np.uint32]


class Sparse(NamedTuple):
    # Ascending.
    ids: Ids
    weights: NDArray[np.float32]


class Counts(NamedTuple):
    ids: Ids
    # A row for each id and a column for each field.
    counts: NDArray[np.uint8]
    lengths: tuple[int, ...]


def count_terms(document: Document) -> Counts:
    found: list[str] = []
    fields: list[int] = []
    lengths = [0] * len(FIELD_WEIGHTS)
    description, examples = _in_both_languages([document.description]), _in_both_languages(document.examples)
    for field, texts in enumerate(([document.name], description, document.details, examples, document.results)):
        for singles, pairs in map(terms, texts):
            found += singles + pairs
            fields += [field] * (len(singles) + len(pairs))
            lengths[field] += len(singles)
    ids, rows = np.unique(_hashed(found), return_inverse=True)
    counts = np.bincount(rows * len(lengths) + np.array(fields, int), minlength=len(ids) * len(lengths))
    return Counts(ids, counts.reshape(-1, len(lengths)).clip(max=255).astype(np.uint8), tuple(lengths))


def _in_both_languages(texts: Sequence[str]) -> list[str]:
    return [*texts, *(in_english(text) for text in texts if CJK.search(text))]


class Weighed(NamedTuple):
    """The terms of a text that some tool has, those of one concept side by side."""

    ids: Ids
    weights: NDArray[np.float32]
    # For each concept: where its terms start, and its word in the text.
    starts: NDArray[np.intp]
    words: list[str]

    @property
    def vector(self) -> Sparse:
        ids, first = np.unique(self.ids, return_index=True)
        return Sparse(ids, self.weights[first])


@dataclass(frozen=True)
class Lexicon:
    """The statistics of one set of tools."""

    size: int
    ids: Ids
    # How many tools hold each id.
    frequencies: NDArray[np.int64]
    usual_lengths: NDArray[np.float64]

    @classmethod
    def of(cls, tools: Sequence[Counts]) -> Self:
        ids, frequencies = np.unique(np.concatenate([_hashed([""]), *(t.ids for t in tools)]), return_counts=True)
        lengths = np.array([tool.lengths for tool in tools]).reshape(-1, len(FIELD_WEIGHTS))
        usual = lengths.sum(axis=0) / np.maximum((lengths > 0).sum(axis=0), 1)
        return cls(len(tools), ids, frequencies, np.maximum(usual, 1))

    def tool_vector(self, tool: Counts) -> Sparse:
        frequency = tool.counts @ (FIELD_WEIGHTS / (1 - B + B * np.array(tool.lengths) / self.usual_lengths))
        return Sparse(tool.ids, (frequency * (K1 + 1) / (frequency + K1)).astype(np.float32))

    def task_vector(self, text: str) -> Sparse:
        return self.weigh(concepts_of(text)).vector

    def weigh(self, concepts: Sequence[Concept]) -> Weighed:
        """Scaled so that the rarest term weighs about 1 in a catalog of any size."""
        ids = _hashed([term for concept in concepts for term in concept.weights])
        weights = np.array([weight for concept in concepts for weight in concept.weights.values()])
        owners = np.repeat(np.arange(len(concepts)), [len(concept.weights) for concept in concepts])
        places, known = locate(self.ids, ids)
        frequency = self.frequencies[places[known]]
        rarity = np.log(1 + (self.size - frequency + 0.5) / (frequency + 0.5)) / math.log(2 * self.size + 2)
        kept, starts = np.unique(owners[known], return_index=True)
        words = [concepts[owner].word for owner in kept]
        return Weighed(ids[known], (rarity * weights[known]).astype(np.float32), starts, words)


def locate(ascending: Ids, wanted: Ids) -> tuple[NDArray[np.intp], NDArray[np.bool_]]:
    """Where each wanted id stands, and whether it is there at all. `ascending` is not empty."""
    places = np.searchsorted(ascending, wanted).clip(max=len(ascending) - 1)
    return places, ascending[places] == wanted


class SparseRows:
    """Several tools' vectors end to end, to be multiplied at once."""

    def __init__(self, rows: Sequence[Sparse]) -> None:
        self._count = len(rows)
        self._ids = np.concatenate([row.ids for row in rows])
        self._weights = np.concatenate([row.weights for row in rows])
        self._owners = np.repeat(np.arange(len(rows), dtype=np.int32), [len(row.ids) for row in rows])

    def dot(self, task: Sparse) -> NDArray[np.float64]:
        if not len(task.ids):
            return np.zeros(self._count)
        places, shared = locate(task.ids, self._ids)
        products = self._weights[shared] * task.weights[places[shared]]
        return np.bincount(self._owners[shared], products, minlength=self._count).astype(np.float64)

    def matches(self, texts: Sequence[Weighed]) -> list[NDArray[np.float32]]:
        """For each text, a row for each of its concepts and a column for each tool."""
        ids = np.unique(np.concatenate([_hashed([""]), *(text.ids for text in texts)]))
        places, shared = locate(ids, self._ids)
        held = np.zeros((len(ids), self._count), np.float32)
        held[places[shared], self._owners[shared]] = self._weights[shared]
        return [
            np.maximum.reduceat(held[ids.searchsorted(text.ids)] * text.weights[:, None], text.starts) for text in texts
        ]


def _hashed(found: Sequence[str]) -> Ids:
    return np.array([zlib.crc32(term.encode()) for term in found], np.uint32)
