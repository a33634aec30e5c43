import pytest

from activities.adapters.mcp import http
from agent_reach import NeverSent
from tests.mcp.helpers import SdkServer


@pytest.mark.slow
async def test_a_lost_session_is_recognised_when_every_connection_is_in_use(direct, tmp_path, monkeypatch):
    monkeypatch.setattr(http, "POOL_SIZE", 1)
    server = SdkServer(tmp_path)
    target = {"type": "mcp", "url": server.url, "max_concurrency": 1, "options": {"recheck_s": 3600}}
    with server:
        await direct.send(target, {"tool": "test_simple_text"})
    with server, pytest.raises(NeverSent, match="forgotten its session"):
        await direct.send(target, {"tool": "test_simple_text"})
    assert server.calls() == 1
