"""A security scheme as a `user_auth` block, by which each user brings a credential."""

import re
from collections.abc import Iterable
from urllib.parse import urljoin

from core.catalog.kinds.http_wire import HEADER_NAME
from core.catalog.writer import variable_name
from core.openapi.document import Node, mapping, text

_DISCOVERY = re.compile(r"/\.well-known/openid-configuration/?$")


def provider_of(scheme: Node, url: str = "") -> Node | None:
    """Where a person signs in, if the scheme says so. `url` is the API's address."""

    def address(words: str) -> str:
        # The document's own words must not be able to name a variable.
        return urljoin(f"{url}/", words.replace("${", "%24%7B"))

    kind = text(scheme.get("type")).lower()
    if kind == "openidconnect" and _DISCOVERY.search(listed_at := text(scheme.get("openIdConnectUrl"))):
        return {"issuer": _DISCOVERY.sub("", address(listed_at))}
    flows = {"authorizationCode": scheme} if scheme.get("flow") == "accessCode" else mapping(scheme.get("flows"))
    flow = mapping(flows.get("authorizationCode"))
    authorize_url, token_url = text(flow.get("authorizationUrl")), text(flow.get("tokenUrl"))
    if kind == "oauth2" and authorize_url and token_url:
        return {"authorize_url": address(authorize_url), "token_url": address(token_url)}
    return None


def user_auth_of(scheme: Node, name: str, url: str = "") -> Node | None:
    """None if its credential does not go in a header of its own."""
    if provider := provider_of(scheme, url):
        return {"type": "oauth2", **provider, **client_variables(name)}
    kind, http, header = (text(scheme.get(key)) for key in ("type", "scheme", "name"))
    kind, http = kind.lower(), http.lower()
    if kind == "apikey":
        is_usable = scheme.get("in") not in ("query", "cookie") and HEADER_NAME.fullmatch(header)
        return {"type": "secret", "header": header, "format": "{secret}"} if is_usable else None
    if "basic" in (kind, http):
        return {"type": "secret", "format": "Basic {secret}"}
    return {"type": "secret"} if kind != "mutualtls" and http in ("", "bearer") else None


def client_variables(name: str) -> dict[str, str]:
    return {key: f"${{{variable_name(name, key)}}}" for key in ("client_id", "client_secret")}


def scope_of(scopes: Iterable[str]) -> dict[str, str]:
    words = " ".join(sorted(set(scopes))).replace("${", "%24%7B").strip()
    return {"scope": words} if words else {}
