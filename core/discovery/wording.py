"""A task's words, each with the others that a catalog may use for the same thing."""

import re
from collections import Counter
from collections.abc import Container, Iterator, Mapping, Sequence
from typing import NamedTuple

from core.discovery.chinese import words_in
from core.discovery.intents import is_verb
from core.discovery.text import is_stop_word, stem, terms
from core.discovery.thesaurus import ENGLISH, MAX_PHRASE

PAIR_WEIGHT = 0.5
SYNONYM_WEIGHT = 0.8
TRANSLATION_WEIGHT = 0.6
# A catalog's acronym stands for a phrase that this many of its tools use, and this share.
ACRONYM_TOOLS, ACRONYM_SHARE = 3, 0.01

_WORD = re.compile(r"[^\W_]+")
_ACRONYM = re.compile(r"(?<![A-Za-z0-9])([A-Z]{2,3})s?(?![A-Za-z0-9])")
# Two capitalised words within a sentence, and no more.
_PERSON = re.compile(r"(?<=[\w,] )(?<![A-Z][a-z][a-z] )(?!The )[A-Z][a-z]+ [A-Z][a-zA-Z]+\b(?! [A-Z])")


class Concept(NamedTuple):
    """A tool gains by the best of these terms that it has, and by no second one."""

    # As the task has it. Empty for what is no word, such as a pair of them.
    word: str
    weights: dict[str, float]


def concepts_of(text: str) -> list[Concept]:
    singles, pairs = terms(text)
    found = {pair: Concept("", {pair: PAIR_WEIGHT}) for pair in pairs}
    found |= {single: Concept("", {single: 1.0}) for single in singles}
    for word, own, others, weight in _alternatives(text):
        weights = {term: weight for term in map(_term, others) if term and term not in found}
        if own in found:
            found[own] = Concept(word, weights | found[own].weights)
        elif weights:
            found[f"={word}"] = Concept(word, weights)
    return list(found.values())


def _alternatives(text: str) -> Iterator[tuple[str, str, Sequence[str], float]]:
    """Each word or phrase, its own term, what else it may be called, and what that is worth."""
    for piece, senses in words_in(text):
        if senses is not None:
            related = ENGLISH.get(tuple(map(stem, senses[0].lower().split())), ()) if senses else ()
            yield piece, piece, (*senses, *related), TRANSLATION_WEIGHT
            continue
        words = _WORD.findall(piece)
        stems = tuple(stem(word[:40].lower()) for word in words)
        within = 0
        for at, word in enumerate(words):
            sizes = range(min(MAX_PHRASE, len(words) - at), 1, -1)
            if at >= within and (size := next((size for size in sizes if stems[at : at + size] in ENGLISH), 0)):
                within = at + size
                yield " ".join(words[at:within]), "", ENGLISH[stems[at:within]], SYNONYM_WEIGHT
            yield word, stems[at], () if at < within else ENGLISH.get(stems[at : at + 1], ()), SYNONYM_WEIGHT
    if name := _PERSON.search(text):
        yield name[0], "", ("person",), SYNONYM_WEIGHT


def _term(phrase: str) -> str:
    singles, pairs = terms(phrase)
    # Of "log in", "log" alone is another thing.
    return pairs[0] if pairs else singles[0] if singles and " " not in phrase else ""


def acronyms_in(descriptions: Sequence[str]) -> dict[str, str]:
    """The initials of the phrases that these tools use most, unless they use the initials themselves."""
    uses: Counter[str] = Counter()
    for description in descriptions:
        words = ["" if is_stop_word(word) else word for word in re.findall("[a-z]+", description[:80].lower())]
        runs = (words[at : at + size] for size in (1, 2, 3) for at in range(len(words) - size + 1))
        uses.update({" ".join(run) for run in runs if all(run)})
    least = max(ACRONYM_TOOLS, ACRONYM_SHARE * len(descriptions))
    found: dict[str, str] = {}
    for count, phrase in sorted((-count, phrase) for phrase, count in uses.items() if count >= least and " " in phrase):
        initials = "".join(word[0] for word in phrase.split())
        if 3 * uses[initials] < -count and (initials,) not in ENGLISH:
            found.setdefault(initials.upper(), phrase)
    return found


def spelt_out(text: str, acronyms: Mapping[str, str]) -> str:
    return _ACRONYM.sub(lambda it: f"{it[0]} {acronyms[it[1]]}" if it[1] in acronyms else it[0], text)


def nouns_for(path_terms: Container[str]) -> dict[str, str]:
    """For the stem of a word that no path has, a word for the same thing that one does have."""
    return {
        stems[0]: noun
        for stems, others in ENGLISH.items()
        if len(stems) == 1 and stems[0] not in path_terms and not is_stop_word(stems[0]) and not is_verb(stems[0])
        if (noun := next((other for other in others if stem(other) in path_terms), None))
    }


def with_nouns(text: str, nouns: Mapping[str, str]) -> str:
    """A small model does not know that a ticket is an issue."""
    return _WORD.sub(lambda it: f"{it[0]} {nouns.get(stem(it[0][:40].lower()), '')}".rstrip(), text) if nouns else text


class Usage(NamedTuple):
    """How one catalog speaks."""

    acronyms: Mapping[str, str] = {}
    nouns: Mapping[str, str] = {}
    # Some of its tools are HTTP operations, whose few verbs are always the same.
    has_routes: bool = False
