"""What an operator does to a running gateway, and sees of it."""

import signal
import sqlite3
import uuid
from contextlib import closing, contextmanager

from prometheus_client.parser import text_string_to_metric_families


def unique(prefix):
    """Keys, counters and switches outlast a test on the shared gateway."""
    return f"{prefix}{uuid.uuid4().hex[:10]}"


def approve(reach, call):
    approver = reach.key("approver", roles=["approver"])
    reach.post(f"/v1/approvals/{call['invocation_id']}", {"decision": "approve"}, key=approver).raise_for_status()


def resolve(reach, call, outcome, **fields):
    path = f"/v1/calls/{call['invocation_id']}/resolve"
    return reach.post(path, {"outcome": outcome, **fields}, key=reach.admin_key).raise_for_status().json()


def metric(reach, name, **labels):
    """0 if there is no such sample."""
    families = text_string_to_metric_families(reach.get("/metrics", key=reach.admin_key).raise_for_status().text)
    samples = (sample for family in families for sample in family.samples)
    return sum(it.value for it in samples if it.name == name and labels.items() <= it.labels.items())


@contextmanager
def temporal_paused(reach):
    reach.signal_child("temporal", signal.SIGSTOP)
    try:
        yield
    finally:
        reach.signal_child("temporal", signal.SIGCONT)


@contextmanager
def write_locked(path):
    """Others can read this SQLite file, and none can write it."""
    with closing(sqlite3.connect(path, timeout=30, isolation_level=None)) as rival:
        rival.execute("BEGIN IMMEDIATE")
        yield
