"""Configuration as it may be shown: whatever could be a credential that was typed out is hidden."""

import re
from typing import Any

from core.base.variables import REFERENCE
from core.catalog.kinds.http_wire import CREDENTIAL_NAME
from core.catalog.targets import PROVIDER_ADDRESSES

HIDDEN = "(hidden)"

_SECRET_NAME = re.compile(r"(?i)(^|[-_.])(key|pass|pwd|token|sig|signature|auth|credentials?)$")
_NOT_SECRET = re.compile(r"(?i)routing_key|idempotency")
# A credential goes by any name here.
_SECRET_PLACES = frozenset({"headers", "env", "query"})
_PLAIN_HEADERS = frozenset({"accept", "accept-language", "content-type", "host", "user-agent"})
_SCHEME = re.compile(r"(?i)\s*(bearer|basic|token|apikey)?[\s:]*")
_PLACEHOLDER = re.compile(r"\{\w+\}")
_USER = re.compile(r"(?<=://)(?:[^/:\s]*:(?!\d+/)\S*|[^/\s]*)(?=@)")
_QUERY_VALUE = re.compile(r"([?&][^=&\s]+=)([^&\s]+)")
_ASSIGNMENT = re.compile(r"([\w.-]+)(=|: *)((?:(?:Bearer|Basic) )?(?:\$\{[^}]*\}|[^\s&'\"])+)")
_PATH = re.compile(r"(://[^/]*/).+")


def redact(value: Any, path: tuple[str, ...]) -> Any:
    """`path` is the section, then the keys that lead to the value."""
    if isinstance(value, dict):
        return {key: redact(item, (*path, key)) for key, item in value.items()}
    if isinstance(value, list):
        # In a command line, the word after `--token` is one.
        options = [it if isinstance(it, str) and re.fullmatch(r"-[\w-]+", it) else None for it in (None, *value)]
        return [redact(item, (*path, option) if option else path) for option, item in zip(options, value, strict=False)]
    if value is None or isinstance(value, bool):
        return value
    if _is_secret(path):
        return _only_references(str(value))
    if not isinstance(value, str):
        return value
    if path[0] == "notifications" and path[-1] == "url":
        # A webhook's address is its credential.
        value = _PATH.sub(rf"\1{HIDDEN}", value)
    whole = REFERENCE.fullmatch(value)
    if (
        whole
        and path[0] == "targets"
        and path[-1] in ("url", *PROVIDER_ADDRESSES)
        and "://" in (whole["default"] or "")
    ):
        # Whatever the variable is called, a reviewer must see where calls would go.
        return f"${{{whole['name']}:-{redact(whole['default'], path)}}}"
    value = _USER.sub(_user, value)
    value = _QUERY_VALUE.sub(lambda found: found[1] + _only_references(found[2]), value)
    value = REFERENCE.sub(lambda found: _bare(found) if _names_secret(found["name"] or "") else found[0], value)
    return _ASSIGNMENT.sub(
        lambda found: found[1] + found[2] + _only_references(found[3]) if _names_secret(found[1]) else found[0], value
    )


def _user(found: re.Match[str]) -> str:
    # After one of these, what looks like a user name may be the real host, and what looks like the host a decoy.
    doubtful = re.search(r"[/?#\\]", REFERENCE.sub("", found[0]))
    return _only_references(found[0]) + ("(the host may be in the hidden part)" if doubtful else "")


def _is_secret(path: tuple[str, ...]) -> bool:
    if path[0] == "roles":
        return False
    if path[0] in ("tools", "overlays") and path[1:2] == ("arguments",):
        # The argument's name is followed by `fixed` or `default`, and then by the value's own keys.
        return path[3:4] != ("description",) and path[-1] != "$from" and any(map(_names_secret, path[2:]))
    placed = path[0] != "tools" and _SECRET_PLACES.intersection(path[:-1]) and path[-1].lower() not in _PLAIN_HEADERS
    return bool(placed) or _names_secret(path[-1])


def _names_secret(name: str) -> bool:
    return bool(CREDENTIAL_NAME.search(name) or _SECRET_NAME.search(name)) and not _NOT_SECRET.search(name)


def _only_references(text: str) -> str:
    """A reviewer must see which variables go where, so those stay."""
    shown, start = [], 0
    for reference in (*REFERENCE.finditer(text), None):
        literal = text[start : reference.start() if reference else len(text)]
        shown.append(literal if _SCHEME.fullmatch(_PLACEHOLDER.sub("", literal)) else HIDDEN)
        if reference:
            shown.append(_bare(reference))
            start = reference.end()
    return "".join(shown)


def _bare(reference: re.Match[str]) -> str:
    return f"${{{reference['name']}:-{HIDDEN}}}" if reference["default"] else reference[0]
