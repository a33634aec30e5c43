"""`select` on `call_tool` and `get_result`."""

import json
import re

import pytest

from tests.mcp.helpers import connect, text_of
from tests.support.reach import tool

ROWS = [{"id": n, "name": f"crate number {n}"} for n in range(1500)]


@pytest.fixture
def crates(reach, backend):
    reach.configure({"tools": [tool("crates", f"{backend.url}/crates", max_result_bytes=1000)]})
    backend.on("/crates", {"rows": ROWS})
    return backend


@pytest.mark.parametrize("query", ["", "?wait_ms=20000"])
async def test_a_model_selects_from_a_call_and_again_from_its_result(reach, crates, query):
    async with connect(reach, query) as client:
        offered = [it.name for it in (await client.list_tools()).tools if "select" in it.input_schema["properties"]]
        first = await client.call_tool("call_tool", {"tool": "crates", "select": "rows[-1]"})
        handle = {"invocation_id": first.structured_content["invocation_id"]}
        second = await client.call_tool("get_result", {**handle, "select": "length(rows)"})
        bad = await client.call_tool("call_tool", {"tool": "crates", "select": "rows["})
    assert offered == ["call_tool", "get_result"]
    assert [json.loads(text_of(it)) for it in (first, second)] == [ROWS[-1], len(ROWS)]
    assert bad.is_error and "select" in text_of(bad) and len(crates.hits()) == 1


async def test_a_model_that_does_as_each_page_says_reads_the_whole_selection(reach, crates):
    async with connect(reach) as client:
        cut = await client.call_tool("call_tool", {"tool": "crates", "select": "rows[].name"})
        assert "Give the same `select`" in text_of(cut)
        onward = {"invocation_id": cut.structured_content["invocation_id"], "offset": 0, "select": "rows[].name"}
        pages = []
        while onward:
            heading, _, text = text_of(await client.call_tool("get_result", onward)).partition("\n")
            pages.append(text)
            onward = (told := re.search(r"\{.*\}", heading)) and json.loads(told[0])
    assert len(pages) > 1 and json.loads("".join(pages)) == [row["name"] for row in ROWS]


async def test_a_model_selects_from_a_chain(reach, crates):
    async with connect(reach) as client:
        chain = await client.call_tool("run_chain", {"steps": [{"id": "a", "tool": "crates"}]})
        asked = {"invocation_id": chain.structured_content["invocation_id"], "select": "a.rows[0]"}
        assert (await client.call_tool("get_result", asked)).structured_content["data"] == ROWS[0]
