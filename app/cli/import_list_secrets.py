"""Finds the secrets in a client's list of servers, and puts variables in their places."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise

from core.base.variables import REFERENCE, Variables
from core.catalog.kinds.http_wire import CREDENTIAL_NAME
from core.catalog.writer import variable_name

# Wider than for a flag that somebody typed: nobody has looked at these values with an import in mind.
_SECRET_WORD = re.compile(r"(?:^|_)(?:KEYS?|PASS(?:PHRASE)?|PWD|PAT|TOKEN|AUTH|BEARER|CREDENTIALS?|SIG|DSN)(?:_|$)")
_NAMES_NO_SECRET = re.compile(r"_(?:FILE|PATH|DIR|URL|URI|TYPE|MODE|METHOD|LIMIT)$")
_PLAIN = re.compile(r"(?i)true|false|yes|no|on|off|none|\d{1,3}")
# On the web, a user without a password is a token.
_PASSWORD = re.compile(r"(?:://[^/@:\s]*:|https?://(?=[^/@:\s]+@))([^\s/]+)@")
# A name in a query, a connection string, JSON, a header or a shell's line. Its value may hold further names.
_NAME = re.compile(r"""(?<![\w-])(?:([\w-]{1,100})(?: ?= ?|"\s*:\s*(?=")|: )|(--[\w-]{1,100}) +(?!-))["']?""")
_VALUE = re.compile(r"""(?<=")(?:[^"\\]|\\.)+|(?<=')[^']+|(?i:(?:bearer|basic|token) +)?[^&;\s"'#]+""")
_NAMED = re.compile(r"(?s)([\w-]+)(=|:(?!//) *)(.+)")
# What stands beside the variables of a secret.
_LITERAL = re.compile(r"[^\0\s]{4,}")
_SCHEME = re.compile(r"(?i)bearer|basic|token|api-?key|\w+=")
_RUN = re.compile(r"[A-Za-z0-9_+-]{20,}={0,2}")
_PIECE = re.compile(r"[A-Za-z0-9]{16,}")
_UUID = re.compile(r"(?i)[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")


@dataclass
class Secrets:
    """Those of one server."""

    server: str
    # Every variable that the whole list uses. Two secrets must never share one.
    taken: set[str]
    values: dict[str, str] = field(default_factory=dict, repr=False)
    meanings: dict[str, str] = field(default_factory=dict)

    def hide(self, name: str, value: str) -> str:
        variable = first = variable_name(self.server, name)
        number = 1
        while variable in self.taken and self.values.get(variable) != value:
            variable = f"{first}_{(number := number + 1)}"
        self.taken.add(variable)
        self.values[variable] = value
        self.meanings[variable] = f"what the list gives {self.server} as {name}"
        return f"${{{variable}}}"

    def named(self, name: str, value: str) -> str:
        """The value of a variable, a header or a flag."""
        if not _is_secret(name, value):
            return self.within(value, name)
        if "${" not in REFERENCE.sub("", value) and REFERENCE.search(value):
            value = self.within(value, name)
            parts = [(it.span(), name) for it in _LITERAL.finditer(_blanked(value)) if not _SCHEME.fullmatch(it[0])]
            return REFERENCE.sub(self._without_default, self._replace(value, parts))
        return self.hide(name, value)

    def command(self, words: list[str]) -> list[str]:
        hidden = [self.within(words[0], "command") if " " in words[0] else words[0]]
        for before, word in pairwise(words):
            if re.fullmatch(r"-[\w-]+", before) and not word.startswith("-") and _is_secret(before, word):
                hidden.append(self.named(before.lstrip("-"), word))
            elif pair := _NAMED.fullmatch(word):
                # As in `--header=Authorization: …`.
                holds_another = pair[1].startswith("-") and not _is_secret(pair[1], pair[3])
                name, _, value = ((holds_another and _NAMED.fullmatch(pair[3])) or pair).groups()
                hidden.append(word.removesuffix(value) + self.named(name.lstrip("-"), value))
            else:
                hidden.append(self.within(word, "argument"))
        return hidden

    def within(self, text: str, name: str) -> str:
        """Passwords in addresses, named secrets in queries and JSON, and whatever looks like a generated key."""
        text = self._replace(text, [(it.span(1), "password") for it in _PASSWORD.finditer(_blanked(text))])
        text = self._replace(text, list(_named_secrets(_blanked(text))))
        # The names of folders and the digests of images look generated too.
        if text.startswith(("/", "./", "~/")) or "@sha256:" in text:
            return text
        return self._replace(text, [(it.span(), name) for it in _RUN.finditer(_blanked(text)) if _is_generated(it[0])])

    def _replace(self, text: str, found: list[tuple[tuple[int, int], str]]) -> str:
        blanked, done, end = _blanked(text), "", 0
        for (start, stop), name in found:
            if "\0" not in blanked[start:stop]:
                done, end = done + text[end:start] + self.hide(name, text[start:stop]), stop
        return done + text[end:]

    def _without_default(self, reference: re.Match[str]) -> str:
        if not reference["default"]:
            return reference[0]
        self.values[reference["name"]] = Variables().text(reference[0])
        self.meanings[reference["name"]] = f"its default in the list, for {self.server}, was not written down"
        return f"${{{reference['name']}}}"


def _blanked(text: str) -> str:
    return REFERENCE.sub(lambda reference: "\0" * len(reference[0]), text)


def _named_secrets(text: str) -> Iterator[tuple[tuple[int, int], str]]:
    at = 0
    while named := _NAME.search(text, at):
        name, at = named[1] or named[2], named.end()
        if _names_a_secret(name) and (value := _VALUE.match(text, at)) and _is_secret(name, value[0]):
            yield value.span(), name.lstrip("-")
            at = value.end()


def _is_secret(name: str, value: str) -> bool:
    return bool(value) and not _PLAIN.fullmatch(value) and _names_a_secret(name)


def _names_a_secret(name: str) -> bool:
    words = variable_name(name)
    return bool(CREDENTIAL_NAME.search(name) or _SECRET_WORD.search(words)) and not _NAMES_NO_SECRET.search(words)


def _is_generated(run: str) -> bool:
    mixed = (piece for piece in _PIECE.findall(run) if re.search(r"\d", piece) and re.search(r"[A-Za-z]", piece))
    return bool(_UUID.search(run)) or any(mixed)
