"""Reads thesaurus.txt: people's words for what APIs call otherwise."""

from collections.abc import Iterator
from importlib.resources import files

from core.discovery.text import CJK, stem

MAX_PHRASE = 3


def _entries() -> Iterator[tuple[str, tuple[str, ...]]]:
    for line in (files(__package__) / "thesaurus.txt").read_text(encoding="utf-8").splitlines():
        if line and not line.startswith("#"):
            said, _, meant = line.partition(" > ")
            for phrase in said.split(", "):
                yield phrase, tuple(other for other in (meant or said).split(", ") if other != phrase)


def _by_stems() -> dict[tuple[str, ...], tuple[str, ...]]:
    found: dict[tuple[str, ...], tuple[str, ...]] = {}
    for phrase, others in _ENTRIES:
        if not CJK.match(phrase):
            stems = tuple(map(stem, phrase.split()))
            found[stems] = tuple(dict.fromkeys(found.get(stems, ()) + others))
    return found


_ENTRIES = list(_entries())
ENGLISH = _by_stems()
CHINESE = {word: senses for word, senses in _ENTRIES if CJK.match(word)}


def words_for(word: str) -> list[str]:
    """The English words and phrases that suggest this one."""
    return [phrase for phrase, others in _ENTRIES if word in others and phrase not in CHINESE]
