"""A call as an MCP task. The task's id is the call's."""

from datetime import UTC, datetime
from typing import Any

from agent_reach import Result, Status
from core.store.calls import CallRow

POLL_MS = 1000
_STATUSES: dict[str, str] = {
    Status.RUNNING: "working",
    Status.PENDING_APPROVAL: "working",
    Status.INPUT_REQUIRED: "input_required",
    Status.SUCCEEDED: "completed",
    Status.CANCELLED: "cancelled",
}


class Created(Exception):
    """Carries a 2025 task past the SDK, which knows no such result of `tools/call`."""

    def __init__(self, task: dict[str, Any]) -> None:
        self.result = {"task": task}


def of_2025(row: CallRow, result: Result, ttl_ms: int) -> dict[str, Any]:
    return {**_task(row, result, "failed"), "ttl": ttl_ms, "pollInterval": POLL_MS}


def of_2026(row: CallRow, result: Result, ttl_ms: int) -> dict[str, Any]:
    """Here `failed` is for errors of the protocol, and a tool's error is in its result."""
    return {**_task(row, result, "completed"), "ttlMs": ttl_ms, "pollIntervalMs": POLL_MS}


def _task(row: CallRow, result: Result, on_error: str) -> dict[str, Any]:
    said = result.error.message if result.error else (result.input or result.progress or {}).get("message")
    if result.status == Status.PENDING_APPROVAL:
        said = "It waits for a person's approval."
    return {
        "taskId": row.id,
        "status": _STATUSES.get(result.status, on_error),
        **({"statusMessage": said} if said else {}),
        "createdAt": _time(row.accepted_at),
        "lastUpdatedAt": _time(row.ended_at or row.accepted_at),
    }


def _time(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
