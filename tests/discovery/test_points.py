"""One contract for Qdrant Edge, qdrant-client's local mode and, if QDRANT_TEST_URL names one, a server."""

import functools
import os
import secrets
import time

import pytest
from qdrant_client import QdrantClient

from app.embedded.ports import free_port
from core.base.errors import Unavailable
from core.discovery import qdrant
from core.discovery.edge import EdgePoints
from core.discovery.indexing import build_index
from core.discovery.points import Probe
from core.discovery.qdrant import ServerPoints
from core.discovery.query import Query
from tests.discovery.helpers import TOOLS, ask, catalog_of, names

pytestmark = pytest.mark.slow

MANY = TOOLS | {f"weather_{number}": f"Weather at station {number}." for number in range(100)}


@pytest.fixture(params=["local", "server"])
def client(request, monkeypatch):
    yield from qdrant_client(request.param, monkeypatch)


def qdrant_client(kind, monkeypatch):
    url = os.environ.get("QDRANT_TEST_URL")
    if kind == "server" and not url:
        pytest.skip("QDRANT_TEST_URL names no Qdrant server")
    monkeypatch.setattr(qdrant, "PREFIX", f"test_{secrets.token_hex(4)}_")
    client = QdrantClient(url if kind == "server" else ":memory:")
    yield client
    for name in collections(client):
        client.delete_collection(name)


def collections(client):
    return [each.name for each in client.get_collections().collections if each.name.startswith(qdrant.PREFIX)]


def on(client):
    return functools.partial(ServerPoints, client=client)


@pytest.fixture(params=["edge", "local", "server"])
def open_points(request, monkeypatch):
    if request.param == "edge":
        yield EdgePoints
    else:
        yield from map(on, qdrant_client(request.param, monkeypatch))


@pytest.mark.parametrize("mode", ["hybrid", "semantic", "lexical"])
async def test_the_filter_comes_before_the_top_is_taken(open_points, model, mode):
    index = await build_index(catalog_of(MANY), None if mode == "lexical" else model, open_points)
    query = Query.of("weather at the station", index.embedder)

    def found(allowed):
        return {match.name for match in index.search(query, index.scope(frozenset(allowed)), 1, mode)}

    [best] = found(MANY)
    assert best != "weather_now"
    assert found(["weather_now", "mail_send"]) == {"weather_now"}
    assert found(MANY.keys() - {best}) - {best}
    assert found([]) == set()


async def test_the_store_itself_returns_only_what_the_filter_lets_through(open_points, model):
    points = (await build_index(catalog_of(), model, open_points)).points
    probes = [Probe(model.encode(["anything"])[0], 10)]
    assert points.nearest(probes, None) == {0, 1, 2, 3, 4}
    assert points.nearest(probes, points.filter([1, 3], keep=True)) == {1, 3}
    assert points.nearest(probes, points.filter([1, 3], keep=False)) == {0, 2, 4}


async def test_an_empty_catalog_is_indexed(open_points, model):
    index = await build_index(catalog_of({}), model, open_points)
    assert index.search(Query.of("refund", model), index.scope(frozenset()), 20, "hybrid") == []


async def test_replicas_share_one_collection_for_each_set_of_tools(client, model):
    for _ in range(2):
        await build_index(catalog_of(), model, on(client))
    assert len(collections(client)) == 1
    await build_index(catalog_of(), None, on(client))
    await build_index(catalog_of(TOOLS | {"mail_send": "Post a letter."}), model, on(client))
    assert len(collections(client)) == 3


async def test_a_replica_never_searches_what_another_is_still_building(client, model):
    seen = []

    def interrupted(contents):
        def batches():
            for batch in contents.batches():
                yield batch
                if not seen:
                    rival = ServerPoints(contents, client)
                    seen.append(len(rival.nearest([Probe(model.encode(["weather"])[0], 500)], None)))

        return ServerPoints(contents._replace(batches=batches), client)

    await build_index(catalog_of(MANY), model, interrupted)
    assert (seen, len(collections(client))) == ([len(MANY)], 1)


async def test_a_collection_that_no_replica_has_used_for_a_day_is_dropped(client):
    old = await build_index(catalog_of({"old": "Old."}), None, on(client))
    client.update_collection(collections(client)[0], metadata={"used_at": time.time() - 90_000})
    new = await build_index(catalog_of(), None, on(client))
    assert (len(collections(client)), old.points.keep_alive(), new.points.keep_alive()) == (1, False, True)


async def test_a_collection_that_the_server_lost_is_built_again(serve, client, monkeypatch):
    monkeypatch.setattr(qdrant, "connect", lambda settings: client)
    monkeypatch.setattr(client, "close", lambda: None)
    catalog = catalog_of()
    discovery = await serve(catalog, qdrant_url="http://127.0.0.1")
    client.delete_collection(collections(client)[0])
    await discovery._indexer.mend()
    assert names(await ask(discovery, catalog, "refund my order"))[0] == "refund_create"


async def test_a_qdrant_that_is_down_is_named(serve):
    catalog = catalog_of()
    discovery = await serve(catalog, qdrant_url=f"http://127.0.0.1:{free_port()}")
    assert not discovery.ready
    with pytest.raises(Unavailable, match="Qdrant does not answer"):
        await ask(discovery, catalog, "refund")
