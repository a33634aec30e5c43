"""What an import takes over from the last one under its name."""

import re
import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import typer

from core.base.errors import InvalidConfiguration

# The catalog ignores `x-` keys.
RECORD = "x-import-options"

Reset = Annotated[bool, typer.Option("--reset", help="Forget the options of the last import under this name.")]

# By flag: a word, several words, values by name, or whether it is on.
Options = dict[str, Any]


@dataclass
class Earlier:
    # None if there was no import, or it left no record.
    options: Options | None = None
    targets: list[dict[str, Any]] = field(default_factory=list)
    tools: set[str] = field(default_factory=set)
    # The middle parts of files that are named like the import's, and hold something else, such as policies.
    taken: set[str] = field(default_factory=set)

    def merge(self, given: Options, *, forget: Collection[str] = ()) -> tuple[Options, list[str]]:
        """The options to use, and what to say of those that were not given again. Named values add up."""
        before, options = self.options or {}, {}
        for flag, value in given.items():
            old = None if flag in forget else before.get(flag)
            if isinstance(value, dict):
                old = old if isinstance(old, dict) else {}
                again = set(map(str.lower, value)) if flag == "header" else set()
                value = {it: old[it] for it in old if it in value or it.lower() not in again} | value
            elif value in (None, []) and isinstance(old, list if value == [] else (str, bool)):
                value = old
            if value not in (None, [], {}):
                options[flag] = value
        was, used, typed = _words(before), _words(options), _words(given)
        notes = []
        if kept := [it for it in used if it not in typed]:
            notes.append(f"kept from the last import: {' '.join(kept)} (--reset forgets them)")
        if dropped := [it for it in was if it not in used]:
            notes.append(f"dropped from the last import: {' '.join(dropped)}")
        if self.options is None and self.targets:
            notes.append("the last import left no record of its options; if it had any that you left out, give them")
        return options, notes

    def beside(self, groups: Mapping[str, Sequence[dict[str, Any]]]) -> dict[str, list[dict[str, Any]]]:
        """The groups under names that leave the user's files alone: an API may well have the tag `policies`."""
        moved: dict[str, list[dict[str, Any]]] = {}
        for group, documents in groups.items():
            while re.sub(r"\W+", "-", group.lower()).strip("-") in self.taken:
                group = f"imported-{group}"
            moved.setdefault(group, []).extend(documents)
        return moved


def read_earlier(out: Path, name: str) -> Earlier:
    from core.catalog.documents import Unreadable, parse

    earlier = Earlier()
    for path in sorted(out.glob(f"{name}.*.yaml")):
        try:
            text = path.read_text(encoding="utf-8-sig")
            documents = [it for it in parse(text) if isinstance(it, dict)]
        except (OSError, UnicodeError, Unreadable):
            # The writer refuses to replace it, and the report says that it does not load.
            continue
        if not text.startswith(f"# Imported as {name} "):
            # One that still has the import's entries has only lost its first line, and counts as edited.
            if not any(RECORD in it or "capability" in it or _declares(it, name) for it in documents):
                earlier.taken.add(path.stem.removeprefix(f"{name}."))
            continue
        for document in documents:
            if isinstance(document.get(RECORD), dict):
                earlier.options = _as_words(document[RECORD])
            earlier.targets += _targets(document)
            earlier.tools.update([str(document["capability"])] if "capability" in document else [])
    return earlier


def named_values(lines: list[str] | None, flag: str, form: str) -> dict[str, str]:
    """`form` is `Name: value` or `name=value`."""
    separator = ":" if ":" in form else "="
    if not all(separator in line for line in lines or ()):
        raise InvalidConfiguration(f"{flag} takes '{form}'.")
    return {key.strip(): value.strip() for key, value in (line.split(separator, 1) for line in lines or ())}


def _as_words(record: dict[str, Any]) -> Options:
    """Someone may have edited it, and left a number unquoted."""
    options: Options = {}
    for flag, value in record.items():
        if isinstance(value, dict):
            options[flag] = {key: str(it) for key, it in value.items()}
        elif isinstance(value, bool) and flag == "user-auth":
            options[flag] = value
        elif value is not None:
            options[flag] = list(map(str, value)) if isinstance(value, list) else str(value)
    return options


def _targets(document: dict[str, Any]) -> list[dict[str, Any]]:
    targets = document.get("targets")
    return [it for it in targets if isinstance(it, dict)] if isinstance(targets, list) else []


def _declares(document: dict[str, Any], target: str) -> bool:
    return any(it.get("name") == target for it in _targets(document))


def _words(options: Options) -> list[str]:
    words = []
    for flag, value in options.items():
        if isinstance(value, bool):
            words.append(f"--{flag}" if value else f"--no-{flag}")
            continue
        if isinstance(value, dict):
            value = [f"{key}{': ' if flag == 'header' else '='}{it}" for key, it in value.items()]
        values = value if isinstance(value, list) else [value]
        # A URL may hold a password.
        shown = (re.sub(r"(?<=://)[^/@\s]+@", "…@", str(it)) for it in values if it is not None)
        words += [f"--{flag} {shlex.quote(it)}" for it in shown]
    return words
