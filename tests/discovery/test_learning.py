import time

import pytest

from core.base.errors import NotFound
from core.base.ids import new_id
from tests.discovery.helpers import add_calls, ask, catalog_of, names

pytestmark = pytest.mark.parametrize(
    "store", ["sqlite", pytest.param("postgres", marks=pytest.mark.slow)], indirect=True
)
SLANG = "do a zorblat for the blue folks"


async def use(discovery, store, catalog, task, tool, **call):
    """A discovery, then a call in the same request."""
    request_id = new_id()
    await ask(discovery, catalog, task, request_id=request_id)
    await store.flush()
    await add_calls(store, tool, 1, time.time(), **{"request_id": request_id} | call)
    await discovery.learn()
    await discovery.apply_examples()


async def learnt(discovery, state=None):
    return (await discovery.examples.page(tenant=None, tool=None, state=state, cursor=None, limit=100)).items


@pytest.mark.parametrize("task", [SLANG, "走一下蓝单流程"])
async def test_an_adopted_example_teaches_its_own_tenant_alone(serve, store, task):
    catalog = catalog_of()
    discovery, replica = await serve(catalog), await serve(catalog)
    await use(discovery, store, catalog, task, "refund_create")
    [candidate] = await learnt(discovery)
    assert (candidate.task, candidate.tool, candidate.state) == (task, "refund_create", "candidate")
    before = await ask(replica, catalog, task)
    assert "refund_create" not in names(before)

    await discovery.examples.review([candidate.id], "adopted", actor="ops")
    await replica.apply_examples()
    assert names(await ask(replica, catalog, task))[0] == "refund_create"
    assert (await ask(replica, catalog, task, tenant="other")).tools == before.tools
    assert "refund_create" not in names(await ask(replica, catalog, task, allowed=["mail_send"]))

    await discovery.examples.review([candidate.id], "rejected", actor="ops")
    await use(replica, store, catalog, task, "refund_create")
    assert (await ask(replica, catalog, task)).tools == before.tools
    assert [(example.state, example.task) for example in await learnt(discovery)] == [("rejected", "")]


async def test_only_the_callers_own_success_in_that_request_is_learnt(serve, store):
    catalog = catalog_of()
    discovery = await serve(catalog)
    others = [{"next": "retry"}, {"caller": "other"}, {"tenant": "other"}, {"request_id": "r"}, {"parent_id": "chain"}]
    for call in others:
        await use(discovery, store, catalog, SLANG, "refund_create", **call)
    await use(discovery, store, catalog, "long " * 200, "refund_create")
    await discovery.index(off := catalog_of(learning={"mode": "off"}))
    await use(discovery, store, off, SLANG, "refund_create")
    assert await learnt(discovery) == []


async def test_a_call_is_credited_to_the_discovery_that_offered_its_tool(serve, store):
    catalog = catalog_of()
    discovery = await serve(catalog)
    for task in ("is it\0raining", "refund my order"):
        await ask(discovery, catalog, task, request_id="r", max_tools=1)
    await store.flush()
    await add_calls(store, "weather_now", 1, time.time(), request_id="r")
    await discovery.learn()
    assert [(example.task, example.offered) for example in await learnt(discovery)] == [("is it raining", True)]


async def test_replicas_count_each_call_once(serve, store):
    catalog = catalog_of()
    discovery = await serve(catalog)
    for task in ("Refund my order", "refund  my order"):
        await use(discovery, store, catalog, task, "refund_create")
    await (await serve(catalog)).learn()
    assert [example.seen for example in await learnt(discovery)] == [2]


async def test_automatic_adoption_leaves_a_tool_that_was_not_offered_to_a_person(serve, store):
    catalog = catalog_of(learning={"mode": "auto"})
    discovery = await serve(catalog)
    task = "give the buyer her money back"
    before = (await ask(discovery, catalog, task)).tools[0].relevance
    await use(discovery, store, catalog, task, "refund_create")
    await use(discovery, store, catalog, SLANG, "refund_create")
    assert {example.task: example.state for example in await learnt(discovery)} == {task: "adopted", SLANG: "candidate"}
    assert (await ask(discovery, catalog, task)).tools[0].relevance > before


async def test_examples_are_bounded_and_what_a_person_chose_stays(serve, store):
    catalog = catalog_of(learning={"max_per_tool": 2, "max_per_tenant": 3})
    discovery = await serve(catalog)
    await use(discovery, store, catalog, "chosen", "mail_send")
    await discovery.examples.review([(await learnt(discovery))[0].id], "adopted", actor="ops")
    for task in ("one", "two"):
        await use(discovery, store, catalog, task, "mail_send")
    assert {example.task for example in await learnt(discovery)} == {"chosen", "two"}
    for task in ("three", "four"):
        await use(discovery, store, catalog, task, "parcel_track")
    assert {example.task for example in await learnt(discovery)} == {"chosen", "three", "four"}
    await discovery.examples.forget(time.time() + 1)
    assert {example.task for example in await learnt(discovery)} == {"chosen"}


async def test_a_review_with_an_unknown_id_changes_nothing(serve, store):
    catalog = catalog_of()
    discovery = await serve(catalog)
    await use(discovery, store, catalog, SLANG, "mail_send")
    with pytest.raises(NotFound, match="nope"):
        await discovery.examples.review([(await learnt(discovery))[0].id, "nope"], "rejected", actor="ops")
    assert [example.task for example in await learnt(discovery, "candidate")] == [SLANG]
