"""Reads the header `Link` (RFC 8288).

httpx's parser is of no use here: it ends an address at `;`, and a link at a comma inside quotes.
"""

import re

_LINK = re.compile(r'<(?P<address>[^<>]*+)>(?P<parameters>(?:"(?:[^"\\]|\\.)*+"|[^",<])*+)')
_PARAMETER = re.compile(r';\s*+([^\s=;"]++)\s*+=\s*+(?:"((?:[^"\\]|\\.)*+)"|([^\s;]*+))')


def next_link(header: str) -> str | None:
    for link in _LINK.finditer(header):
        # Of a repeated parameter, the first counts.
        found = reversed(_PARAMETER.findall(link["parameters"]))
        parameters = {name.lower(): quoted or bare for name, quoted, bare in found}
        # With an anchor, it is the next of something else.
        if "next" in parameters.get("rel", "").lower().split() and not parameters.get("anchor"):
            return link["address"].strip()
    return None
