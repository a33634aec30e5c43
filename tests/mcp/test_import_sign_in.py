"""`import mcp` of a server that has its users sign in."""

import pytest

from core.catalog.compile import load_catalog
from tests.mcp.helpers import run_import
from tests.mcp.scripted_server import definition
from tests.support.backend import Answer

pytestmark = pytest.mark.slow


@pytest.fixture
def url(script, backend):
    def guarded(hit):
        if hit.headers.get("Authorization") == "Bearer m1ne":
            return script.answer(hit.json) or Answer(b"", 202)
        return Answer({}, 401, {"WWW-Authenticate": f'Bearer resource_metadata="{backend.url}/about", scope="mail"'})

    script.write([definition("look", read=True)])
    backend.on("/mcp", guarded)
    return f"{backend.url}/mcp"


def user_auth_in(out):
    assert not [file for file in out.iterdir() if "m1ne" in file.read_text()]
    target = load_catalog(out).targets["post"]
    assert not target.headers
    return target.user_auth.model_dump(exclude_defaults=True)


@pytest.mark.parametrize("registers", [True, False])
def test_the_provider_is_written_and_the_token_for_the_import_is_not(backend, url, tmp_path, registers):
    backend.on("/about", {"resource": url, "authorization_servers": [backend.url]})
    names = ["authorization_endpoint", "token_endpoint", *(["registration_endpoint"] if registers else [])]
    provider = {"issuer": backend.url, "response_types_supported": ["code"]}
    backend.on("/.well-known/oauth-authorization-server", provider | {it: f"{backend.url}/{it}" for it in names})
    done = run_import(tmp_path / "out", "post", "--url", url, "--token", "m1ne")
    assert done.returncode == 0, done.stderr
    client = {} if registers else {"client_id": "${POST_CLIENT_ID}", "client_secret": "${POST_CLIENT_SECRET}"}
    assert user_auth_in(tmp_path / "out") == {"type": "oauth2", "issuer": backend.url, "scope": "mail", **client}
    assert "/connect/callback" in done.stdout and "m1ne" not in done.stdout
    assert ("Register an application" in done.stdout) != registers
    assert {hit.path for hit in backend.hits() if hit.headers.get("Authorization")} == {"/mcp"}


def test_a_server_without_metadata_takes_each_users_secret_and_a_401_says_what_to_give(backend, url, tmp_path):
    for path in (
        "/about",
        *(f"/.well-known/{it}" for it in ("oauth-protected-resource", "oauth-protected-resource/mcp")),
    ):
        backend.on(path, Answer({}, 404))
    refused = run_import(tmp_path / "out", "post", "--url", url)
    assert refused.returncode == 1 and "--token" in refused.stderr
    done = run_import(tmp_path / "out", "post", "--url", url, "--user-auth", "--header", "Authorization: Bearer m1ne")
    assert done.returncode == 0, done.stderr
    assert user_auth_in(tmp_path / "out") == {"type": "secret"}
