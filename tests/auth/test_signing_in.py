"""An MCP client that has only the gateway's address finds the provider, and gets a token that the gateway accepts."""

import asyncio
from contextlib import aclosing

import httpx2
import pytest
from mcp import Client
from mcp.client.oauth import BrowserAuth
from mcp.client.streamable_http import streamable_http_client
from pydantic import ValidationError

from core.auth.oidc import Oidc
from core.auth.resource import challenge
from core.base.errors import Unauthenticated
from core.base.settings import Settings
from tests.support.oidc_provider import AUDIENCE, oidc_provider
from tests.support.reach import Reach, tool
from tests.support.real_provider import real_provider

PUBLIC = {"public_url": "https://Reach.example:443/"}
DISCOVERY = "/.well-known/openid-configuration"


@pytest.fixture
def provider():
    with oidc_provider() as provider:
        yield provider


def verifier(issuer, **settings):
    return aclosing(Oidc(Settings(oidc_issuer=issuer, oidc_audience=AUDIENCE, **settings)))


@pytest.mark.parametrize(
    ("settings", "audience"),
    [
        (PUBLIC, AUDIENCE),
        (PUBLIC, "https://Reach.example:443/mcp"),
        (PUBLIC, ["https://reach.example/mcp", "https://login.example/userinfo"]),
        ({"public_url": "https://example.com/reach"}, "https://example.com/reach/mcp/"),
        ({}, "http://127.0.0.1:8900/mcp"),
        ({}, "http://localhost:8900/mcp"),
    ],
)
async def test_a_token_for_the_gateways_own_resource_is_accepted(provider, settings, audience):
    async with verifier(provider.server.url, **settings) as oidc:
        assert (await oidc.verify(provider.token(aud=audience))).id == "jwt:ann"


@pytest.mark.parametrize(
    ("settings", "audience"),
    [
        (PUBLIC, "https://other.example/mcp"),
        (PUBLIC, "https://reach.example"),
        (PUBLIC, "http://127.0.0.1:8900/mcp"),
        ({}, "http://127.0.0.1:8901/mcp"),
        ({"host": "0.0.0.0"}, "http://localhost:8900/mcp"),
        ({"mcp_allowed_hosts": ["reach.example"]}, "http://localhost:8900/mcp"),
    ],
)
async def test_a_token_for_another_resource_is_refused(provider, settings, audience):
    async with verifier(provider.server.url, **settings) as oidc:
        with pytest.raises(Unauthenticated, match="another audience"):
            await oidc.verify(provider.token(aud=audience))


async def test_a_token_for_the_resource_is_no_id_token(provider):
    async with verifier(provider.server.url, **PUBLIC) as oidc:
        with pytest.raises(Unauthenticated, match="another audience"):
            await oidc.verify(provider.token(aud="https://reach.example/mcp"), audience="console")


@pytest.mark.parametrize(("typed", "own"), [("/", ""), ("", "/")])
async def test_the_issuer_is_published_as_the_provider_spells_it(provider, typed, own):
    provider.server.on(DISCOVERY, lambda _: {"issuer": provider.server.url + own})
    async with verifier(provider.server.url + typed) as oidc:
        assert await oidc.issuer() == provider.server.url + own


async def test_a_provider_that_is_down_is_named_as_typed_and_not_flooded(provider):
    provider.down = True
    async with verifier(f"{provider.server.url}/") as oidc:
        assert set(await asyncio.gather(*(oidc.issuer() for _ in range(20)))) == {f"{provider.server.url}/"}
    assert len(provider.server.hits(DISCOVERY)) == 1


@pytest.mark.parametrize(
    ("issuer", "scopes", "asked"),
    [
        ("https://shop.auth0.example/", None, "openid"),
        ("https://login.microsoftonline.com/1234/v2.0", None, "https://reach.example/mcp/.default"),
        ("https://login.microsoftonline.com/1234/v2.0", " api://reach/use  openid", "api://reach/use openid"),
    ],
)
def test_a_401_says_which_scopes_to_ask_for(issuer, scopes, asked):
    settings = Settings(oidc_issuer=issuer, oidc_scopes=scopes, public_url="https://reach.example")
    metadata = "https://reach.example/.well-known/oauth-protected-resource/mcp"
    assert challenge(settings, "http://inner/") == f'Bearer scope="{asked}", resource_metadata="{metadata}"'


@pytest.mark.parametrize("scopes", ['["openid"]', "openid\n", "读"])
def test_scopes_that_no_header_can_carry_are_refused(scopes):
    with pytest.raises(ValidationError, match="oidc_scopes"):
        Settings(oidc_scopes=scopes)


@pytest.mark.slow
async def test_the_official_client_signs_in_at_a_real_provider_and_calls_as_that_person(tmp_path, backend):
    config = {"tools": [tool("payslip", f"{backend.url}/payslip", permissions=["pay:read"], forward_identity=True)]}
    with (
        real_provider(claims={"permissions": ["pay:read"]}) as provider,
        Reach(tmp_path, config, oidc_issuer=f"{provider.url}/", oidc_audience=AUDIENCE) as reach,
    ):

        async def browse(url):
            async with httpx2.AsyncClient(trust_env=False) as browser:
                authorize_url = (await browser.get(url)).headers["location"]
                await browser.get(await asyncio.to_thread(provider.sign_in, authorize_url, "ann"))

        async with asyncio.TaskGroup() as browsing:

            async def open_url(url):
                browsing.create_task(browse(url))

            async with (
                httpx2.AsyncClient(auth=BrowserAuth("a test", open_url=open_url), timeout=90) as http,
                Client(streamable_http_client(f"{reach.url}/mcp", http_client=http)) as client,
            ):
                assert not (await client.call_tool("call_tool", {"tool": "payslip"})).is_error
        assert [hit.headers["X-User-Id"] for hit in backend.hits()] == ["ann"]
        assert provider.seen.resources == [f"{reach.url}/mcp"]
        metadata = reach.http.get("/.well-known/oauth-protected-resource/mcp").json()
        assert (metadata["authorization_servers"], metadata["scopes_supported"]) == ([provider.url], ["openid"])
        token = provider.seen.issued[0]
        bound = [reach.request("GET", "/v1/calls", key=token, headers={"X-User-Id": it}) for it in ("ann", "bob")]
        assert [response.status_code for response in bound] == [200, 403]
