"""Imports of servers that redirect, speak the older transport, or have a private CA."""

import asyncio
import json

import pytest
import uvicorn
from mcp.server.mcpserver import MCPServer

from activities.adapters.mcp.address import redirected
from app.cli.import_mcp_server import Wanted, import_server
from app.cli.import_tls import tls_options
from app.embedded.ports import free_port
from core.base.errors import SetupError
from core.catalog.compile import load_catalog
from tests.mcp.helpers import run_import
from tests.mcp.scripted_server import definition
from tests.support.backend import Answer, Backend
from tests.support.certificates import Authority
from tests.support.waiting import eventually


@pytest.fixture
def serve(script):
    script.write([definition("look", read=True)])
    return lambda hit: script.answer(hit.json) or Answer(b"", 202)


def target_of(out, url, **keys):
    import_server(Wanted("post", url, **keys), out, force=False, reset=False)
    return load_catalog(out).targets["post"]


def test_a_redirect_to_the_same_origin_is_followed_and_written(backend, serve, tmp_path, monkeypatch):
    monkeypatch.setenv("POST_KEY", "s3cr3t")
    backend.on("/mcp", Answer(b"", 307, {"Location": f"{backend.url}/mcp/?key=s3cr3t"}))
    backend.on("/mcp/", serve)
    url = f"{backend.url}/mcp?key=${{POST_KEY}}"
    assert target_of(tmp_path / "out", url).url == f"{backend.url}/mcp/?key=${{POST_KEY}}"


def test_the_next_import_of_a_server_that_redirects_keeps_its_headers(backend, serve, tmp_path):
    backend.on("/mcp", Answer(b"", 308, {"Location": "/mcp/"}))
    backend.on("/mcp/", serve)
    target_of(tmp_path / "out", f"{backend.url}/mcp", headers={"X-Team": "a"})
    assert target_of(tmp_path / "out", f"{backend.url}/mcp").headers == {"X-Team": "a"}


def test_a_redirect_to_another_origin_or_in_a_circle_is_not_followed(backend, tmp_path):
    with Backend() as other:
        backend.on("/mcp", Answer(b"", 307, {"Location": f"{other.url}/mcp"}))
        with pytest.raises(SetupError, match=f"another origin, {other.url}\\."):
            target_of(tmp_path, f"{backend.url}/mcp", headers={"Authorization": "Bearer s3cr3t"})
        assert other.hits() == []
    backend.on("/mcp", Answer(b"", 307, {"Location": "/mcp"}))
    with pytest.raises(SetupError, match="more than 5 times"):
        target_of(tmp_path, f"{backend.url}/mcp")


def test_a_redirect_neither_adds_a_variable_to_the_address_nor_writes_one_out(monkeypatch):
    monkeypatch.setenv("POST_BASE", "https://a.example/s3cr3t")
    assert redirected("${POST_BASE}/mcp", "mcp/?a=${HOME}") == "${POST_BASE}/mcp/?a=%24%7BHOME}"
    with pytest.raises(SetupError, match="Give the final address"):
        redirected("${POST_BASE}/mcp", "/v2/s3cr3t/mcp")


@pytest.mark.slow
async def test_the_older_transport_is_found_and_written(reach, tmp_path):
    tools, port = MCPServer("older", log_level=None), free_port()
    tools.add_tool(lambda: "Found.", name="look", description="Looks.")
    server = uvicorn.Server(uvicorn.Config(tools.sse_app(), port=port, log_config=None, timeout_graceful_shutdown=0))
    serving = asyncio.create_task(asyncio.to_thread(server.run))
    try:
        await asyncio.to_thread(eventually, lambda: server.started)
        target = await asyncio.to_thread(target_of, tmp_path, f"http://127.0.0.1:{port}/sse/")
        assert (target.url, target.options["transport"]) == (f"http://127.0.0.1:{port}/sse", "sse")
        reach.configure("\n---\n".join(file.read_text() for file in tmp_path.glob("*.yaml")))
        assert reach.call("post_look")["data"] == "Found."
    finally:
        server.should_exit = True
        await serving


@pytest.fixture
def private(backend, tmp_path):
    """Puts `backend` behind TLS, with client certificates."""
    authority = Authority(tmp_path)
    context = authority.server_context(wants_certificate=True)
    backend._server.socket = context.wrap_socket(backend._server.socket, server_side=True)
    return backend.url.replace("http", "https"), {
        "ca_file": str(authority.file),
        "cert_file": authority.issue("client"),
    }


def test_a_private_ca_and_a_client_certificate_serve_the_import_and_are_written(
    backend, serve, private, tmp_path, monkeypatch
):
    base, tls = private
    monkeypatch.chdir(tmp_path)
    backend.on("/mcp", serve)
    backend.on(
        "/.well-known/oauth-protected-resource/mcp", {"resource": f"{base}/mcp", "authorization_servers": [base]}
    )
    endpoints = {it: f"{base}/{it}" for it in ("authorization_endpoint", "token_endpoint")}
    backend.on(
        "/.well-known/oauth-authorization-server", {"issuer": base, "response_types_supported": ["code"], **endpoints}
    )
    with pytest.raises(SetupError, match="not trusted"):
        target_of(tmp_path / "out", f"{base}/mcp")
    for given in (tls_options("ca.pem", "client.pem", None), tls_options(None, None, None)):
        target = target_of(tmp_path / "out", f"{base}/mcp", tls=given, user_auth=True)
        assert (target.tls.model_dump(exclude_none=True), target.user_auth.issuer) == (tls, base)


@pytest.mark.slow
def test_the_command_takes_the_tls_files(backend, serve, private, tmp_path):
    base, tls = private
    backend.on("/mcp", serve)
    files = ("--ca-file", tls["ca_file"], "--cert-file", tls["cert_file"], "--key-file", tls["cert_file"])
    done = run_import(tmp_path / "out", "post", "--url", f"{base}/mcp", "--json", *files)
    assert json.loads(done.stdout)["tools"] == 1, done.stderr


def test_an_import_goes_through_the_environments_proxy(backend, serve, tmp_path, monkeypatch):
    monkeypatch.setattr("urllib.request.getproxies", lambda: {"http": backend.url})
    backend.on("/mcp", Answer(b"", 307, {"Location": "/mcp/"}))
    backend.on("/mcp/", serve)
    assert target_of(tmp_path / "out", "http://post.invalid/mcp").url == "http://post.invalid/mcp/"
