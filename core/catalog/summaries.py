"""One line that says what a call will do. A caller's text stays apart from the tool's, so it cannot pass for it."""

import json
import re
import unicodedata
from collections.abc import Iterator
from typing import Any

from core.base.model import Frozen
from core.catalog.tools import Tool

MAX_VALUE_CHARS, MAX_SENTENCE_CHARS, MAX_LISTED = 60, 120, 3
_BLANK = re.compile(r"\{\s*([^{}\s]+)\s*\}")
_PLAIN_NAME = re.compile(r"[\w.-]{1,40}")
_SENTENCE_END = re.compile(r"\.(?:\s|$)|[。\n]")
# Control and format characters, line breaks, and whatever looks like the quote that closes a value.
_ESCAPED_KINDS, _LIKE_QUOTES = ("Cc", "Cf", "Zl", "Zp", "Pi", "Pf"), "＂″ʺ˝〃〝〞〟"
_MISSING = object()


class Phrase(Frozen):
    text: str
    # Otherwise it is from the configuration.
    from_caller: bool = False


def arguments_named(template: str) -> list[str]:
    return _BLANK.findall(template)


def summarize(tool: Tool, arguments: Any) -> list[Phrase]:
    """`arguments` are as their reader may see them."""
    given = arguments if isinstance(arguments, dict) else {}
    phrases = _filled(tool.approval_summary, given) if tool.approval_summary else _listed(tool, given)
    return [phrase for phrase in phrases if phrase.text]


def _filled(template: str, arguments: dict[str, Any]) -> Iterator[Phrase]:
    for index, piece in enumerate(_BLANK.split(" ".join(template.split()))):
        if index % 2 == 0:
            yield Phrase(text=piece)
        elif (value := _value_at(arguments, piece)) is _MISSING:
            yield Phrase(text="–")
        else:
            yield Phrase(text=_written(value), from_caller=True)


def _listed(tool: Tool, arguments: dict[str, Any]) -> Iterator[Phrase]:
    sentence = _SENTENCE_END.split(tool.description.strip(), 1)[0]
    yield Phrase(text=sentence if 0 < len(sentence) <= MAX_SENTENCE_CHARS else tool.name)
    # In the schema's order, or a caller would choose which of them are seen.
    declared = (*tool.input_schema.get("required", ()), *tool.input_schema.get("properties", ()))
    names = [name for name in dict.fromkeys((*declared, *arguments)) if name in arguments]
    for index, name in enumerate(names[:MAX_LISTED]):
        yield Phrase(text=", " if index else ": ")
        label = name if _PLAIN_NAME.fullmatch(name) else _written(name)
        yield Phrase(text=f"{label}={_written(arguments[name])}", from_caller=True)
    yield Phrase(text=", …" if len(names) > MAX_LISTED else "")


def _value_at(arguments: dict[str, Any], path: str) -> Any:
    value: Any = arguments
    for key in [path] if path in arguments else path.split("."):
        value = value.get(key, _MISSING) if isinstance(value, dict) else _MISSING
    return value


def _written(value: Any) -> str:
    """Text is always in quotes. A number is never cut: its start would read as a smaller one."""
    if isinstance(value, dict | list):
        return "{…}" if isinstance(value, dict) else f"[… ×{len(value)}]"
    if not isinstance(value, str):
        return json.dumps(value)
    quoted = json.dumps(value[:MAX_VALUE_CHARS], ensure_ascii=False)
    return "".join(map(_escaped, quoted)) + ("…" if len(value) > MAX_VALUE_CHARS else "")


def _escaped(letter: str) -> str:
    misleads = unicodedata.category(letter) in _ESCAPED_KINDS or letter in _LIKE_QUOTES
    return json.dumps(letter)[1:-1] if misleads else letter
