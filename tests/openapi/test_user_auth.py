"""`import openapi` writes `user_auth` from the document's security schemes."""

import pytest

from core.base.errors import InvalidConfiguration

URLS = {"authorizationUrl": "https://id.example/authorize", "tokenUrl": "/token"}
CODE = {"type": "oauth2", "flows": {"authorizationCode": URLS}}
KEY = {"type": "apiKey", "in": "header", "name": "X-Key"}
CLIENT = {"type": "oauth2", "client_id": "${API_CLIENT_ID}", "client_secret": "${API_CLIENT_SECRET}"}
ENDPOINTS = {**CLIENT, "authorize_url": "https://id.example/authorize", "token_url": "http://127.0.0.1:1/token"}
PATHS = {
    "/notes": {
        "get": {"operationId": "list", "security": [{"s": ["read"]}]},
        "post": {"operationId": "add", "security": [{"s": ["write"]}]},
    },
    "/version": {"get": {"operationId": "version"}},
}


def written(api):
    (target,) = api.catalog.targets.values()
    assert (target.headers, target.oauth2) == ({}, None)
    return target.user_auth.model_dump(exclude_defaults=True)


def is_shared(api):
    target = api.catalog.targets["api"]
    return (target.user_auth, target.headers) == (None, {"Authorization": "Bearer ${API_S}"})


@pytest.mark.parametrize(
    ("scheme", "block"),
    [
        (CODE, {**ENDPOINTS, "scope": "read write"}),
        (
            {"type": "openIdConnect", "openIdConnectUrl": "https://id.example/acme/.well-known/openid-configuration"},
            {**CLIENT, "issuer": "https://id.example/acme", "scope": "openid read write"},
        ),
    ],
)
def test_an_api_that_has_people_sign_in_is_called_as_each_user(api, scheme, block, monkeypatch):
    monkeypatch.setenv("AGENT_REACH_PUBLIC_URL", "https://reach.example/")
    report = api.write(PATHS, {"s": scheme}).text()
    assert written(api) == block
    assert "https://reach.example/connect/callback" in report and "export API_CLIENT_SECRET=" in report
    before = api.files
    api.text()
    assert api.files == before


def test_swagger_2_names_the_flow_access_code(api):
    scheme = {"type": "oauth2", "flow": "accessCode", **URLS}
    api.write(PATHS, swagger="2.0", securityDefinitions={"s": scheme}).text("--base-url", "http://127.0.0.1:1")
    assert written(api) == {**ENDPOINTS, "scope": "read write"}


def test_an_import_that_shares_a_token_goes_on_doing_so_until_it_is_asked(api, monkeypatch):
    monkeypatch.setenv("API_S", "a token")
    api.write(PATHS, {"s": CODE}).text()
    monkeypatch.delenv("API_S")
    for options in ((), ("--reset",)):
        assert "--user-auth" in api.gaps(*options)["scheme"]["fix"]
        assert is_shared(api)
    api.text("--user-auth")
    assert written(api)["type"] == "oauth2"
    api.text("--no-user-auth")
    assert is_shared(api)


@pytest.mark.parametrize(
    ("scheme", "block"),
    [
        ({"type": "http", "scheme": "bearer"}, {}),
        (KEY, {"header": "X-Key", "format": "{secret}"}),
        ({"type": "oauth2", "flows": {"implicit": URLS}}, {}),
    ],
)
def test_a_token_or_key_is_each_users_own_only_on_request(api, scheme, block):
    api.write(PATHS, {"s": scheme}).text()
    assert not any(target.user_auth for target in api.catalog.targets.values())
    api.text("--user-auth")
    assert "kept from the last import: --user-auth" in api.text()
    assert written(api) == {"type": "secret", **block}


def test_no_tool_keeps_a_shared_credential_or_takes_one_as_an_argument(api):
    key = {"name": "X-Key", "in": "header", "schema": {"type": "string"}}
    admin = {"/admin": {"get": {"operationId": "admin", "security": [{"key": []}], "parameters": [key]}}}
    gaps = api.write(PATHS | admin, {"key": KEY, "s": CODE}).gaps("--user-auth")
    assert (written(api)["type"], gaps["credentials"]["items"]) == ("oauth2", ["api_admin"])
    assert not api.catalog.tools["api_admin"].input_schema.get("properties")


def test_the_document_cannot_name_a_variable(api):
    flow = {"authorizationUrl": "https://id.example/${HOME}", "tokenUrl": "https://id.example/${HOME}"}
    paths = {"/a": {"get": {"security": [{"s": ["${HOME}"]}]}}}
    api.write(paths, {"s": {"type": "oauth2", "flows": {"authorizationCode": flow}}}).text()
    assert "${HOME}" not in repr(written(api))


@pytest.mark.parametrize(
    ("scheme", "options", "said"),
    [
        ({**KEY, "in": "query"}, (), "none of those"),
        (CODE, ("--auth", "none"), "--auth none"),
        (CODE, ("--header", "Authorization: ${ALL}"), "Leave out --header Authorization"),
        (CODE, ("--query", "access_token=${ALL}"), "Leave out --query access_token"),
    ],
)
def test_what_cannot_be_called_as_a_user_is_refused(api, scheme, options, said):
    with pytest.raises(InvalidConfiguration, match=said):
        api.write(PATHS, {"s": scheme}).text("--user-auth", *options)
