"""`/mcp?wait_ms=`. Each target is held for longer than the client waits, so only the limit brings an answer."""

import json
import subprocess
import threading

import pytest
from mcp import MCPError

from tests.mcp.helpers import ACCEPT, ERAS, connect, rpc
from tests.support.backend import Answer
from tests.support.reach import COMMAND, tool
from tests.support.waiting import eventually

LONG = {"wait_ms": 300_000}


@pytest.fixture
def held(reach, backend, own):
    release = threading.Event()
    backend.on("/", Answer(until=release))
    patient = {"timeout_ms": 200_000, "budget_ms": 200_000}
    cached = tool(own, f"{backend.url}/", cache={"ttl_s": 60}, **patient)
    reach.configure({"tools": [tool("slow", f"{backend.url}/", **patient), cached]})
    yield release
    release.set()


@pytest.mark.parametrize("mode", ERAS.values(), ids=ERAS)
async def test_no_request_waits_longer_than_the_address_says(reach, held, mode):
    steps = {"steps": [{"id": "a", "tool": "slow"}], "budget_ms": 200_000}
    async with connect(reach, "?tools=all&wait_ms=20", mode=mode) as client:
        assert "slow" in [it.name for it in (await client.list_tools()).tools]
        answers = [
            await client.call_tool("call_tool", {"tool": "slow", **LONG}),
            await client.call_tool("run_chain", steps | LONG),
            await client.call_tool("slow", {}, meta={"agent-reach/wait_ms": 300_000}),
            await client.call_tool("slow", {}, meta={"agent-reach/wait_ms": None}),
        ]
        handles = [{"invocation_id": it.structured_content["invocation_id"]} for it in answers]
        answers += [await client.call_tool("get_result", handle | LONG) for handle in handles[:2]]
    assert [it.structured_content["status"] for it in answers] == ["running"] * 6
    held.set()
    assert [reach.ended(handle)["status"] for handle in handles] == ["succeeded"] * 4


@pytest.mark.slow
@pytest.mark.parametrize("more", [{}, {"select": "ok"}])
def test_a_read_that_has_waited_for_its_twin_does_not_wait_again(reach, backend, held, own, more):
    reach.call(own, wait_ms=0)
    eventually(backend.hits)
    # Its own request is answered at once, so a second wait would bring the result.
    backend.on("/", Answer())
    params = {"name": "call_tool", "arguments": {"tool": own, **more}}
    answer = rpc(reach, "tools/call", params, path="/mcp?wait_ms=1000").json()["result"]
    assert answer["_meta"]["agent-reach/result"]["status"] == "running"


@pytest.mark.slow
def test_a_search_that_waits_for_its_model_is_answered_with_advice(reach, backend, own):
    release = threading.Event()

    def embeddings(hit):
        data = [{"index": index, "embedding": [1, 0]} for index in range(len(hit.json["input"]))]
        return Answer({"data": data}, until=release if own in hit.body.decode() else None)

    backend.on("/v1/embeddings", embeddings)
    semantic = {"embedding_model": "any", "embedding_url": f"{backend.url}/v1"}
    reach.configure({"tools": [tool("slow", backend.url)], "routing": {"semantic": semantic}})
    params = {"name": "search_tools", "arguments": {"task": own}}
    # Until the new index is built, the old one answers.
    eventually(lambda: "than this connection waits" in rpc(reach, "tools/call", params, path="/mcp?wait_ms=0").text)
    release.set()
    eventually(lambda: not rpc(reach, "tools/call", params, path="/mcp?wait_ms=0").json()["result"]["isError"])


@pytest.mark.parametrize("value", ["soon", "-1", "4.5", "", "4s", "４", "1&wait_ms=2"])
def test_a_bad_limit_is_refused_by_name(reach, value):
    refused = rpc(reach, "tools/list", path=f"/mcp?wait_ms={value}", headers=ACCEPT)
    assert refused.status_code == 400 and "wait_ms in the address" in refused.json()["error"]["message"]


@pytest.mark.parametrize("mode", ERAS.values(), ids=ERAS)
async def test_a_client_shows_why_its_address_is_refused(reach, mode):
    with pytest.RaisesGroup(pytest.RaisesExc(MCPError, match="wait_ms in the address"), flatten_subgroups=True):
        async with connect(reach, "?wait_ms=soon", mode=mode):
            pass


@pytest.mark.slow
@pytest.mark.parametrize(("query", "flags"), [("/mcp?wait_ms=20", []), ("", ["--wait-ms", "20"])])
def test_the_bridge_keeps_to_the_limit(reach, held, query, flags):
    params = {"name": "call_tool", "arguments": {"tool": "slow", **LONG}}
    line = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
    command = [COMMAND, "mcp", "--url", reach.url + query, "--api-key", reach.agent_key, "--tools", "all", *flags]
    done = subprocess.run(command, input=line, capture_output=True, text=True, timeout=60)
    assert json.loads(done.stdout)["result"]["structuredContent"]["status"] == "running"
