"""A reply's headers and next page, wherever a client may look for what to show its model."""

import json

import pytest

from agent_reach.names import listed_argument
from tests.mcp.helpers import connect, text_of
from tests.support.backend import Answer
from tests.support.reach import tool

SKIP = listed_argument("$skip")


@pytest.fixture
def crates(reach, backend):
    reach.configure({"tools": [tool("crates", f"{backend.url}/crates", input_schema={"$skip": "integer"})]})
    headers = {"Link": '</crates?$skip=20>; rel="next"', "X-Total-Count": "41"}
    backend.on("/crates", Answer({"crates": [1]}, headers=headers))
    return backend


async def test_a_tool_called_by_its_own_name_gives_them_in_its_text_and_its_structure(reach, crates):
    async with connect(reach, "?tools=all") as client:
        first = await client.call_tool("crates", {})
        structure = first.structured_content
        await client.call_tool("crates", structure["agent-reach/next_page"])
        handle = {"invocation_id": first.meta["agent-reach/result"]["invocation_id"]}
        again = await client.call_tool("get_result", handle)
    assert (structure["crates"], structure["agent-reach/headers"]["x-total-count"]) == ([1], "41")
    assert structure["agent-reach/next_page"] == again.structured_content["next_page"] == {SKIP: 20}
    assert json.dumps({SKIP: 20}) in text_of(first) and '"x-total-count": "41"' in text_of(first)
    assert crates.hits()[1].query == {"$skip": "20"}


async def test_a_call_and_a_chains_step_give_them_under_the_names_that_a_search_shows(reach, crates):
    async with connect(reach) as client:
        call = await client.call_tool("call_tool", {"tool": "crates"})
        chain = await client.call_tool("run_chain", {"steps": [{"id": "a", "tool": "crates"}]})
    for result in (call.structured_content, chain.structured_content["data"]["steps"]["a"]):
        assert (result["next_page"], result["headers"]["x-total-count"]) == ({"$skip": 20}, "41")
    assert all('{"$skip": 20}' in text_of(it) for it in (call, chain))
