"""Reads how an MCP server's users sign in, for an import."""

import ssl

import httpx2
from mcp.client.oauth import OAuthError, OAuthSteps, ServerSettings, StepContext

from core.base.errors import SetupError
from core.base.proxies import DIRECT
from core.base.variables import MissingVariable, Variables
from core.catalog.writer import Document
from core.openapi.user_auth import client_variables, scope_of


async def declared_user_auth(name: str, url: str, verify: ssl.SSLContext | bool = True) -> Document:
    """From its protected-resource metadata. A server that has none takes a token that each user supplies."""
    try:
        context = StepContext(
            server_url=Variables().text(url),
            settings=ServerSettings(allow_insecure_http=True),
            http_client_factory=lambda: httpx2.AsyncClient(verify=verify, mounts=DIRECT),
        )
        found = await OAuthSteps().discover(context)
    except (OAuthError, MissingVariable, ValueError) as error:
        if isinstance(error, OAuthError) and error.reason == "metadata_not_found":
            return {"type": "secret"}
        raise SetupError(f"Nothing was imported: it is not clear how the server's users sign in. {error}.") from None
    provider = found.authorization_server
    return {
        "type": "oauth2",
        # Written down, so that the server cannot later send users, or the gateway's secret, to another provider.
        "issuer": provider.issuer.replace("${", "%24%7B"),
        **({} if provider.registration_endpoint else client_variables(name)),
        **scope_of(found.scopes),
    }
