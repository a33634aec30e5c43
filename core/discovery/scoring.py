"""How well each candidate fits each part of a task. Every array has a row for each part and a column for each tool."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from core.discovery.documents import Document
from core.discovery.embedding import Vectors, products
from core.discovery.entries import Entry
from core.discovery.intents import Intent
from core.discovery.query import Query

# What one match of a very rare word adds to a cosine similarity.
LEXICAL_WEIGHT = 0.095
# The share of the dense score that goes to the tool's closest view, and not to the tool as a whole.
# Among many examples, one is more often close by chance.
VIEW_SHARE, WITH_EXAMPLES = 0.4, 0.3
# The share of the score that goes to the tool's best clause, and not to the whole task.
CLAUSE_SHARE = 0.7
# How far clauses are levelled, so that one with many good matches does not crowd out the rest.
LEVELLING = 0.5
# What it costs to read when a write is asked for, or the reverse; to do another kind of write; to read when in doubt.
WRONG_WAY, WRONG_WRITE, UNASKED_READ = 0.12, 0.16, 0.06
# For a path whose every word is in the task, and against each rare word of it that is not.
PATH_NAMED, PATH_UNNAMED = 0.1, 0.02
# Verb and path only choose among tools that fit, so they never change a score by more than this share.
MAX_SWAY = 0.45

Scores = NDArray[np.float64]


class Closeness(NamedTuple):
    scores: Vectors
    # For each tool, whether its closest view is an example.
    by_example: NDArray[np.bool_]


def closeness(parts: Vectors, entries: Sequence[Entry]) -> Closeness:
    stacks = [entry.vectors for entry in entries if entry.vectors is not None]
    ends = np.cumsum(list(map(len, stacks)))
    starts = np.concatenate([[0], ends[:-1]])
    views = products(parts, np.concatenate(stacks, dtype=np.float32))
    closest = np.maximum.reduceat(views, starts, axis=1)
    best = views.max(axis=0)
    by_example = [
        entry.examples > 0 and best[start + 1 : end].argmax() >= end - start - 1 - entry.examples
        for entry, start, end in zip(entries, starts, ends, strict=True)
    ]
    share = np.array([WITH_EXAMPLES if entry.examples else VIEW_SHARE for entry in entries], np.float32)
    return Closeness((1 - share) * views[:, starts] + share * closest, np.array(by_example))


class Routes:
    """Tells apart the HTTP operations on one thing, whose words are nearly the same, by their verbs and paths."""

    def __init__(self, documents: Sequence[Document]) -> None:
        uses = Counter(word for document in documents for word in document.route)
        size = len(documents)
        self._rarity = {word: math.log(1 + size / count) / math.log(1 + size) for word, count in uses.items()}

    def swayed(self, scores: Scores, query: Query, documents: Sequence[Document]) -> Scores:
        routed = [(column, document) for column, document in enumerate(documents) if document.intent]
        if not routed:
            return scores
        sway = np.zeros_like(scores)
        for row, (intent, concepts) in enumerate(zip(query.intents, query.concepts, strict=True)):
            said = {term: weight for concept in concepts for term, weight in concept.weights.items()}
            for column, document in routed:
                whole = sum(self._rarity[word] for word in document.route)
                named = sum(self._rarity[word] * said.get(word, 0) for word in document.route)
                fit = PATH_NAMED * named / whole - PATH_UNNAMED * (whole - named) if whole else 0
                sway[row, column] = fit - _mismatch(intent, document.intent)
        most = MAX_SWAY * np.abs(scores)
        swayed: Scores = scores + sway.clip(-most, most)
        return swayed


def _mismatch(wanted: Intent, done: Intent) -> float:
    if not wanted:
        # Most verbs that no list holds ask for something to be done.
        return UNASKED_READ * (done == "read")
    if wanted == done:
        return 0
    if "read" in (wanted, done):
        return WRONG_WAY
    # To set something may be to create it, and to add to a thing may be to change it.
    return WRONG_WRITE if "delete" in (wanted, done) and done != "act" else WRONG_WRITE / 2


def across_clauses(scores: Scores) -> Scores:
    """One score for each tool."""
    tops = scores.max(axis=1, keepdims=True)
    # A clause lifts only what it matches at all.
    levelled = np.where(scores > 0, scores + LEVELLING * (tops[0] - tops), 0)
    blended: Scores = (1 - CLAUSE_SHARE) * scores[0] + CLAUSE_SHARE * levelled.max(axis=0)
    return blended
