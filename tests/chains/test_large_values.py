"""No input that is allowed comes near a limit of Temporal's, because no payload enters a history."""

import random

import pytest

from tests.support.backend import Answer
from tests.support.chains import chain_ended, source, step
from tests.support.reach import tool

PATIENT = {"budget_ms": 200_000, "timeout_ms": 30_000}
# Far below any payload here, and above what a retry or a replayed task adds.
SLACK_BYTES = 40_000


def noise(size):
    """Text that no compression would hide."""
    return "".join(random.choices("ghijklmnopqrstuvwxyzGHIJKLMNOPQRSTUVWXYZ ", k=size - 2)).join("<>")


@pytest.fixture(autouse=True)
def shop(reach, backend):
    def chain(name, *steps, **keys):
        return {"name": name, "description": "Files a document.", "steps": list(steps), "budget_ms": 200_000, **keys}

    scan, passed_on = {"text": source("steps.who.scan")}, {"text": source("input.text")}
    undo = {"tool": "unfile", "arguments": scan}
    copies = [step(f"copy{n}", "file", arguments=scan, compensate=undo) for n in range(10)]
    read = {"idempotency": "query_safe", **PATIENT}
    config = {
        "tools": [
            tool("customer", f"{backend.url}/customer", max_result_bytes=500_000, **PATIENT),
            *(tool(name, f"{backend.url}/{name}", "POST", **PATIENT) for name in ("file", "unfile", "seal")),
            tool("search", f"{backend.url}/search", "POST", fallback="spare", **read),
            tool("spare", f"{backend.url}/spare", "POST", **read),
        ],
        "policies": [{"name": "private", "apply_to": ["customer"], "mask_fields": ["scan"]}],
        "chains": [
            chain(
                "spread",
                step("who", "customer"),
                *copies,
                step("seal", "seal", *(copy["id"] for copy in copies)),
                unmasked=["steps.who.scan"],
            ),
            chain("inner", step("a", "file", arguments=passed_on)),
            chain("middle", step("a", "inner", arguments=passed_on)),
            chain("outer", *(step(name, "middle", arguments=passed_on) for name in "ab")),
        ],
    }
    reach.configure(config)


async def history_bytes(temporal, workflow_id):
    """Of a workflow and all below it, once they have closed."""
    handle = temporal.get_workflow_handle(workflow_id)
    await handle.result()
    events = (await handle.fetch_history()).events
    children = (event.child_workflow_execution_started_event_attributes.workflow_execution for event in events)
    below = [await history_bytes(temporal, child.workflow_id) for child in children if child.workflow_id]
    return sum(event.ByteSize() for event in events) + sum(below)


@pytest.fixture
def same_history(reach, backend):
    """Run `work` with a small payload and with one of `size`. It gives the id of its call."""

    async def same_history(work, size):
        temporal, sizes = await reach.temporal(), []
        for each in (100, size):
            backend.all_hits.clear()
            sizes.append(await history_bytes(temporal, work(noise(each))))
        assert sizes[1] - sizes[0] < SLACK_BYTES

    return same_history


def arrivals(backend, path, text):
    """How many requests carried `text` whole. Counted, so that a failure does not print it."""
    return sum(hit.json["text"] == text for hit in backend.hits(path))


@pytest.mark.slow
@pytest.mark.parametrize(("last", "status", "undone"), [(200, "succeeded", 0), (409, "failed", 10)])
async def test_a_large_unmasked_value_reaches_ten_steps_and_their_compensations(
    reach, backend, same_history, last, status, undone
):
    def work(text):
        backend.on("/customer", {"scan": text})
        backend.on("/seal", Answer(status=last))
        result = reach.ended(reach.call("spread", wait_ms=0))
        filed, unfiled = (arrivals(backend, path, text) for path in ("/file", "/unfile"))
        assert (result["status"], filed, unfiled) == (status, 10, undone)
        return result["invocation_id"]

    await same_history(work, 120_000)


@pytest.mark.parametrize(("name", "path"), [("file", "/file"), ("search", "/spare")], ids=["write", "fallback"])
async def test_a_call_takes_a_megabyte_of_arguments(reach, backend, same_history, name, path):
    backend.on("/search", Answer(status=503, headers={"Retry-After": "3600"}))

    def work(text):
        result = reach.call(name, {"text": text})
        assert (result["status"], arrivals(backend, path, text)) == ("succeeded", 1)
        return result["invocation_id"]

    await same_history(work, 1_000_000)


@pytest.mark.slow
async def test_chains_within_chains_pass_on_a_large_input(reach, backend, same_history):
    def work(text):
        result = reach.call("outer", {"text": text})
        assert (result["status"], arrivals(backend, "/file", text)) == ("succeeded", 2)
        return result["invocation_id"]

    await same_history(work, 120_000)


@pytest.mark.slow
@pytest.mark.parametrize("held_in", ["input", "for_each", "arguments"])
async def test_a_submitted_chain_may_fill_its_request_with_large_values(reach, backend, same_history, held_in):
    def work(text):
        each = {"arguments": {"text": source("item")}}
        body = {
            "input": {"steps": [step("a", "file", for_each="input.all", **each)], "input": {"all": [text] * 8}},
            "for_each": {"steps": [step("a", "file", for_each=[text] * 8, **each)]},
            "arguments": {"steps": [step(f"s{n}", "file", arguments={"text": text}) for n in range(8)]},
        }[held_in]
        accepted = reach.post("/v1/chains", {**body, "budget_ms": 200_000}).raise_for_status()
        chain = chain_ended(reach, accepted.json())
        assert (chain["status"], arrivals(backend, "/file", text)) == ("succeeded", 8)
        return chain["chain_id"]

    await same_history(work, 120_000)
