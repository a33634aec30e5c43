import asyncio
import json
from contextlib import AsyncExitStack, asynccontextmanager
from uuid import uuid4

import httpx
import httpx2
import pytest
from mcp import Client, MCPError
from mcp.client.streamable_http import streamable_http_client

from app.services.listeners import MAX_STREAMS_OF_CALLER, MAX_SUBSCRIPTIONS_OF_STREAM
from core.catalog.kinds.mcp import pin_of
from tests.connections.accounts import User
from tests.mcp.helpers import ACCEPT, ERAS, SdkServer, by_hand, connect, rpc
from tests.support.postgres import postgres_server
from tests.support.reach import Reach
from tests.support.waiting import eventually

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::mcp.MCPDeprecationWarning")]

PREFIX = "reach://docs/"
TOOLS, PROMPTS, RESOURCES = (f"notifications/{it}/list_changed" for it in ("tools", "prompts", "resources"))


class Changing(SdkServer):
    def __init__(self, folder):
        super().__init__(folder, "changing_server.py")

    def heard(self, uri):
        return [line.split()[0] for line in self._log.read_text().splitlines() if line.split()[1:] == [uri]]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Changing(tmp_path_factory.mktemp("changing")) as server:
        yield server


def docs(server, era="2025", target=(), **more):
    url = server.url.replace("/mcp", "/2026") if era == "2026" else server.url
    config = by_hand({"name": "docs", "url": url, "uri_prefix": PREFIX, **dict(target)}, "touch", "add", "redefine")
    for name in ("read", "list"):
        entry = {"name": f"docs:{name}", "description": "Documents.", "target": "docs", "permissions": ["docs"]}
        config["tools"].append(entry | {"operation": {"request": f"resources/{name}"}})
    return config | more


def fresh(count):
    return [f"doc://{uuid4().hex}" for _ in range(count)]


def hello(reach):
    asked = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    return {"Mcp-Session-Id": rpc(reach, "initialize", asked).headers["mcp-session-id"]}


async def until(condition):
    await asyncio.to_thread(eventually, condition)


async def call(reach, *what, **options):
    assert (await asyncio.to_thread(reach.call, *what, **options))["status"] == "succeeded"


async def touch(reach, *uris, **options):
    await call(reach, "touch", {"uris": list(uris)}, **options)


@asynccontextmanager
async def hearing(reach, era, *uris, key=None, headers=None, lists=False):
    """The official client. Yields what it hears: a resource's public URI, or the method that names a list."""
    heard = []

    async def hear(message):
        if not isinstance(message, Exception) and "acknowledged" not in message.method:
            heard.append(getattr(message.params, "uri", message.method))

    async def opened(response):
        if response.request.method == "GET":
            streaming.set()

    streaming, public = asyncio.Event(), [PREFIX + uri for uri in uris]
    headers = {"Authorization": f"Bearer {key or reach.agent_key}", **(headers or {})}
    async with AsyncExitStack() as stack:
        http = httpx2.AsyncClient(headers=headers, timeout=90, event_hooks={"response": [opened]})
        transport = streamable_http_client(
            f"{reach.url}/mcp?tools=all", http_client=await stack.enter_async_context(http)
        )
        client = await stack.enter_async_context(Client(transport, mode=ERAS[era], message_handler=hear))
        if era == "2025":
            await streaming.wait()
            for uri in public:
                await client.subscribe_resource(uri)
        else:
            wanted = {f"{it}_list_changed": lists for it in ("tools", "prompts", "resources")}
            await stack.enter_async_context(client.listen(resource_subscriptions=public, **wanted))
        yield heard


async def refusal_of(reach, era, uri, **options):
    async with connect(reach, mode=ERAS[era], **options) as client, AsyncExitStack() as stack:
        listening = client.listen(resource_subscriptions=[PREFIX + uri]) if era == "2026" else None
        with pytest.raises(MCPError) as refused:
            await (stack.enter_async_context(listening) if listening else client.subscribe_resource(PREFIX + uri))
    return refused.value.data["error"]["code"]


@pytest.mark.parametrize("era", ERAS)
async def test_clients_of_both_revisions_share_one_subscription_that_ends_with_the_last(reach, server, era):
    reach.configure(docs(server, era))
    mine, other = fresh(2)
    async with hearing(reach, "2025", mine) as first:
        async with hearing(reach, "2026", mine) as second:
            await touch(reach, other, f"{mine}0", mine)
            await until(lambda: first and second)
        await touch(reach, mine)
        await until(lambda: len(first) == 2)
        assert (first, second, server.heard(mine)) == ([PREFIX + mine] * 2, [PREFIX + mine], ["subscribed"])
    await until(lambda: server.heard(mine) == ["subscribed", "unsubscribed"])


async def test_a_tenant_hears_only_of_its_own_session(reach, server):
    reach.configure(docs(server))
    key, (uri, last) = reach.key("tenant-b", tenant="b", permissions=["*"]), fresh(2)
    async with hearing(reach, "2025", uri) as ours, hearing(reach, "2026", uri, last, key=key, lists=True) as theirs:
        await call(reach, "add")
        await touch(reach, uri)
        await until(lambda: sorted(ours) == [RESOURCES, PREFIX + uri])
        await touch(reach, last, key=key)
        await until(lambda: theirs)
    assert theirs == [PREFIX + last]


@pytest.mark.parametrize("era", ERAS)
async def test_subscribing_is_refused_limited_and_recorded_as_a_read_is(reach, server, era):
    name, (uri, second) = f"reader-{era}", fresh(2)
    reach.configure(docs(server, policies=[{"name": name, "quota": "2/month"}]))
    assert await refusal_of(reach, era, uri, key=reach.key(name)) == "forbidden"
    key = reach.key(name, permissions=["docs"])
    assert await refusal_of(reach, era, "fixed:1", key=key) == "invalid_request"
    async with hearing(reach, era, uri, key=key):
        assert await refusal_of(reach, era, second, key=key) == "quota_exceeded"
    assert (server.heard(uri)[0], server.heard(uri).count("subscribed"), server.heard(second)) == ("subscribed", 1, [])

    def records():
        items = reach.get("/v1/calls", key=reach.admin_key, caller=name).json()["items"]
        return len(items) == 4 and sorted((it["tool"], it["status"]) for it in items)

    assert eventually(records) == [("docs:read", "refused")] * 3 + [("docs:read", "succeeded")]


async def test_a_caller_stops_hearing_of_what_a_rule_takes_away_and_with_its_key(reach, server):
    reach.configure(docs(server))
    key, (lost, kept) = reach.key("fading", permissions=["docs"]), fresh(2)
    async with hearing(reach, "2026", lost, kept, key=key) as heard:
        denial = {"deny": ["docs:read"], "if": f'arguments.uri in ["{lost}", "{kept}/secret"]'}
        await asyncio.to_thread(reach.configure, docs(server, routing={"rules": [denial]}))
        await touch(reach, lost, f"{kept}/secret", f"{kept}/open")
        await until(lambda: heard and server.heard(lost)[-1] == "unsubscribed")
        reach.request("DELETE", "/v1/keys/fading", key=reach.admin_key).raise_for_status()
        await touch(reach, kept)
        await until(lambda: server.heard(kept)[-1] == "unsubscribed")
    assert heard == [f"{PREFIX}{kept}/open"]


async def test_a_notification_passes_no_mask_and_leaves_no_old_result_in_the_cache(reach, server):
    config, (uri,) = docs(server, policies=[{"name": "phones", "mask_fields": ["phone"]}]), fresh(1)
    next(it for it in config["tools"] if it["name"] == "docs:read")["cache"] = {"ttl_s": 600}
    reach.configure(config)

    def read():
        return reach.post("/v1/resources/read", {"uri": PREFIX + uri}).json()["data"]["contents"]

    async with hearing(reach, "2026", uri) as heard:
        assert (before := read()) == read()
        await touch(reach, f"{uri}/phone=13812345678")
        await until(lambda: heard)
        assert (heard, read() != before) == ([PREFIX + uri], True)


async def test_a_user_subscribes_with_their_connection_and_stops_hearing_without_it(reach, server):
    reach.configure(docs(server, "2026", {"user_auth": {"type": "secret"}}))
    ann, bo, (uri,) = User(reach, uuid4().hex), User(reach, uuid4().hex), fresh(1)
    as_ann, as_bo = ({"X-User-Id": it.name} for it in (ann, bo))
    assert await refusal_of(reach, "2026", uri, headers=as_ann) == "connection_required"
    ann.give({"name": "docs"}, "secret-of-ann")
    bo.give({"name": "docs"}, "secret-of-bo")
    async with hearing(reach, "2025", uri, headers=as_ann) as hers, hearing(reach, "2026", uri, headers=as_bo) as his:
        ann.disconnect({"name": "docs"})
        await touch(reach, uri, headers=as_bo)
        await until(lambda: his and server.heard(uri) == ["subscribed", "subscribed", "unsubscribed"])
    assert hers == []


async def test_after_a_lost_link_the_gateway_subscribes_again_and_says_that_it_may_have_changed(reach, tmp_path):
    restarted, (uri,) = Changing(tmp_path), fresh(1)
    async with AsyncExitStack() as stack:
        with restarted:
            reach.configure(docs(restarted))
            heard = await stack.enter_async_context(hearing(reach, "2026", uri))
        with restarted:
            await until(lambda: heard == [PREFIX + uri])
            await touch(reach, uri)
            await until(lambda: len(heard) == 2)
            assert restarted.heard(uri) == ["subscribed"] * 2


async def test_a_list_is_said_to_change_only_for_those_who_see_the_change(reach, server):
    config = docs(server)
    pin = pin_of({"description": "As imported.", "inputSchema": {"type": "object"}})
    steady = {"name": "steady", "description": "Steady.", "target": "docs", "permissions": ["docs"]}
    config["tools"].append(steady | {"operation": {"tool": "steady", "pin": pin}})
    reach.configure(config)
    async with (
        hearing(reach, "2025") as insider,
        hearing(reach, "2026", key=reach.key("outsider"), lists=True) as outsider,
    ):
        await call(reach, "redefine", {"text": "Changed."})
        await until(lambda: insider == [TOOLS])
        await call(reach, "add")
        await until(lambda: insider == [TOOLS, RESOURCES])
        config["tools"].append({"name": "hi", "description": "Hi.", "target": "docs", "operation": {"prompt": "hi"}})
        await asyncio.to_thread(reach.configure, config)
        await until(lambda: outsider and len(insider) == 3)
    assert (insider, outsider) == ([TOOLS, RESOURCES, PROMPTS], [PROMPTS])


@pytest.mark.parametrize("era", ERAS)
async def test_the_capabilities_say_that_changes_are_told(reach, era):
    async with connect(reach, mode=ERAS[era]) as client:
        has = client.server_capabilities
    assert has.tools.list_changed is has.prompts.list_changed is has.resources.list_changed is True
    assert has.resources.subscribe


async def test_past_its_limits_a_caller_is_refused_and_still_served(reach, server):
    reach.configure(docs(server))
    key = reach.key("greedy", permissions=["*"])
    headers = {**ACCEPT, "Authorization": f"Bearer {key}"}
    async with httpx.AsyncClient(base_url=reach.url, headers=headers, timeout=60) as http, AsyncExitStack() as stack:
        streams = [http.stream("GET", "/mcp", headers=hello(reach)) for _ in range(MAX_STREAMS_OF_CALLER + 1)]
        statuses = [(await stack.enter_async_context(it)).status_code for it in streams]
        assert statuses == [200] * MAX_STREAMS_OF_CALLER + [405]
        assert await refusal_of(reach, "2026", "doc://1", key=key) == "quota_exceeded"
        await touch(reach, key=key)
    async with connect(reach) as client:
        with pytest.raises(MCPError, match="A stream may hold"):
            await client.listen(resource_subscriptions=fresh(MAX_SUBSCRIPTIONS_OF_STREAM + 1)).__aenter__()


async def test_listeners_leave_half_of_a_servers_sessions_to_calls(reach, server):
    reach.configure(docs(server, target={"session": "caller", "max_sessions": 2}))
    key, (uri,) = reach.key("second", permissions=["*"]), fresh(1)
    async with hearing(reach, "2026", uri):
        assert await refusal_of(reach, "2026", uri, key=key) == "busy"
        await touch(reach, key=key)


async def test_a_subscription_reaches_a_stream_at_another_replica_and_a_drain_ends_streams_cleanly(server, tmp_path):
    config, (uri, kept) = docs(server, "2026"), fresh(2)
    with postgres_server() as new_database, Reach(tmp_path / "a", config, db_dsn=(dsn := new_database())) as first:
        services, session = first.services(), hello(first)
        shared = {"temporal_addr": services["temporal"]["address"], "redis_addr": services["redis"]["url"]}
        headers = {**ACCEPT, **session, "Authorization": f"Bearer {first.agent_key}"}
        with (
            Reach(tmp_path / "b", config, db_dsn=dsn, **shared) as second,
            second.http.stream("GET", "/mcp", headers=headers) as stream,
        ):
            told = (json.loads(line[5:])["params"] for line in stream.iter_lines() if line.startswith("data:"))
            asked = {"uri": PREFIX + uri}
            assert rpc(first, "resources/subscribe", asked, headers=session).json()["result"] == {}
            # For what it may have missed on its way to the stream.
            assert next(told) == asked
            stranger = first.key("stranger", permissions=["*"])
            assert rpc(first, "resources/unsubscribe", asked, headers=session, key=stranger).json()["result"] == {}
            await touch(first, uri)
            assert next(told) == asked
            rpc(first, "resources/unsubscribe", asked, headers=session)
            await until(lambda: server.heard(uri).count("subscribed") == server.heard(uri).count("unsubscribed"))
            async with connect(second) as client, client.listen(resource_subscriptions=[PREFIX + kept]) as listening:
                await asyncio.to_thread(second.stop)
                # Both raise if the stream is cut.
                assert ([event async for event in listening], list(told)) == ([], [])
