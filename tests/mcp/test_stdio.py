"""A child that dies around the time of a request."""

import asyncio

import psutil
import pytest

from activities.adapters.mcp.stdio import StdioLink
from agent_reach import NeverSent, OutcomeUnknown
from core.catalog.kinds.mcp import McpOptions
from tests.mcp.scripted_server import definition
from tests.support.waiting import eventually

WRITE = ("tools/call", {"name": "write", "arguments": {}})


@pytest.fixture
async def link(script):
    link = StdioLink(McpOptions(command=script.write([definition("write")]).command))
    await link.open()
    yield link
    await link.aclose()


@pytest.fixture
def child(script, link):
    return psutil.Process(script.read("starts.jsonl")[0])


async def test_a_write_for_a_child_that_is_known_to_have_exited_was_never_sent(script, link, child):
    child.kill()
    await asyncio.to_thread(eventually, lambda: link.broken)
    with pytest.raises(NeverSent):
        await link.request(*WRITE)
    assert script.calls() == []


async def test_a_write_in_the_pipe_of_a_child_that_dies_is_unknown_even_if_it_was_not_read(script, link, child):
    child.suspend()
    await asyncio.to_thread(eventually, lambda: child.status() == psutil.STATUS_STOPPED)
    sending = asyncio.create_task(link.request(*WRITE))
    await asyncio.sleep(0)
    child.kill()
    with pytest.raises(OutcomeUnknown):
        await sending
    assert script.calls() == []
