"""The proxy that the environment names holds for each kind of target that speaks HTTP."""

import pytest

from agent_reach import NeverSent
from core.base.proxies import proxy_for
from tests.support.wire import response, wire_server


@pytest.mark.parametrize(
    ("host", "port", "proxy"),
    [
        ("shop.invalid", 443, "http://proxy.invalid:3128"),
        ("db.inner.invalid", 443, None),
        ("one.invalid", 8443, None),
        ("one.invalid", 443, "http://proxy.invalid:3128"),
        ("127.0.0.2", 443, None),
        ("app.localhost", None, None),
        ("::1", 443, None),
    ],
)
def test_only_loopback_and_the_listed_hosts_go_around_the_proxy(monkeypatch, host, port, proxy):
    monkeypatch.setenv("https_proxy", "proxy.invalid:3128")
    monkeypatch.setenv("no_proxy", ".inner.invalid,one.invalid:8443")
    assert proxy_for("https", host, port) == proxy


@pytest.mark.slow
async def test_grpc_over_tls_goes_through_the_proxy(direct, monkeypatch):
    async with wire_server() as proxy:
        proxy.answer = response(502)
        monkeypatch.setattr("urllib.request.getproxies", lambda: {"https": proxy.url})
        with pytest.raises(NeverSent):
            await direct.send({"type": "grpc", "url": "grpcs://shop.invalid"}, {"method": "shop.v1.Notes/Add"})
        assert {(seen.method, seen.target) for seen in proxy.seen} == {("CONNECT", "shop.invalid:443")}
