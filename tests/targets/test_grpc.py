import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from grpc_health.v1.health_pb2 import HealthCheckResponse

from activities.adapters.grpc.schemas import Schemas
from agent_reach import AdapterFault, NeverSent, OutcomeUnknown, Refused
from tests.support.grpc_server import SCHEMA, SERVICE, GrpcServer
from tests.support.waiting import eventually

ADD = {"method": "shop.v1.Notes/Add"}
NOTE = {"note_text": "你好", "amount": 1200, "urgent": False, "tags": [], "due": "2024-02-29T18:30:00Z"}


def target_of(server, **keys):
    return {"type": "grpc", "url": server.url, **keys}


@pytest.mark.parametrize("idempotency", ["query_safe", "none"])
def test_a_tool_moves_from_http_to_grpc_while_clients_keep_calling(reach, backend, grpc_server, idempotency):
    backend.on("/notes", lambda hit: hit.json)
    tool = {"capability": "note.add", "description": "Add a note.", "idempotency": idempotency, "timeout_ms": 25_000}

    def served_by(target, operation):
        route = {"capability": "note.add", "operation": operation, "routes": [{"target": "notes"}]}
        return [tool, {"targets": [{"name": "notes", "connect_timeout_ms": 20_000, **target}]}, route]

    reach.configure(served_by({"type": "http", "url": backend.url}, {"method": "POST", "path": "/notes"}))
    moved = threading.Event()

    def keep_calling(first):
        calls = []
        with reach.client() as client:
            while not moved.is_set() and len(calls) < 2000:
                note = {**NOTE, "amount": first + len(calls)}
                calls.append((note, client.call("note.add", note)))
        return calls

    with ThreadPoolExecutor(3) as clients:
        running = [clients.submit(keep_calling, first) for first in (10_000, 20_000, 30_000)]
        try:
            eventually(lambda: len(backend.hits()) >= 20)
            reach.configure(served_by(target_of(grpc_server), ADD))
            eventually(lambda: len(grpc_server.hits) >= 20)
        finally:
            moved.set()
    calls = [call for client in running for call in client.result()]
    assert [(result.status, result.data) for _, result in calls] == [("succeeded", note) for note, _ in calls]
    arrived = [hit.json["amount"] for hit in backend.hits()] + [int(hit.note["amount"]) for hit in grpc_server.hits]
    assert sorted(arrived) == sorted(note["amount"] for note, _ in calls)


async def test_a_call_carries_its_deadline_and_metadata(direct, grpc_server):
    target = target_of(grpc_server, headers={"Authorization": "Bearer ${UNSET_TOKEN:-fallback}"})
    reply = await direct.send(target, {"service": SERVICE, "method": "Add", "json_names": True}, {"amount": 2**62 + 1})
    assert reply.data == {"noteText": "", "amount": str(2**62 + 1), "urgent": False, "tags": []}
    (hit,) = grpc_server.hits
    assert (hit.metadata["authorization"], hit.metadata["x-invocation-id"]) == ("Bearer fallback", "call-1")
    assert 0 < hit.seconds_left <= 31


async def test_a_descriptor_set_stands_in_for_reflection(direct, tmp_path):
    with GrpcServer(reflects=False) as server:
        with pytest.raises(NeverSent, match="descriptor_set"):
            await direct.send(target_of(server), ADD, NOTE)
        (tmp_path / "notes.pb").write_bytes(server.descriptor_set)
        target = target_of(server, options={"descriptor_set": str(tmp_path / "notes.pb")})
        assert (await direct.send({**target, "url": f"127.0.0.1:{server.port}"}, ADD, NOTE)).data == NOTE


async def test_a_server_that_hangs_up_before_a_busy_gateway_has_asked_is_still_understood():
    async def hold_the_loop():
        while True:
            time.sleep(0.002)
            await asyncio.sleep(0)

    holding = asyncio.create_task(hold_the_loop())
    with GrpcServer(reflects=False) as server:
        async with grpc.aio.insecure_channel(f"127.0.0.1:{server.port}") as channel:
            for _ in range(50):
                with pytest.raises(NeverSent, match="descriptor_set"):
                    await Schemas(channel, None).pool(SERVICE, ())
    holding.cancel()


async def test_what_does_not_fit_the_schema_is_not_sent(direct, grpc_server):
    for arguments in ({"amount": "many"}, {"colour": "red"}, {"tags": "one"}, {"due": 5}):
        with pytest.raises(Refused) as refusal:
            await direct.send(target_of(grpc_server), ADD, arguments)
        assert refusal.value.code == "invalid_arguments"
        assert next(iter(arguments)) in refusal.value.detail
    for method in ("shop.v1.Notes/Watch", "shop.v1.Notes/Missing", "shop.v1.Missing/Add"):
        with pytest.raises(NeverSent):
            await direct.send(target_of(grpc_server), {"method": method})
    assert grpc_server.hits == []


async def test_a_server_that_comes_back_with_a_new_field_is_used_at_once(direct):
    with GrpcServer() as old:
        await direct.send(target_of(old), ADD, NOTE)
    assert await direct.problem(target_of(old))
    with GrpcServer(port=old.port, schema=SCHEMA.replace('"urgent"', '"pressing"')) as new:
        assert (await direct.send(target_of(new), ADD, {"pressing": True})).data["pressing"]


@pytest.mark.parametrize(
    ("code", "fault", "transient"),
    [
        ("NOT_FOUND", Refused, False),
        ("PERMISSION_DENIED", Refused, False),
        ("ABORTED", Refused, True),
        ("RESOURCE_EXHAUSTED", Refused, True),
        ("UNAVAILABLE", OutcomeUnknown, True),
        ("INTERNAL", OutcomeUnknown, True),
        ("UNKNOWN", OutcomeUnknown, True),
    ],
)
async def test_only_a_status_that_means_no_is_a_refusal(direct, grpc_server, code, fault, transient):
    grpc_server.on_add = lambda _, context: context.abort(grpc.StatusCode[code], "No.")
    with pytest.raises(AdapterFault) as raised:
        await direct.send(target_of(grpc_server), ADD)
    assert (type(raised.value), raised.value.transient, len(grpc_server.hits)) == (fault, transient, 1)


async def test_a_reply_that_is_too_large_is_not_taken_for_a_refusal(direct, grpc_server):
    grpc_server.on_add = lambda *_: grpc_server.Note(note_text="x" * 17_000_000)
    with pytest.raises(OutcomeUnknown, match="RESOURCE_EXHAUSTED"):
        await direct.send(target_of(grpc_server), ADD)


async def test_health_may_name_a_service(direct, grpc_server):
    grpc_server.health.set(SERVICE, HealthCheckResponse.NOT_SERVING)
    assert await direct.problem(target_of(grpc_server, health=True)) is None
    assert "not serving" in await direct.problem(target_of(grpc_server, health=SERVICE))
