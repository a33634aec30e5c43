"""Which parts of a step's result were masked or cut, so that no later step sends them on as if they were whole."""

from collections.abc import Iterator
from copy import deepcopy
from typing import Any

from core.base.model import Message
from core.policy.sizes import as_json

Path = tuple[str | int, ...]
_OTHER = "\ufffd"
# A result has at most 512 KiB, so this is seldom reached; past it, all of the result counts as altered.
_MOST_PLACES = 20_000


class Withheld(Message):
    # Places where the result differs from the reply, and only those: the true values would be an oracle.
    altered: tuple[Path, ...] = ()
    # Lists and objects that lost members.
    shortened: tuple[Path, ...] = ()
    # The true values at the paths that the chain names as `unmasked`.
    unmasked: tuple[tuple[Path, Any], ...] = ()

    def seen(self, data: Any) -> Any:
        """The data as a later step gets it."""
        holder = [deepcopy(data)] if self.unmasked else [data]
        for path, value in self.unmasked:
            _replace(holder, path, value)
        return holder[0]

    def shaken(self, data: Any) -> Any:
        """The same with every withheld part changed. What comes out differently from it depends on such a part."""
        if not (self.altered or self.shortened):
            return self.seen(data)
        holder = [deepcopy(data)]
        for path in self.altered:
            _replace(holder, path, _other(_at(holder, path)))
        for path, value in self.unmasked:
            _replace(holder, path, value)
        for path in self.shortened:
            members = _at(holder, path)
            if isinstance(members, list):
                members += [*members, _other(members[-1] if members else None)]
            elif isinstance(members, dict):
                members[_OTHER] = _OTHER
        return holder[0]


def compare(
    reply: Any, shown: Any, *, cut: bool, cut_by_adapter: bool, unmasked: tuple[tuple[str, ...], ...]
) -> Withheld:
    altered: list[Path] = []
    shortened: list[Path] = []
    revealed: list[tuple[Path, Any]] = []

    def walk(true: Any, given: Any, path: Path) -> None:
        if isinstance(given, dict) and isinstance(true, dict):
            # Without a cut, a missing key was trimmed, and trimming is how the tool means its result to be.
            if cut and len(given) < len(true):
                shortened.append(path)
            for key, item in given.items():
                walk(true.get(key), item, (*path, key))
        elif isinstance(given, list) and isinstance(true, list):
            if (cut and len(given) < len(true)) or (cut_by_adapter and len(path) <= 1):
                shortened.append(path)
            for index, (true_item, item) in enumerate(zip(true, given, strict=False)):
                walk(true_item, item, (*path, index))
        elif true != given or (cut_by_adapter and not path):
            altered.append(path)
            names = tuple(step for step in path if isinstance(step, str))
            if not cut_by_adapter and any(names[: len(wanted)] == wanted for wanted in unmasked):
                revealed.append((path, true))

    walk(as_json(reply), shown, ())
    if len(altered) + len(shortened) > _MOST_PLACES:
        return Withheld(altered=((),))
    return Withheld(altered=tuple(altered), shortened=tuple(shortened), unmasked=tuple(revealed))


def guess(shown: Any, *, cut: bool) -> Withheld:
    """For a stand-in result, whose reply is not at hand: whatever might be masked counts as masked."""
    if cut:
        return Withheld(altered=((),))
    return Withheld(altered=tuple(path for path, leaf in leaves(shown) if isinstance(leaf, str) and "*" in leaf))


def leaves(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(item, (*path, key))
    else:
        yield path, value


def _other(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _other(item) for key, item in value.items()}
    if isinstance(value, list):
        return [*map(_other, value), _OTHER]
    return f"{_OTHER}{value}{_OTHER}"


def _at(holder: list[Any], path: Path) -> Any:
    value = holder[0]
    for step in path:
        value = value[step]
    return value


def _replace(holder: list[Any], path: Path, value: Any) -> None:
    parent: Any = _at(holder, path[:-1]) if path else holder
    parent[path[-1] if path else 0] = value
