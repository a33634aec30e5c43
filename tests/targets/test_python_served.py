"""A Python adapter as its author meets it: a file in the configuration's `adapters/` folder."""

import shutil

import pytest

from tests.support.waiting import eventually

MANIFEST = """
capability: parcel.track
description: Where a parcel is now.
idempotency: query_safe
input_schema:
  number: {type: string, required: true}
---
capability: parcel.track
routes: [{target: declared-nowhere}]
"""
ADAPTER = """
from agent_reach import BaseAdapter

class ParcelTrackAdapter(BaseAdapter):
    async def invoke(self, params, context):
        async with context.httpx_client.get("%s", params=params) as response:
            return {**response.json(), "for": context.caller_id, "through": context.target, "edition": %d}
"""


@pytest.fixture
def adapter_file(reach):
    folder = reach.config / "adapters"
    folder.mkdir(exist_ok=True)
    yield folder / "parcels.py"
    reach.configure({"tools": []})
    before = reach.catalog()["version"]
    shutil.rmtree(folder)
    eventually(lambda: reach.catalog()["version"] != before)


def test_a_class_serves_the_tool_of_its_name_and_edits_need_no_restart(reach, backend, adapter_file):
    backend.on("/parcels", {"city": "Hangzhou"})
    before = reach.catalog()["version"]
    adapter_file.write_text(ADAPTER % (f"{backend.url}/parcels", 1))
    eventually(lambda: reach.catalog()["version"] != before)
    reach.configure(MANIFEST)
    result = reach.call("parcel.track", {"number": "P1"})
    assert result["data"] == {"city": "Hangzhou", "for": "agent", "through": "declared-nowhere", "edition": 1}
    assert [(hit.query, hit.headers["X-Invocation-Id"]) for hit in backend.hits()] == [
        ({"number": "P1"}, result["invocation_id"])
    ]

    adapter_file.write_text(ADAPTER % (f"{backend.url}/parcels", 2))
    eventually(lambda: reach.call("parcel.track", {"number": "P1"})["data"]["edition"] == 2)
