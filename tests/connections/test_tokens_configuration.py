"""`user_auth` is only compiled here: nothing is sent to any address."""

import pytest

from app.registry.ownership import compile_part
from core.base.errors import Forbidden
from core.catalog.bundle import Bundle
from core.catalog.compile import compile_bundle
from core.registry.diff import compare
from tests.support.registry import files, version

CLIENT = "client_id: a, client_secret: '${PAY_SECRET:-}'"
OAUTH2 = f"type: oauth2, authorize_url: 'https://pay.test/a', token_url: 'https://pay.test/t', {CLIENT}"
TEAM = "teams: [{name: pay, role: dev, names: [pay.*], hosts: [pay.test], variables: [PAY_*]}]"


def config(auth, keys=""):
    return f"targets:\n  - name: pay.t\n    url: https://pay.test\n    user_auth: {{{auth}}}\n    {keys}\n"


def report(auth, keys=""):
    return compile_bundle(Bundle(files=files(config(auth, keys))))


@pytest.mark.parametrize(
    ("auth", "keys"),
    [
        (OAUTH2, "type: agent"),
        ("type: oauth2, issuer: '${ISSUER}', client_id: a", ""),
        ("type: oauth2", "type: mcp"),
        ("type: oauth2, client_id: a", "type: mcp"),
        ("type: secret, header: X-Key, format: '{secret}'", ""),
        (f"type: token_exchange, token_url: 'https://id.test', audience: hr, {CLIENT}", ""),
    ],
)
def test_each_way_to_act_as_a_user_compiles(auth, keys):
    assert report(auth, keys).require().targets["pay.t"].user_auth


@pytest.mark.parametrize(
    ("auth", "keys", "cause"),
    [
        ("type: oauth2, client_id: a", "", "'authorize_url' and 'token_url', or else 'issuer'"),
        ("type: oauth2, client_id: a, token_url: 'https://id.test'", "type: mcp", "'authorize_url' and"),
        ("type: oauth2, issuer: 'https://id.test'", "", "a 'client_id'"),
        ("type: oauth2, client_secret: '${S}'", "type: mcp", "a 'client_id'"),
        ("type: oauth2, client_id: a, issuer: id.test", "", "'issuer' should be like"),
        ("type: token_exchange, client_id: a", "type: mcp", "'token_url', or else 'issuer'"),
        ("type: secret, scope: a", "", "'scope' has no meaning"),
        ("type: secret, format: Bearer", "", "with {secret}"),
        ("type: secret, format: '${secret}'", "", "no variable"),
        ("type: secret, header: Host", "", "'header'"),
        ("type: secret, return_urls: ['javascript:a']", "", "'return_urls'"),
        (f"{OAUTH2}, authorize_params: {{state: a}}", "", "sets 'state' itself"),
        ("type: secret", "type: grpc", "not grpc"),
        ("type: secret", "oauth2: {token_url: 'https://id.test', client_id: a, client_secret: '${S}'}", "both"),
    ],
)
def test_a_user_auth_that_cannot_work_is_refused_at_its_line(auth, keys, cause):
    assert [problem.line for problem in report(auth, keys).errors if cause in problem.message] == [4]


def test_a_typed_client_secret_is_warned_of_and_never_shown_but_a_new_provider_is():
    typed = "type: oauth2, client_id: a, client_secret: SESAME{0}, issuer: '${{AUTH:-https://id{0}.test}}'"
    assert any("'client_secret' looks like a credential" in it.message for it in report(typed.format(1)).warnings)
    none, one, two = version("tools: []"), version(config(typed.format(1))), version(config(typed.format(2)))
    for old in (none, one):
        shown = compare(old, two).model_dump_json()
        assert ("SESAME" in shown, "https://id2.test" in shown) == (False, True)


def as_team(auth, keys=""):
    old = version(TEAM)
    return compile_part(old, old.catalog.teams[0], Bundle(files=files(config(auth, keys))))[1].require()


@pytest.mark.parametrize(
    "auth",
    [
        OAUTH2,
        "type: secret",
        f"type: oauth2, issuer: '${{PAY_ID}}', {CLIENT}",
        f"type: token_exchange, token_url: '${{PAY_ID}}', {CLIENT}",
    ],
)
def test_a_team_may_use_a_provider_that_it_was_given(auth):
    assert as_team(auth).targets["pay.t"].user_auth


@pytest.mark.parametrize(
    ("auth", "keys", "cause"),
    [
        (OAUTH2.replace("pay.test/t", "crm.test/t"), "", "only its `hosts`"),
        (f"{OAUTH2}, revoke_url: 'https://crm.test'", "", "only its `hosts`"),
        (OAUTH2.replace("PAY_SECRET", "CRM_SECRET"), "", "variable CRM_SECRET"),
        (f"type: oauth2, issuer: 'https://pay.test', {CLIENT}", "", "must give `authorize_url`"),
        ("type: oauth2", "type: mcp", "must give `authorize_url`"),
        (f"type: token_exchange, token_url: 'https://pay.test', {CLIENT}", "", "its callers' tokens"),
    ],
)
def test_a_team_sends_no_token_beyond_its_bounds(auth, keys, cause):
    with pytest.raises(Forbidden, match=cause):
        as_team(auth, keys)
