"""What one tenant leaves in a session with a server on the official SDK."""

import sys
from pathlib import Path

import pytest

from tests.mcp.helpers import SdkServer, by_hand

pytestmark = pytest.mark.slow


@pytest.fixture(params=["http", "stdio"])
def where(request, tmp_path):
    if request.param == "stdio":
        yield {"command": [sys.executable, str(Path(__file__).with_name("noting_server.py"))]}
        return
    with SdkServer(tmp_path, "noting_server.py") as server:
        yield {"url": server.url}


def test_a_tenant_never_reads_what_another_left_in_its_session(reach, where, own):
    reach.configure(by_hand({"name": "notes", **where}, "write_note", "read_note", timeout_ms=25_000))
    ann, amy, bob = (reach.key(f"{own}-{name}", tenant=name[0]) for name in ("ann", "amy", "bob"))
    assert reach.call("write_note", {"note": own}, key=ann)["status"] == "succeeded"
    assert [reach.call("read_note", key=key)["data"]["note"] for key in (bob, amy)] == [None, own]
