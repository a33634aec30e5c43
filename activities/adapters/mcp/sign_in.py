"""Reads how an MCP server's users sign in, for an import."""

import httpx2
from mcp.client.oauth import OAuthError, OAuthSteps, ServerSettings, StepContext

from core.base.errors import SetupError
from core.base.variables import MissingVariable, Variables
from core.catalog.writer import Document
from core.openapi.user_auth import client_variables, scope_of

_NO_PROXY = ("all://localhost", "all://*.localhost", "all://127.0.0.1", "all://[::1]")


async def declared_user_auth(name: str, url: str) -> Document:
    """From its protected-resource metadata. A server that has none takes a token that each user supplies."""
    try:
        context = StepContext(
            server_url=Variables().text(url),
            settings=ServerSettings(allow_insecure_http=True),
            http_client_factory=lambda: httpx2.AsyncClient(mounts=dict.fromkeys(_NO_PROXY)),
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
