"""`{placeholders}` and addresses, for the types that do not speak HTTP."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any
from urllib.parse import urlsplit

from core.base.errors import InvalidArguments
from core.base.variables import REFERENCE
from core.catalog.kinds.http_styles import text_of
from core.catalog.targets import Target

_NAME = r"[^\W\d][\w-]*"
# One pass, so whatever fills one is never read as another. Braces around anything but a name are plain text.
_TEMPLATE = re.compile(rf"{REFERENCE.pattern}|\{{(?P<escaped>\{{{_NAME}\}})\}}|\{{(?P<argument>{_NAME})\}}")
_WORD = re.compile(r"[\w-]{1,100}")


def placeholders_in(*templates: str) -> frozenset[str]:
    return frozenset(match["argument"] for text in templates for match in _TEMPLATE.finditer(text) if match["argument"])


def before_placeholders(template: str) -> str:
    """The start of the template, which no argument can change."""
    return template[: next((match.start() for match in _TEMPLATE.finditer(template) if match["argument"]), None)]


def fill(template: str, argument: Callable[[str], str], variable: Callable[[str], str] = str) -> str:
    """`argument` is given a name, and `variable` a whole `${REFERENCE}`."""
    return _TEMPLATE.sub(
        lambda match: match["escaped"] or (argument(match["argument"]) if match["argument"] else variable(match[0])),
        template,
    )


def require(names: Iterable[str], arguments: Mapping[str, Any]) -> None:
    if missing := sorted(set(names) - arguments.keys()):
        raise InvalidArguments(f"'{missing[0]}' is required.")


def fill_name(template: str, arguments: Mapping[str, Any], variable: Callable[[str], str] = str) -> str:
    """The name of a stream or a routing key. An argument is one word of it, so it cannot reach another level."""

    def word(name: str) -> str:
        require([name], arguments)
        if not _WORD.fullmatch(text := text_of(arguments[name])):
            raise InvalidArguments(f"'{name}' goes into a name, so it must be 1 to 100 letters, digits, '_' or '-'.")
        return text

    return fill(template, word, variable)


def check_address(target: Target, schemes: tuple[str, ...], example: str) -> None:
    if target.url.startswith("${"):
        return
    try:
        parts = urlsplit(REFERENCE.sub("0", target.url))
        valid = parts.scheme in schemes and (parts.hostname or parts.scheme == "unix") and parts.port != -1
    except ValueError:
        valid = False
    if not valid:
        raise ValueError(f"its address should be like {example}")


def refuse_keys(target: Target, *keys: str) -> None:
    """A credential or certificate that is silently unused would be worse than an error."""
    for key in keys:
        if getattr(target, key):
            raise ValueError(f"'{key}' has no effect on a target of type {target.type}")
