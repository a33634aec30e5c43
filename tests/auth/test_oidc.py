import asyncio
import time
from contextlib import AsyncExitStack, aclosing

import jwt
import pytest

from core.auth import oidc
from core.auth.oidc import Oidc
from core.base.errors import SetupError, Unauthenticated, Unavailable
from core.base.settings import Settings
from tests.support.oidc_provider import AUDIENCE, oidc_provider


@pytest.fixture
def provider():
    with oidc_provider() as provider:
        yield provider


@pytest.fixture
async def verifier(provider):
    async with AsyncExitStack() as stack:

        async def make(**settings):
            made = Oidc(Settings(oidc_issuer=provider.server.url, oidc_audience=AUDIENCE, **settings))
            return await stack.enter_async_context(aclosing(made))

        yield make


@pytest.mark.parametrize("algorithm", ["RS256", "ES256"])
async def test_a_token_gives_a_caller_that_no_key_can_be(provider, verifier, algorithm):
    provider.add_key("k", algorithm)
    token = provider.token("k", tenant="shop", roles=["support"], permissions=["a:b"], risk_score=0.2, role="admin")
    caller = await (await verifier()).verify(token)
    assert (caller.id, caller.tenant, caller.roles, caller.permissions) == ("jwt:ann", "shop", ("support",), ("a:b",))
    assert (caller.claims["id"], caller.claims["risk_score"]) == ("ann", 0.2)
    assert not {"role", "exp"} & set(caller.claims)


@pytest.mark.parametrize(
    ("claim", "claims"),
    [
        ("realm_access.roles", {"realm_access": {"roles": ["Care Team", "admin"]}}),
        ("https://shop.test/roles", {"https://shop.test/roles": ["admin", "Care Team"]}),
    ],
)
async def test_with_a_role_map_the_provider_grants_nothing_else(provider, verifier, claim, claims):
    checker = await verifier(oidc_roles_claim=claim, oidc_role_map={"Care Team": ["support"]})
    caller = await checker.verify(provider.token(permissions=["*"], **claims))
    assert (caller.roles, caller.permissions, caller.tenant) == (("support",), (), "default")


@pytest.mark.parametrize(
    ("claims", "cause"),
    [
        ({"exp": 1}, "expired"),
        ({"exp": None}, "no `exp`"),
        ({"nbf": 2**40}, "not valid yet"),
        ({"aud": "billing"}, "another audience"),
        ({"aud": None}, "no `aud`"),
        ({"iss": "https://other.test"}, "another issuer"),
        ({"sub": None}, "no `sub`"),
        ({"sub": "a\nb"}, "`sub` claim"),
        ({"tenant": ["a", "b"]}, "`tenant` claim"),
        ({"signer": "stranger"}, "none of the provider's keys"),
    ],
)
async def test_a_bad_token_is_refused_with_its_cause(provider, verifier, claims, cause):
    provider.add_key("stranger", publish=False)
    with pytest.raises(Unauthenticated, match=cause):
        await (await verifier()).verify(provider.token(**claims))


async def test_unsigned_symmetric_and_malformed_tokens_are_refused_without_a_fetch(provider, verifier):
    claims = {"iss": provider.server.url, "aud": AUDIENCE, "sub": "ann", "exp": time.time() + 60}
    checker = await verifier()
    for token in (
        jwt.encode(claims, None, "none"),
        jwt.encode(claims, "k" * 32),
        "a.b.c",
        "",
        "é.\ud800.x",
        "x" * 20_000,
    ):
        with pytest.raises(Unauthenticated):
            await checker.verify(token)
    assert provider.key_fetches == 0


async def test_keys_are_fetched_once_and_again_for_a_rotation_but_not_for_every_stranger(
    provider, verifier, monkeypatch
):
    monkeypatch.setattr(oidc, "REFETCH_GAP_S", 600)
    checker = await verifier()
    await asyncio.gather(*(checker.verify(provider.token()) for _ in range(20)))
    assert provider.key_fetches == 1
    provider.published.clear()
    provider.add_key("second")
    assert (await checker.verify(provider.token("second"))).id == "jwt:ann"
    for kid in ("first", "x", "y"):
        with pytest.raises(Unauthenticated):
            await checker.verify(provider.token(kid, signer="first"))
    assert provider.key_fetches == 2


async def test_known_keys_serve_through_an_outage_and_without_any_the_gateway_says_so(provider, verifier, monkeypatch):
    monkeypatch.setattr(oidc, "KEYS_FRESH_S", 0)
    warm, cold = await verifier(), await verifier()
    await warm.verify(provider.token())
    provider.down = True
    assert (await warm.verify(provider.token())).id == "jwt:ann"
    with pytest.raises(Unavailable):
        await cold.verify(provider.token())


async def test_a_sign_in_token_must_name_the_client_and_the_nonce(provider, verifier):
    checker, token = await verifier(), provider.token(aud="console", nonce="n1")
    assert await checker.verify(token, audience="console", nonce="n1")
    with pytest.raises(Unauthenticated, match="another sign-in"):
        await checker.verify(token, audience="console", nonce="n2")


async def test_an_issuer_needs_an_audience_and_no_issuer_means_no_tokens(provider):
    with pytest.raises(SetupError, match="OIDC_AUDIENCE"):
        Oidc(Settings(oidc_issuer=provider.server.url))
    with pytest.raises(Unauthenticated, match="API keys only"):
        await Oidc(Settings()).verify(provider.token())
