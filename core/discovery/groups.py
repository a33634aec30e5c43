"""Sorts tools into groups such as `tracker/repository/release`, for browsing.

Only the tools given are read, and of those only what their caller may read, so a group tells of nothing else.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from core.catalog.majors import split_major
from core.catalog.tools import Tool

# A larger group is divided by the words of its tools' names.
LARGE, SMALLEST_PART = 40, 3
# A word that more of a group's tools have says nothing of any one.
COMMON = 0.6
ABOUT_WORDS = 5
MAX_NAME_CHARS = 60
OTHER = "other"

GroupPath = tuple[str, ...]

_NAMESPACE = re.compile(r"(.+?)(?:__|[./:])")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\W\d_a-zA-Z]+")
# They say what is done to a thing, and a group is named for the thing.
_NO_TOPIC = frozenset(
    """a add all an and api by check create current del delete edit fetch find for from get head id ids in is list
    make my new of on or patch post put read remove set the to tool update upsert v with write""".split()  # noqa: SIM905
)


class Member(NamedTuple):
    name: str
    path: GroupPath
    topics: tuple[str, ...]


def grouped(tools: Iterable[Tool]) -> list[Member]:
    """In the order of their names."""
    homes: dict[GroupPath, list[Member]] = defaultdict(list)
    spellings: dict[str, str] = {}

    def spelt(path: GroupPath) -> GroupPath:
        return tuple(spellings.setdefault(part.casefold(), part) for part in map(_plain, path) if part)

    for tool in sorted(tools, key=lambda tool: tool.name):
        home, rest = _home(tool)
        homes[path := spelt(home)].append(Member(tool.name, path, _topics(rest)))
    members = [member._replace(path=spelt(member.path)) for each in homes.values() for member in _divided(each)]
    # No group has both tools of its own and parts, or its count would depend on how it is listed.
    for length in (1, 2):
        parents = {member.path[:length] for member in members if member.path[length:]}
        members = [it._replace(path=spelt((*it.path, OTHER))) if it.path in parents else it for it in members]
    return sorted(members)


def about(path: GroupPath, members: Sequence[Member]) -> str:
    """The commonest words of their names, beyond the group's own."""
    said = {_singular(word) for word in _topics(" ".join(path))}
    counts = Counter(word for member in members for word in member.topics if _singular(word) not in said)
    words: dict[str, str] = {}
    for word, _ in counts.most_common(3 * ABOUT_WORDS):
        words.setdefault(_singular(word), word)
    return ", ".join(list(words.values())[:ABOUT_WORDS])


def _home(tool: Tool) -> tuple[GroupPath, str]:
    """Where its configuration puts it, and the rest of its name."""
    name = split_major(tool.name)[0]
    # An import's name is the first tag and starts each tool's name. It keeps two APIs' `user` apart.
    if tool.tags and name.startswith(f"{tool.tags[0]}_"):
        source = tool.tags[0]
        return (source,) if tool.category == source else (source, tool.category), name.removeprefix(source)
    if tool.category:
        return (tool.category,), name.removeprefix(tool.category)
    if namespace := _NAMESPACE.match(name):
        return (namespace[1],), name[namespace.end() :]
    return tool.tags[:1], name


def _plain(part: str) -> str:
    return " ".join(part.replace("/", "-").split())[:MAX_NAME_CHARS].strip()


def _topics(name: str) -> tuple[str, ...]:
    words = (word.lower()[:MAX_NAME_CHARS] for word in _WORD.findall(name))
    return tuple(dict.fromkeys(word for word in words if len(word) > 1 and word not in _NO_TOPIC))


def _singular(word: str) -> str:
    """Only a key under which the two numbers of a word meet."""
    return re.sub(r"(ies|es|s|e|y)$", "", word) if len(word) > 3 else word


def _divided(members: Sequence[Member]) -> list[Member]:
    home = members[0].path
    whole = [member._replace(path=home or (OTHER,)) for member in members]
    if len(members) <= LARGE:
        return whole
    spelt = Counter(word for member in members for word in member.topics)
    names = {_singular(word): word for word, _ in reversed(spelt.most_common())}
    keys = [list(dict.fromkeys(map(_singular, member.topics))) for member in members]
    counts = Counter(key for own in keys for key in own)
    said = {_singular(word) for word in _topics(" ".join(home))}
    telling = {key for key, count in counts.items() if count <= COMMON * len(members)} - said
    chosen = [max((key for key in own if key in telling), key=counts.__getitem__, default="") for own in keys]
    parts = {key: names[key] for key, size in Counter(chosen).items() if key and size >= SMALLEST_PART}
    if not parts:
        return whole
    return [member._replace(path=(*home, parts.get(key, OTHER))) for member, key in zip(members, chosen, strict=True)]
