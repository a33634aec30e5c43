import asyncio
from contextlib import asynccontextmanager

import httpx2
import mcp_types as types
import pytest
from mcp import Client, MCPError
from mcp.client.streamable_http import streamable_http_client

from tests.connections.fronts import code_on, site  # noqa: F401
from tests.mcp.helpers import ERAS, rpc, text_of
from tests.support.chains import step

# ruff: noqa: F811

CREATE = ("call_tool", {"tool": "issue_create", "arguments": {}})


@asynccontextmanager
async def client_of(site, user, mode="auto", on_question=None, query=""):
    headers = {"Authorization": f"Bearer {site.reach.agent_key}", "X-User-Id": user}
    async with httpx2.AsyncClient(headers=headers, timeout=90) as http:
        transport = streamable_http_client(f"{site.reach.url}/mcp{query}", http_client=http)
        async with Client(transport, mode=mode, elicitation_callback=on_question) as client:
            yield client


def follow(site, user, link):
    site.confirm(code_on(site.browser().get(link)), user=user).raise_for_status()


def answering(action, asked):
    async def on_question(_, params):
        asked.append(params)
        return types.ElicitResult(action=action)

    return on_question


@pytest.mark.parametrize("mode", ERAS.values(), ids=ERAS)
async def test_a_client_that_takes_no_elicitation_gets_the_link_as_text_and_structure(site, own, mode):
    async with client_of(site, own, mode) as client:
        refused = await client.call_tool(*CREATE)
        error = refused.structured_content["error"]
        assert refused.is_error and error["connection"] == "tracker" and error["connect_url"] in text_of(refused)
        follow(site, own, error["connect_url"])
        assert not (await client.call_tool(*CREATE)).is_error
    assert len(site.backend.hits("/issue_create")) == 1


async def test_in_2026_the_call_goes_on_once_when_the_user_is_back_from_the_link(site, own):
    browsing = []

    async def on_question(_, params):
        # As a real client does, it answers when the browser opens, and not when the user is done there.
        browsing.append(asyncio.get_running_loop().call_later(0.3, follow, site, own, params.url))
        return types.ElicitResult(action="accept")

    async with client_of(site, own, on_question=on_question) as client:
        result = await client.call_tool(*CREATE)
    assert (result.structured_content["status"], len(browsing)) == ("succeeded", 1)
    assert len(site.backend.hits("/issue_create")) == 1


@pytest.mark.parametrize("action", ["decline", "cancel", "accept"])
async def test_in_2026_a_user_who_does_not_connect_is_asked_once(site, own, action):
    asked = []
    async with client_of(site, own, on_question=answering(action, asked), query="?wait_ms=100") as client:
        refused = await client.call_tool(*CREATE)
    assert [params.mode for params in asked] == ["url"]
    assert refused.structured_content["error"]["code"] == "connection_required"
    assert site.backend.hits("/issue_create") == []


async def test_a_chain_that_has_begun_is_never_offered_for_another_round(site, own):
    site.ask("PUT", "/wiki", user=own, json={"secret": "s3cret"})
    site.ask("PUT", "/vault", user=own, json={"secret": "s3cret"})
    site.backend.on("/page_read", lambda _: {"gone": site.ask("DELETE", "/vault", user=own).status_code})
    steps = [step("first", "page_read"), step("second", "vault_read", needs=["first"])]
    asked = []
    async with client_of(site, own, on_question=answering("accept", asked)) as client:
        stopped = await client.call_tool("run_chain", {"steps": steps})
    assert stopped.is_error and "connection_required" in text_of(stopped)
    assert (asked, len(site.backend.hits("/page_read"))) == ([], 1)


async def test_in_2025_a_client_that_declared_urls_gets_the_protocols_error(site, own):
    async with client_of(site, own, "legacy", answering("accept", [])) as client:
        with pytest.raises(MCPError) as refused:
            await client.call_tool(*CREATE)
        (asked,) = types.ElicitationRequiredErrorData.model_validate(refused.value.data).elicitations
        assert refused.value.code == types.URL_ELICITATION_REQUIRED
        assert asked.elicitation_id and asked.url in refused.value.message
        follow(site, own, asked.url)
        assert not (await client.call_tool(*CREATE)).is_error
    assert len(site.backend.hits("/issue_create")) == 1


@pytest.mark.parametrize(
    ("version", "elicitation", "given"),
    [("2025-11-25", {"url": {}}, True), ("2025-11-25", {}, False), ("2025-06-18", {"url": {}}, False)],
)
def test_a_session_id_says_whether_its_client_takes_urls(reach, version, elicitation, given):
    hello = {"protocolVersion": version, "clientInfo": {"name": "test", "version": "1"}}
    answer = rpc(reach, "initialize", {**hello, "capabilities": {"elicitation": elicitation}})
    assert answer.json()["result"]["protocolVersion"] == version
    assert ("url" in answer.headers["mcp-session-id"].split(".")) == given
