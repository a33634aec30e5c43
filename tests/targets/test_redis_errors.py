"""Which of Redis's errors prove that a message was not added."""

import asyncio
import socket
from contextlib import contextmanager, suppress

import pytest
import redis

from agent_reach import NeverSent, OutcomeUnknown, Refused
from tests.support.waiting import eventually
from tests.targets.relay import Relay

pytestmark = pytest.mark.slow

ORDERS = {"stream": "orders"}
IDEMPOTENCIES = pytest.mark.parametrize("idempotency", ["none", "idempotency_key"])


@contextmanager
def setting(server, name, value):
    before = server.config_get(name)[name]
    server.config_set(name, value)
    yield
    server.config_set(name, before)


@contextmanager
def replica(server):
    with socket.create_server(("127.0.0.1", 0)) as silent_primary:
        server.replicaof(*silent_primary.getsockname())
        yield
        server.replicaof("NO", "ONE")


@contextmanager
def stale_replica(server):
    with setting(server, "replica-read-only", "no"), setting(server, "replica-serve-stale-data", "no"), replica(server):
        yield


@contextmanager
def unable_to_save(server):
    (server.folder / "dump.rdb").mkdir()
    with setting(server, "save", "3600 1"):
        server.bgsave()
        eventually(lambda: server.info()["rdb_last_bgsave_status"] == "err")
        yield


@contextmanager
def occupied(server, command, stop):
    """Another client's command keeps the server from serving."""
    pool = server.connection_pool
    other, watcher = pool.get_connection(), pool.get_connection()

    def ask(*words):
        watcher.send_command(*words)
        with suppress(redis.RedisError):
            return watcher.read_response()

    other.send_command(*command)
    eventually(lambda: ask("XLEN", "orders") is None)
    try:
        yield
    finally:
        assert ask(*stop)
        with suppress(redis.ResponseError):
            other.read_response()


def busy(server):
    server.config_set("busy-reply-threshold", 1)
    return occupied(server, ["EVAL", "while true do end", 0], ["SCRIPT", "KILL"])


def loading(server):
    server.execute_command("DEBUG", "POPULATE", 5000)
    server.config_set("key-load-delay", 2000, "loading-process-events-interval-bytes", 1024)
    return occupied(server, ["DEBUG", "RELOAD"], ["CONFIG", "SET", "key-load-delay", 0])


@contextmanager
def forbidden(server):
    server.execute_command("ACL", "SETUSER", "default", "-xadd")
    yield


STATES = {
    "OOM": lambda server: setting(server, "maxmemory", 1),
    "NOREPLICAS": lambda server: setting(server, "min-replicas-to-write", 1),
    "READONLY": replica,
    "MASTERDOWN": stale_replica,
    "MISCONF": unable_to_save,
    "BUSY": busy,
    "LOADING": loading,
    "NOPERM": forbidden,
}


def target_of(server, port=None):
    return {"type": "redis_stream", "url": f"redis://:{server.password}@127.0.0.1:{port or server.port}"}


@IDEMPOTENCIES
@pytest.mark.parametrize("code", STATES)
async def test_a_server_that_cannot_take_a_message_refuses_it(direct, own_redis, code, idempotency):
    await direct.send(target_of(own_redis), ORDERS)
    with STATES[code](own_redis), pytest.raises(Refused) as refusal:
        await direct.send(target_of(own_redis), ORDERS, idempotency=idempotency)
    assert (refusal.value.transient, own_redis.xlen("orders")) == (code != "NOPERM", 1)


async def test_a_message_without_the_password_is_not_added(direct, stream_redis, own_redis, own):
    for server, fault in ((stream_redis, NeverSent), (own_redis, Refused)):
        with pytest.raises(fault):
            await direct.send({"type": "redis_stream", "url": f"redis://127.0.0.1:{server.port}"}, {"stream": own})
        assert server.xlen(own) == 0


async def test_a_keyed_message_that_could_not_be_marked_is_not_added(direct, own_redis):
    own_redis.execute_command("ACL", "SETUSER", "default", "-set")
    with pytest.raises(Refused):
        await direct.send(target_of(own_redis), ORDERS, idempotency="idempotency_key")
    assert own_redis.xlen("orders") == 0


@IDEMPOTENCIES
@pytest.mark.parametrize("said", [b"-upstream failure\r\n", b"-ERR Connection timed out\r\n"])
async def test_a_proxys_error_may_follow_the_message(direct, stream_redis, own, said, idempotency):
    with Relay(stream_redis.port) as relay:
        relay.withhold_answers_after(b"XADD")
        target = target_of(stream_redis, relay.port)
        sending = asyncio.create_task(direct.send(target, {"stream": own}, idempotency=idempotency))
        await asyncio.to_thread(eventually, lambda: stream_redis.xlen(own))
        relay.answer(said)
        with pytest.raises(OutcomeUnknown):
            await sending
    assert stream_redis.xlen(own) == 1
