"""The gateway's messages in Chinese, for people. Agents, records and logs get them in English.

A message is put together and stored long before its reader is known, so it is recognised afterwards, sentence by
sentence, by the patterns in `zh.yaml`.
"""

import re
from functools import cache
from pathlib import Path

import yaml

# `{name}` stays as it is, as does `{name…}`, which runs to the end. `{name!}` is translated in its turn.
BLANK = re.compile(r"\{(\w+)([…!]?)\}")
_WITHIN_A_SENTENCE = r"(?:(?!\. ).){1,300}?"
_SENTENCE = re.compile(r".*?(?:\. |\Z)", re.DOTALL)
_MOST_SENTENCES, _DEEPEST = 20, 24


@cache
def patterns() -> dict[str, dict[str, str]]:
    found: dict[str, dict[str, str]] = yaml.load(Path(__file__).with_name("zh.yaml").read_bytes(), yaml.BaseLoader)
    return found


@cache
def _rules(section: str) -> list[tuple[re.Pattern[str], str]]:
    def regex(english: str) -> re.Pattern[str]:
        pieces = BLANK.split(english)
        blanks = (
            f"(?P<{name}>{'.*' if mark == '…' else _WITHIN_A_SENTENCE}){re.escape(text)}"
            for name, mark, text in zip(pieces[1::3], pieces[2::3], pieces[3::3], strict=True)
        )
        return re.compile(re.escape(pieces[0]) + "".join(blanks) + r"(?: |\Z)", re.DOTALL)

    return [(regex(english), chinese) for english, chinese in patterns()[section].items()]


def in_chinese(message: str) -> str:
    """A sentence that is not known, such as a target's own, stays as it is."""
    said: list[str] = []
    at = 0
    while at < len(message) and len(said) < _MOST_SENTENCES:
        for rule, chinese in _rules("sentences"):
            if found := rule.match(message, at):
                said.append(_filled(chinese, found, 0))
                break
        else:
            found = _SENTENCE.match(message, at)
            assert found
            said.append(found[0])
        at = found.end()
    return "".join(said) + message[at:]


def _filled(chinese: str, found: re.Match[str], depth: int) -> str:
    return BLANK.sub(lambda blank: _phrase(found[blank[1]], depth + 1) if blank[2] == "!" else found[blank[1]], chinese)


def _phrase(text: str, depth: int) -> str:
    for rule, chinese in _rules("phrases") if depth < _DEEPEST else ():
        if found := rule.fullmatch(text):
            return _filled(chinese, found, depth)
    return text
