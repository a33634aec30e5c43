import time

import pytest
from sqlalchemy import func, select

from core.auth.identity import Caller, Subject
from core.base.errors import NotFound
from core.base.ids import new_id
from core.discovery import companions, service
from core.discovery.messages import DiscoverRequest
from core.store.discovery import discoveries, searches, uses
from core.store.tables import calls
from tests.discovery.helpers import add_calls, ask, catalog_of, names
from tests.discovery.test_learning import SLANG, learnt
from tests.mcp.helpers import connect
from tests.support.reach import tool
from tests.support.waiting import eventually

on_each_store = pytest.mark.parametrize(
    "store", ["sqlite", pytest.param("postgres", marks=pytest.mark.slow)], indirect=True
)
WEATHER = "the weather in Oslo"


async def search(discovery, store, catalog, task, user=None, **request):
    subject = Subject(caller=Caller(id="agent"), user={"id": user} if user else {})
    asked = DiscoverRequest(task=task, max_tools=1, **request)
    await discovery.discover(catalog, subject, frozenset(catalog.tools), asked, over_mcp=True)
    await store.flush()


async def rows(store, table):
    return await store.read(lambda connection: connection.scalar(select(func.count()).select_from(table)))


@on_each_store
async def test_a_call_teaches_only_the_same_callers_and_users_recent_search(serve, store):
    catalog = catalog_of()
    discovery, replica = await serve(catalog), await serve(catalog)
    await search(discovery, store, catalog, WEATHER, "ann", session_id="s")
    await search(discovery, store, catalog, "refund my order", "ann", request_id="r")
    await add_calls(store, "refund_create", 1, time.time(), user_id="bob", request_id="r")
    others = [{"user_id": "bob"}, {"user_id": None}, {"caller": "b"}, {"tenant": "b"}, {"session_id": "t"}]
    for call in (*others, {"next": "retry"}, {"parent_id": "chain"}, {"request_id": "q"}):
        await add_calls(store, "weather_now", 1, time.time(), **{"user_id": "ann"} | call)
    await add_calls(store, "weather_now", 1, time.time() + 601, user_id="ann")
    await add_calls(store, "mail_send", 1, time.time() + 121, user_id="ann")
    await replica.learn()
    assert (await learnt(replica), await rows(store, uses)) == ([], 0)

    await search(discovery, store, catalog, SLANG, "ann")
    await add_calls(store, "weather_now", 3, time.time(), user_id="ann")
    await add_calls(store, "parcel_track", 1, time.time(), user_id="ann")
    for each in (replica, discovery):
        await each.learn()
    found = {(it.task, it.tool, it.offered, it.seen) for it in await learnt(replica) if it.tool != "mail_send"}
    assert found == {(WEATHER, "weather_now", True, 1), (SLANG, "parcel_track", False, 1)}


@on_each_store
@pytest.mark.parametrize("request_id", [None, "r"])
async def test_steps_teach_only_where_the_agent_chose_them(serve, store, request_id):
    discovery = await serve(catalog := catalog_of())
    await search(discovery, store, catalog, WEATHER, request_id=request_id)
    for chain, step in (("(chain)", "weather_now"), ("refund_create", "mail_send")):
        await add_calls(store, chain, 1, time.time(), request_id=request_id)
        finding = select(calls.c.id).filter_by(tool=chain)
        parent_id = await store.read(lambda connection, finding=finding: connection.scalar(finding))
        await add_calls(store, step, 1, time.time(), request_id=request_id, parent_id=parent_id)
    await discovery.learn()
    assert {it.tool for it in await learnt(discovery)} == {"weather_now", "refund_create"}


async def test_many_calls_after_one_search_are_learnt_from_as_one(serve, store):
    discovery = await serve(catalog := catalog_of())
    await search(discovery, store, catalog, WEATHER)
    for name in ("weather_now", "mail_send"):
        await add_calls(store, name, 50, time.time())
    found = await discovery.examples.learn(catalog.routing.learning)
    assert sorted(it.tool for it in found) == ["mail_send", "weather_now"]


async def test_a_task_without_ids_is_kept_briefly_and_only_for_learning_over_mcp(serve, store, monkeypatch):
    discovery = await serve(catalog := catalog_of())
    await ask(discovery, catalog, WEATHER)
    for learning in ({"mode": "off"}, {"over_mcp": False}):
        await search(discovery, store, catalog_of(learning=learning), WEATHER)
    assert await rows(store, searches) == 0
    await search(discovery, store, catalog, WEATHER)
    await discovery.forget_searches()
    assert (await rows(store, searches), await rows(store, discoveries)) == (1, 0)
    monkeypatch.setattr(service, "SEARCH_KEPT_S", 0)
    await discovery.forget_searches()
    assert await rows(store, searches) == 0


async def job(discovery, store, catalog, *tools):
    await ask(discovery, catalog, SLANG, request_id=(request_id := new_id()))
    await store.flush()
    for name in tools:
        await add_calls(store, name, 1, time.time(), request_id=request_id)
    await discovery.learn()
    await discovery.companions.refresh()


async def pairs(discovery, catalog):
    page = await discovery.companions.page(catalog.routing.learning, tenant=None, cursor=None, limit=100)
    return {(it.tool, it.companion): it for it in page.items}


def brought(answer):
    return {it.name: it.why.used_with for it in answer.tools if it.why.used_with}


@on_each_store
async def test_a_companion_is_offered_as_the_mode_says_and_only_where_it_may_be(serve, store):
    catalog, auto, off = (catalog_of(learning={"mode": mode}) for mode in ("review", "auto", "off"))
    discovery, replica = await serve(catalog), await serve(catalog)
    for _ in range(2):
        await job(discovery, store, catalog, "weather_now", "invoice_make")
    await replica.learn()
    pair = (await pairs(replica, catalog))["weather_now", "invoice_make"]
    assert (pair.seen, pair.share, pair.state) == (2, 0.667, "candidate")
    expected = {"invoice_make": "weather_now"}
    assert [brought(await ask(replica, it, WEATHER)) for it in (catalog, auto, off)] == [{}, expected, {}]

    with pytest.raises(NotFound):
        await discovery.companions.review([pair.id, "nope"], "adopted", actor="ops")
    await discovery.companions.review([pair.id], "adopted", actor="ops")
    await discovery.companions.forget(time.time() + 1)
    await replica.companions.refresh()
    assert list(await pairs(replica, catalog)) == [("weather_now", "invoice_make")]
    answer = await ask(replica, catalog, WEATHER)
    assert (names(answer)[0], brought(answer)) == ("weather_now", expected)
    assert [it.score for it in answer.tools] == sorted((it.score for it in answer.tools), reverse=True)
    assert names(await ask(replica, catalog, "zzyzx qwfp")) == []
    for elsewhere in ({"tenant": "other"}, {"allowed": ["weather_now"]}, {"max_tools": 1}):
        assert "invoice_make" not in (await ask(replica, catalog, WEATHER, **elsewhere)).model_dump_json()

    await replica.companions.review([pair.id], "rejected", actor="ops")
    await job(replica, store, catalog, "weather_now", "invoice_make")
    assert brought(await ask(replica, auto, WEATHER)) == {}


async def test_a_tool_that_took_a_second_search_is_a_companion_of_the_first(serve, store):
    discovery = await serve(catalog := catalog_of())
    for task, name in ((WEATHER, "weather_now"), ("send an email", "mail_send")):
        await search(discovery, store, catalog, task)
        await add_calls(store, name, 1, time.time())
    await discovery.learn()
    assert (await pairs(discovery, catalog))["weather_now", "mail_send"].seen == 1


async def test_old_uses_make_way_and_a_rare_pair_is_none(serve, store, monkeypatch):
    monkeypatch.setattr(companions, "MAX_USES", 4)
    discovery = await serve(catalog := catalog_of())
    for tools in (("parcel_track", "invoice_make"), ("weather_now", "mail_send"), ("weather_now",), ("weather_now",)):
        await job(discovery, store, catalog, *tools)
    assert list(await pairs(discovery, catalog)) == [("mail_send", "weather_now")]


@pytest.mark.slow
async def test_an_ordinary_mcp_client_teaches_examples_and_companions(reach, backend, own):
    texts = {f"{own}_sky": "The weather in a city.", f"{own}_note": "登记。"}
    reach.configure({"tools": [tool(name, backend.url, description=text) for name, text in texts.items()]})
    sky, note = texts

    def listed(what):
        return reach.get(f"/v1/{what}", key=reach.admin_key, tenant=own).json()["items"]

    async with connect(reach, key=reach.key(own, tenant=own)) as client:

        async def found():
            return (await client.call_tool("search_tools", {"task": WEATHER})).structured_content["tools"]

        eventually(lambda: not reach.post("/v1/discover", {"task": WEATHER}).json()["warnings"])
        assert [it["name"] for it in await found()] == [sky]
        assert not (await client.call_tool("call_tool", {"tool": sky})).is_error
        assert not (await client.call_tool("run_chain", {"steps": [{"id": "a", "tool": note}]})).is_error
        [pair] = eventually(lambda: [it for it in listed("companions") if it["tool"] == sky], seconds=150)
        assert {(it["task"], it["tool"]) for it in listed("examples")} == {(WEATHER, sky), (WEATHER, note)}
        assert reach.cli("companions", "adopt", pair["id"], key=reach.admin_key).stdout == "Adopted 1.\n"
        assert [(it["name"], it["why"].get("used_with")) for it in await found()] == [(sky, None), (note, sky)]
