import threading

import pytest

from tests.support.backend import Answer
from tests.support.routes import NO_BREAKER, fresh
from tests.support.waiting import eventually


@pytest.mark.slow
def test_a_task_that_is_taken_after_it_was_resolved_as_failed_is_recorded_and_told(reach, backend, inbox):
    task = {"name": "task", "description": "A task.", "target": "clerk", "timeout_ms": 1000}
    reach.configure(
        {
            "targets": [{"name": "clerk", "type": "agent", "url": backend.url, "breaker": NO_BREAKER}],
            "tools": [{**task, "operation": {"path": "/tasks", "poll_path": "/tasks/{task_id}"}}],
            "notifications": [{"name": "ops", "url": inbox.url, "events": "call.late_reply"}],
        }
    )
    resolved = threading.Event()
    backend.on("/tasks", Answer({"status": "working", "task_id": "T1"}, 202, until=resolved))
    call_id = reach.call("task", fresh())["invocation_id"]
    settled = reach.post(f"/v1/calls/{call_id}/resolve", {"outcome": "failed"}, key=reach.admin_key).json()
    assert settled["error"]["next"] == "retry"
    resolved.set()
    eventually(lambda: [hit for hit in inbox.hits() if hit.json["data"]["invocation_id"] == call_id])
    record = reach.get(f"/v1/calls/{call_id}/record").json()
    assert (record["result"]["error"]["next"], record["result"]["needs_human_confirmation"]) == ("ask_human", True)
    assert ([attempt["outcome"] for attempt in record["attempts"]], len(backend.hits())) == (["working"], 1)
