"""A result's `headers` and `next_page`: what a reply says beside its body, as far as the caller may see it."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote_plus, urlsplit

from activities.adapters.base import Dispatch, Reply
from activities.adapters.common.settings import resolve
from activities.results.links import next_link
from activities.results.next_page import next_arguments
from core.base.variables import Variables
from core.catalog.kinds.http_styles import to_json
from core.catalog.kinds.http_wire import is_credential
from core.catalog.tools import Tool
from core.messages.plan import Plan
from core.policy.masking import STRUCK, Masker, strike

MAX_HEADER_BYTES = 8192
MAX_HEADERS_BYTES = 16_384
MAX_NEXT_PAGE_BYTES = 16_384

_ALWAYS = ("location", "link", "etag", "x-total-count")
_ORIGIN = re.compile(r"(?i)(?:https?:|^|(?<=<))//(?:[^/?#\s<>]*@)?(?P<host>[^/?#\s<>,;\"]+)/?")
_PAIR = re.compile(r"(?<=[?&#])(?P<name>[^=&#?\s<>]++)=[^&#\s<>]++")


@dataclass(frozen=True)
class Shown:
    # Fields of the result.
    fields: dict[str, Any] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()


def chosen_headers(plan: Plan, dispatch: Dispatch, reply: Reply) -> dict[str, str]:
    chosen = {name: reply.headers[name] for name in _ALWAYS if name in reply.headers}
    for name in map(str.lower, plan.tool.reply_headers):
        # What the gateway itself sends may be a credential under any name.
        if name in reply.headers and not is_credential(name) and name not in map(str.lower, dispatch.target.headers):
            chosen[name] = reply.headers[name]
    return chosen


def show_headers(plan: Plan, dispatch: Dispatch, chosen: dict[str, str], data: Any, tool: Tool | None) -> Shown:
    """`tool` is the one that the next call will meet. With masks this reads all of `data`."""
    headers, warnings = _bounded(chosen)
    variables = Variables()
    address = resolve(dispatch.target.url, variables)
    secrets = dispatch.variables.secrets | variables.secrets
    arguments, page = plan.call.arguments, None
    # To call a write again is never the way to read on.
    if tool and plan.tool.is_read and dispatch.target.type == "http" and (link := next_link(headers.get("link", ""))):
        page = next_arguments(link, dispatch, tool)

    masker = Masker(plan.shaping.masks)
    for known in (arguments, data, page, {name.removeprefix("x-"): value for name, value in headers.items()}):
        masker.learn(known)
    fields: dict[str, Any] = {}
    own = _own_parameters(dispatch, address)
    new = {name: value for name, value in (page or {}).items() if arguments.get(name) != value}
    # A credential that the link adds by itself is none of the caller's arguments.
    declared = tool.input_schema.get("properties", {}) if tool else {}
    if page is not None and not any(name not in declared and (name in own or is_credential(name)) for name in new):
        # A masked argument would be sent as its stars, so then only what changes is told.
        if _may_show(page, masker, secrets) and not _holds_hidden(plan, page):
            fields["next_page"] = page
        elif new and _may_show(new, masker, secrets):
            dropped = sorted(arguments.keys() - page.keys() - set(plan.call.preset))
            gone = f", and without {', '.join(dropped)}" if dropped else ""
            warnings.append(f"There is a next page: call again with the same arguments, but {to_json(new)}{gone}.")
    # The target's origin may come from a variable, and could not be left out once it had been struck.
    struck = strike(headers, {secret for secret in secrets if not _ORIGIN.fullmatch(secret)})
    headers = strike({name: _without_access(value, address, own) for name, value in struck.items()}, secrets)
    # As in an error, a value may stand in an address with no name beside it.
    if headers := masker.apply_to_error(headers):
        fields["headers"] = headers
    return Shown(fields, tuple(warnings))


def _bounded(chosen: dict[str, str]) -> tuple[dict[str, str], list[str]]:
    """Whole or not at all: half an address is wrong, and half a secret is not recognised."""
    kept, room = {}, MAX_HEADERS_BYTES
    for name, value in chosen.items():
        if (size := len(name) + len(value.encode())) <= min(room, MAX_HEADER_BYTES):
            kept[name] = value
            room -= size
    lost = [name for name in chosen if name not in kept]
    return kept, [f"These headers of the reply are too long, and are left out: {', '.join(lost)}."] if lost else []


def _may_show(arguments: dict[str, Any], masker: Masker, secrets: Collection[str]) -> bool:
    small = len(to_json(arguments).encode()) <= MAX_NEXT_PAGE_BYTES
    return small and masker.apply(strike(arguments, secrets)) == arguments


def _holds_hidden(plan: Plan, page: dict[str, Any]) -> bool:
    """A step's hidden value may be too short to be struck."""
    shown = plan.call.shown_arguments
    return shown is not None and any(
        shown.get(name) != value for name, value in plan.call.arguments.items() if name in page
    )


def _own_parameters(dispatch: Dispatch, address: str) -> set[str]:
    """Those of the target's address, and the tool's that may be a key: one that is written out is no known secret."""
    fixed = [*dispatch.operation.get("query", ()), *_names(dispatch.operation.get("path", ""))]
    return {*_names(address), *(name for name in fixed if re.search(r"(?i)key|token|sig|auth|pass|code", name))}


def _names(address: str) -> list[str]:
    return [unquote_plus(pair["name"]) for pair in _PAIR.finditer(address)]


def _without_access(value: str, address: str, own: set[str]) -> str:
    """Without the target's own host, a login, or a credential in a query."""
    if "/" not in value and "=" not in value:
        return value
    target = urlsplit(address).netloc.rpartition("@")[2].lower()

    def origin(found: re.Match[str]) -> str:
        if re.sub(r":(80|443)$", "", found["host"].lower()) == re.sub(r":(80|443)$", "", target):
            return "/"
        return re.sub(r"//[^/]*@", "//", found[0], count=1)

    def pair(found: re.Match[str]) -> str:
        name = unquote_plus(found["name"])
        return f"{found['name']}={STRUCK}" if name in own or is_credential(name) else found[0]

    return _PAIR.sub(pair, _ORIGIN.sub(origin, value))
