"""A server may take many spellings of a resource's URI, and a condition names one."""

import re
from urllib.parse import quote, unquote

_START = re.compile(r"[^:/?#]*:(?://[^/?#]*)?")
_DOTS = re.compile(r"[/:]\.\.?(?:/|$)")
_RESERVED = "/:@!$&'()*+,;="
# Each proxy or framework on the way may decode once more.
_DECODINGS = 3


def spellings(uri: str) -> list[str] | None:
    """The URI, and what a server may take it for. None if a `.` or `..` in its path could lead anywhere."""
    # URL parsers drop these, and read a backslash as a slash.
    plain = re.sub(r"[\x00-\x1f]", "", uri).strip()
    plain = re.split(r"[?#]", plain, maxsplit=1)[0]
    for _ in range(_DECODINGS):
        plain = unquote(plain)
    plain = plain.replace("\\", "/")
    if _DOTS.search(f"/{plain}"):
        return None
    start = found[0] if (found := _START.match(plain)) else ""
    plain = start.lower() + re.sub(r"//+", "/", plain.removeprefix(start))
    forms = (plain, quote(plain, safe=_RESERVED))
    return list(dict.fromkeys([uri, *forms, *(it.removesuffix("/") for it in forms)]))
