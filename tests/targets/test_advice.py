"""`next` is the move that can work, and people hear of a credential that keeps being refused."""

import itertools
import time

import pytest
from redis.asyncio import Redis

from activities.adapters.agent.adapter import AgentAdapter
from activities.adapters.base import Reply
from activities.adapters.http.adapter import HttpAdapter
from activities.adapters.mcp.adapter import McpAdapter
from activities.results.outcomes import error_of
from activities.targets.credential_refusals import CredentialRefusals
from agent_reach import AdapterFault, NeverSent, Next, OutcomeUnknown, Refused
from core.catalog.targets import Target
from tests.support.backend import Answer
from tests.support.routes import routed
from tests.support.waiting import eventually
from tests.support.wire import dispatch

FOR_A_READ = {
    "fix_arguments": [400, 404, 409, 412, 413, 414, 416, 418, 422, 428, 499],
    "retry": [408, 425, 500, 502, 503, 504, 599],
    "wait": [423, 429],
    "give_up": [410, 451],
    "ask_human": [
        *(300, 301, 302, 305, 307, 308),
        *(401, 402, 403, 405, 406, 407, 411, 415, 417, 421, 424, 426, 431),
        *(501, 505, 506, 507, 508, 510, 511),
    ],
}
STATUSES = [(status, move) for move, statuses in FOR_A_READ.items() for status in statuses]


async def fault_from(adapter, attempt):
    try:
        with pytest.raises(AdapterFault) as raised:
            await adapter.send(attempt)
    finally:
        await adapter.aclose()
    return raised.value


@pytest.mark.parametrize("idempotency", ["query_safe", "idempotency_key", "none"])
async def test_each_status_has_its_move_and_only_a_4xx_proves_that_a_write_did_not_happen(backend, idempotency):
    for status, move in STATUSES:
        backend.on("/", Answer(status=status))
        attempt = dispatch(Target(name="t", url=backend.url), idempotency=idempotency)
        fault = await fault_from(HttpAdapter(), attempt)
        refused = 400 <= status < 500 or (status < 400 and idempotency == "query_safe")
        assert (status, error_of(fault).next, type(fault)) == (status, move, Refused if refused else OutcomeUnknown)
        assert fault.credential_refused == (status == 401)
    assert len(backend.hits()) == len(STATUSES)


@pytest.mark.slow
def test_each_status_reaches_the_caller_with_its_move_and_an_unknown_outcome_never_says_retry(reach, backend, own):
    calm = {"consecutive_failures": 1000, "min_calls": 1000}
    kinds = ("query_safe", "idempotency_key", "none")
    tools = [routed(kind, own, idempotency=kind) for kind in kinds]
    reach.configure([{"targets": [{"name": own, "url": backend.url, "breaker": calm}]}, *tools])
    for (status, move), kind in itertools.product(STATUSES, kinds):
        # Waiting out the gateway's own retries would take seconds for each.
        if kind != "none" and (status >= 500 or status in (408, 425, 429)) and status not in (429, 501, 503):
            continue
        backend.on(f"/{kind}", Answer(status=status))
        result = reach.call(kind, {"n": f"{own}{status}"})
        unknown = kind != "query_safe" and not 400 <= status < 500
        expected = ("outcome_unknown", "ask_human") if unknown else ("failed", move)
        assert (status, kind, result["status"], result["error"]["next"]) == (status, kind, *expected)


@pytest.mark.parametrize(
    ("status", "headers", "move", "wait_ms"),
    [
        (403, {"Retry-After": "7"}, "wait", 7000),
        (403, {"X-RateLimit-Remaining": "0"}, "wait", None),
        (403, {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": "30"}, "wait", 30_000),
        (403, {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": "1500000000"}, "wait", 0),
        (403, {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": "nan"}, "wait", None),
        (403, {"X-RateLimit-Remaining": "59", "X-RateLimit-Reset": "30"}, "ask_human", None),
        (404, {"X-RateLimit-Remaining": "0"}, "fix_arguments", None),
        (401, {"Retry-After": "7"}, "ask_human", None),
        (503, {"Retry-After": "7"}, "wait", 7000),
    ],
)
async def test_a_rate_limit_means_wait_whatever_its_status(backend, status, headers, move, wait_ms):
    backend.on("/", Answer(status=status, headers=headers))
    error = error_of(await fault_from(HttpAdapter(), dispatch(Target(name="t", url=backend.url))))
    assert (error.next, error.retry_after_ms) == (move, wait_ms)


@pytest.mark.parametrize("status", [401, 403, 404, 501])
@pytest.mark.parametrize("protocol", ["mcp", pytest.param("a2a", marks=pytest.mark.slow)])
async def test_a_handshake_that_is_turned_away_needs_a_person(backend, protocol, status):
    for path in ("/", "/.well-known/agent-card.json"):
        backend.on(path, Answer(status=status))
    if protocol == "mcp":
        adapter, attempt = McpAdapter(), dispatch(Target(name="t", type="mcp", url=backend.url), {"tool": "a"})
    else:
        target = Target(name="t", type="agent", url=backend.url, options={"protocol": "a2a"})
        adapter, attempt = AgentAdapter(), dispatch(target)
    fault = await fault_from(adapter, attempt)
    assert (type(fault), error_of(fault).next, fault.credential_refused) == (NeverSent, "ask_human", status == 401)


def test_a_fault_carries_its_own_advice():
    assert error_of(Refused("Closed for good.", next=Next.GIVE_UP)).next == "give_up"
    assert error_of(NeverSent("No.", code="invalid_arguments", transient=False)).next == "fix_arguments"


def told(inbox, target):
    return [hit.json for hit in inbox.hits() if hit.json["data"].get("target") == target]


def configure(reach, inbox, own, **target):
    hook = {"name": own, "url": inbox.url, "events": ["target.credential_refused"]}
    sections = {"targets": [{"name": own, **target}], "notifications": [hook]}
    reach.configure([sections, routed("read", own), routed("write", own, idempotency="none")])


def test_repeated_401s_raise_an_event(reach, backend, inbox, own):
    configure(reach, inbox, own, url=backend.url)
    backend.on("/read", Answer(status=401))
    assert [reach.call("read")["error"]["next"] for _ in range(3)] == ["ask_human"] * 3
    [event] = eventually(lambda: told(inbox, own))
    assert own in event["text"]


@pytest.mark.slow
def test_a_refused_token_is_worth_one_retry_and_a_refused_new_one_needs_a_person(reach, backend, inbox, own):
    grant = {"token_url": f"{backend.url}/token", "client_id": "me", "client_secret": "hush"}
    configure(reach, inbox, own, url=backend.url, oauth2=grant, breaker={"consecutive_failures": 2, "open_s": 600})
    backend.on("/token", lambda _: {"access_token": f"token-{len(backend.hits())}"})
    backend.on("/write", Answer(status=401), Answer(), Answer(status=401))
    errors = [reach.call("write", {"n": f"{own}{n}"})["error"] for n in range(5)]
    assert [error and error["next"] for error in errors] == ["retry", None, "retry", "ask_human", "ask_human"]
    assert ("breaker is open" in errors[-1]["message"], len(backend.hits("/write"))) == (True, 4)


@pytest.fixture
async def replicas(reach):
    events = []
    async with Redis.from_url(reach.services()["redis"]["url"]) as redis:
        yield [CredentialRefusals(redis, events.append) for _ in range(2)], events


async def refuse(replica, target, call_id):
    fault = Refused("No.", credential_refused=True, transient=bool(target.oauth2))
    await replica.report(target, call_id, fault, started_at=time.time() - (0 if replica.stands(target) else 1))


async def test_replicas_count_refused_calls_together_and_tell_once(replicas, own):
    (one, two), events = replicas
    target = Target(name=own, url="http://127.0.0.1")
    for replica, call_id in [(one, "a"), (two, "a"), (one, "a"), (one, "b")]:
        await refuse(replica, target, call_id)
    assert events == []
    await refuse(two, target, "c")
    assert [(event.name, event.data) for event in events] == [("target.credential_refused", {"target": own})]
    for call_id in "defghi":
        await refuse(one, target, call_id)
    assert len(events) == 1


async def test_refusals_that_a_new_token_mends_tell_nobody(replicas, own):
    (one, _), events = replicas
    grant = {"token_url": "http://127.0.0.1", "client_id": "me", "client_secret": "hush"}
    target = Target(name=own, url="http://127.0.0.1", oauth2=grant)
    for call_id in "abcde":
        await refuse(one, target, call_id)
        await one.report(target, call_id, Reply(None), started_at=time.time())
    assert events == []
    for call_id in "fghi":
        await refuse(one, target, call_id)
    assert len(events) == 1
