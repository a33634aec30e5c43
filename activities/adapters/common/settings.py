"""Resolves the variables in a target's settings, noting which of them are secrets."""

import re
from urllib.parse import quote, unquote

from core.base.variables import REFERENCE, Variables
from core.catalog.kinds.http_wire import CREDENTIAL_NAME

_PASSWORD = re.compile(r"://[^/@:]*:([^/]*)@|[?&](?:password|passwd|pwd)=([^&]*)", re.IGNORECASE)
_SECRET_NAME = re.compile(r"(?i)key|pass|pwd|token|credential")


def resolve(template: str, variables: Variables, *, name: str = "") -> str:
    """Only what looks like a credential is a secret: any other value would be struck from results too."""

    def value(reference: re.Match[str]) -> str:
        names = (name, reference["name"] or "")
        secret = reference["file"] or any(CREDENTIAL_NAME.search(it) or _SECRET_NAME.search(it) for it in names)
        text = variables.secret(reference[0]) if secret else variables.text(reference[0])
        _note_passwords(text, variables)
        return text

    return REFERENCE.sub(value, template)


def resolve_url(template: str, variables: Variables) -> str:
    """A variable in the password's place is the password itself, so it may hold `@`, `/`, `#` or `%`."""
    hidden = REFERENCE.sub(lambda reference: "x" * len(reference[0]), template)
    places = [range(*match.span(match.lastindex or 0)) for match in _PASSWORD.finditer(hidden)]

    def value(reference: re.Match[str]) -> str:
        if any(reference.start() in place for place in places):
            return quote(variables.secret(reference[0]), safe="")
        return variables.text(reference[0])

    url = REFERENCE.sub(value, template)
    _note_passwords(url, variables)
    return url


def _note_passwords(text: str, variables: Variables) -> None:
    for match in _PASSWORD.finditer(text):
        if password := match[match.lastindex or 0]:
            variables.secrets.update((password, unquote(password)))
