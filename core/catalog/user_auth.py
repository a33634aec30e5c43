"""What a target's `user_auth` needs in order to work."""

from collections.abc import Iterator
from urllib.parse import urlsplit

from core.base.variables import REFERENCE
from core.catalog.kinds.http_wire import HEADER_NAME
from core.catalog.targets import PROVIDER_ADDRESSES, Target, UserAuth

_TYPES = ("http", "mcp", "agent")
_FOR_ALL = {"type", "header", "format"}
_FOR_PROVIDERS = _FOR_ALL | {"token_url", "revoke_url", "issuer", "client_id", "client_secret", "scope", "audience"}
_KEYS = {
    "oauth2": set(UserAuth.model_fields),
    "token_exchange": _FOR_PROVIDERS,
    "secret": _FOR_ALL | {"return_urls"},
}
_OWN_PARAMS = {
    "response_type",
    "client_id",
    "redirect_uri",
    "scope",
    "state",
    "code_challenge",
    "code_challenge_method",
}
_FRAMING = ("host", "content-length", "content-type", "transfer-encoding", "connection")

# The keys that lead to it within `user_auth`, and what is wrong.
Fault = tuple[tuple[str, ...], str]


def user_auth_faults(target: Target) -> Iterator[Fault]:
    if (auth := target.user_auth) is None:
        return
    if target.type not in _TYPES:
        yield (), f"'user_auth' is for targets of type http, mcp and agent, not {target.type}"
        return
    if target.oauth2:
        yield (), "it has both 'user_auth' and 'oauth2', but a call as a user never uses a shared credential"
    for key in auth.model_dump(exclude_defaults=True):
        if key not in _KEYS[auth.type]:
            yield (key,), f"'{key}' has no meaning for user_auth of type {auth.type}"
    if auth.type != "secret":
        yield from (((), f"user_auth of type {auth.type} needs {what}") for what in _missing(target, auth))
    for key in PROVIDER_ADDRESSES:
        if (url := getattr(auth, key)) is not None and not _is_address(url):
            yield (key,), f"'{key}' should be like https://HOST/PATH"
    if not all(map(_is_address, auth.return_urls)):
        yield ("return_urls",), "each of 'return_urls' should be like https://HOST/PATH"
    for name in sorted(_OWN_PARAMS.intersection(auth.authorize_params)):
        yield ("authorize_params", name), f"the gateway sets '{name}' itself, so it cannot be in 'authorize_params'"
    if not HEADER_NAME.fullmatch(auth.header) or auth.header.lower() in _FRAMING:
        yield ("header",), "'header' is not the name of a header that can carry a credential"
    if (
        "{secret}" not in auth.format
        or "${" in auth.format
        or not (auth.format.isascii() and auth.format.isprintable())
    ):
        yield ("format",), "'format' should be like 'Bearer {secret}': ASCII on one line, with {secret} and no variable"


def _missing(target: Target, auth: UserAuth) -> Iterator[str]:
    endpoints = ("authorize_url", "token_url") if auth.type == "oauth2" else ("token_url",)
    given = [key for key in endpoints if getattr(auth, key)]
    # An MCP server names its provider, at which the gateway can register itself.
    finds_out = target.type == "mcp" and auth.type == "oauth2" and not given
    if len(given) < len(endpoints) and (given or not (auth.issuer or finds_out)):
        yield f"{' and '.join(repr(key) for key in endpoints)}, or else 'issuer'"
    if not auth.client_id and (auth.client_secret or not finds_out):
        yield "a 'client_id'"


def _is_address(template: str) -> bool:
    if template.startswith("${"):
        return True
    try:
        parts = urlsplit(REFERENCE.sub("0", template))
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
