"""The gateway as an OAuth resource: the name for which an MCP client asks a token, and the scopes to ask with."""

import ipaddress
from urllib.parse import urlsplit

from core.base.settings import Settings

METADATA = "/.well-known/oauth-protected-resource"
_ENTRA = (".microsoftonline.com", ".microsoftonline.us", ".microsoftonline.cn", ".ciamlogin.com", ".sts.windows.net")
_DEFAULT_PORTS = {"http": ":80", "https": ":443"}


def listens_locally(settings: Settings) -> bool:
    try:
        return ipaddress.ip_address(settings.host).is_loopback
    except ValueError:
        return settings.host == "localhost"


def own_resources(settings: Settings) -> list[str]:
    """Never from a request's `Host`: whoever holds a token for another service could send that service's name."""
    if settings.public_url:
        typed = urlsplit(settings.public_url.rstrip("/"))
        # Clients put an address in its usual form before they ask a token for it.
        usual = typed._replace(netloc=typed.netloc.lower().removesuffix(_DEFAULT_PORTS.get(typed.scheme, "")))
        bases = [settings.public_url.rstrip("/"), usual.geturl()]
    elif listens_locally(settings) and not settings.mcp_allowed_hosts:
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        bases = [f"http://{name}:{settings.port}" for name in (host, "localhost")]
    else:
        bases = []
    return [f"{base}{path}" for base in dict.fromkeys(bases) for path in ("/mcp", "/mcp/")]


def base_of(settings: Settings, asked_at: str) -> str:
    return (settings.public_url or asked_at).rstrip("/")


def scopes_of(settings: Settings, base: str) -> list[str]:
    if scopes := (settings.oidc_scopes or "").split():
        return scopes
    # Entra takes a token's audience from its scopes, and refuses a `resource` that they do not name.
    is_entra = f".{urlsplit(settings.oidc_issuer or '').hostname}".endswith(_ENTRA)
    return [f"{base}/mcp/.default" if is_entra else "openid"]


def challenge(settings: Settings, asked_at: str) -> str:
    """The `WWW-Authenticate` of a 401."""
    if not settings.oidc_issuer:
        return "Bearer"
    base = base_of(settings, asked_at)
    return f'Bearer scope="{" ".join(scopes_of(settings, base))}", resource_metadata="{base}{METADATA}/mcp"'
