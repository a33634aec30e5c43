"""Under its own name, an MCP server's tool is listed and answers as it does at its server."""

import base64
import hashlib

import mcp_types as types
import pytest

from agent_reach import ErrorInfo, Result
from app.mcp.output_schemas import keep_promise
from app.mcp.results import of_result
from tests.mcp.helpers import ERAS, by_hand, connect, rpc
from tests.mcp.shop_server import shop_server

LISTED = {
    "title": "Count stock",
    "icons": [{"src": "https://shop.example/stock.png"}],
    "annotations": {"readOnlyHint": True, "openWorldHint": False},
    "headers": {"Region": ["region"]},
}
UNITS = {"type": "object", "properties": {"units": {"type": "integer"}}, "required": ["units"]}


@pytest.fixture(scope="module")
def shop(reach):
    with shop_server("2025") as server:
        config = by_hand(server.config()["targets"][0], "read_stock", "read_masked", "write_stock")
        for tool in config["tools"]:
            tool |= {"input_schema": {"region": "string"}, "output_schema": UNITS}
            tool["operation"] = {"tool": "read_stock", "listed": LISTED}
        mask = {"name": "hide", "apply_to": ["read_masked"], "mask_fields": ["units"]}
        reach.configure({**config, "policies": [mask]})
        yield server


@pytest.mark.parametrize("mode", ERAS.values(), ids=ERAS)
async def test_a_tool_keeps_its_listing_where_the_configuration_leaves_that_true(reach, shop, mode):
    async with connect(reach, "?tools=all", mode=mode) as client:
        tools = {it.name: it.model_dump(by_alias=True, exclude_none=True) for it in (await client.list_tools()).tools}
        counted = await client.call_tool("read_stock", {"region": "north"})
        failed = await client.call_tool("read_stock", {"region": "nowhere"})
    own = tools["read_stock"]
    assert all(own[key] == LISTED[key] for key in ("title", "icons", "annotations"))
    assert (own["outputSchema"], own["inputSchema"]["properties"]["region"]["x-mcp-header"]) == (UNITS, "Region")
    assert "outputSchema" not in tools["read_masked"] and not tools["write_stock"]["annotations"]["readOnlyHint"]
    assert counted.structured_content == {"units": 4}
    assert (failed.is_error, failed.structured_content) == (True, None)
    assert failed.content == [types.TextContent(text="No such region.")]


def test_a_header_that_belies_its_argument_is_refused(reach, shop):
    shop.reset()
    meta = {types.PROTOCOL_VERSION_META_KEY: "2026-07-28", types.CLIENT_CAPABILITIES_META_KEY: {}}
    headers = {"MCP-Protocol-Version": "2026-07-28", "Mcp-Method": "tools/call", "Mcp-Name": "read_stock"}
    params = {"name": "read_stock", "arguments": {"region": "north"}, "_meta": meta}
    answer = rpc(reach, "tools/call", params, path="/mcp?tools=all", headers={**headers, "Mcp-Param-Region": "south"})
    assert (answer.status_code, answer.json()["error"]["code"], shop.begun) == (400, types.HEADER_MISMATCH, {})


async def answer_for(schema, **fields):
    result = Result(invocation_id="c", trace_id="t", **{"status": "succeeded", **fields})
    answer = of_result(result, direct=True)
    await keep_promise(answer, result, schema)
    return answer


@pytest.mark.parametrize(
    ("fields", "fits"),
    [
        ({"data": {"units": 4}, "warnings": ["It is deprecated."]}, True),
        ({"data": {"units": 4}, "truncated": True}, True),
        ({"data": {}, "truncated": True}, False),
        ({"data": "four"}, False),
        ({"status": "running"}, False),
    ],
)
async def test_an_answer_fits_the_listed_output_schema_or_is_marked_as_an_error(fields, fits):
    answer = await answer_for(UNITS, **fields)
    assert answer.is_error != fits
    assert answer.structured_content == {"units": 4} if fits else "again" in answer.content[0].text


async def test_bytes_are_back_in_the_structure_that_had_them():
    encoded, digest = base64.b64encode(b"png").decode(), hashlib.sha256(b"png").hexdigest()
    file = {"file": "f", "filename": "a.png", "content_type": "image/png", "size": 3, "sha256": digest}
    image = {"type": "image", "mimeType": "image/png", "data": encoded}
    schema = {"type": "object", "properties": {"data": {"type": "string"}}}
    answer = await answer_for(schema, data={"data": file}, files=[file], attachments=[image])
    assert answer.structured_content == {"data": encoded}


def test_a_writes_unknown_outcome_keeps_its_warning():
    error = ErrorInfo(code="upstream_error", message="The tool reported an error.", detail="No.", next="ask_human")
    result = Result(invocation_id="c", trace_id="t", status="outcome_unknown", error=error)
    assert "Do not repeat it" in of_result(result, direct=True).content[0].text
