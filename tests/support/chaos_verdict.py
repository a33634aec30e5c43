"""What the callers were told and the store holds, held against what reached the targets."""

from collections import Counter, defaultdict
from dataclasses import dataclass

from core.base.ids import root_id
from core.store.calls import REFUSED
from tests.support import chaos_mcp

# The tools that must never arrive twice.
SINGLE = ("write", "undo", "guarded", chaos_mcp.TOOL)


@dataclass(frozen=True)
class Arrival:
    target: str
    tool: str
    job: str
    call_id: str
    key: str | None
    # The target carried it out, whatever it answered.
    done: bool
    mood: str = "answer"
    at: float = 0


@dataclass(frozen=True)
class Verdict:
    broken_promises: list[str]
    # The cases that the run was to bring about and did not, so that it proves nothing of them.
    never_happened: list[str]
    figures: dict


def judge(clients, rows, arrivals, *, faults, seconds):
    accepted = [row for row in rows if row.status != REFUSED]
    by_call = _grouped(arrivals, lambda arrival: arrival.call_id)
    by_id = {row.id: row for row in accepted}
    broken = [
        *(complaint for client in clients for complaint in client.complaints),
        *_repeats(arrivals),
        *_records(clients, accepted, by_call),
        *(
            f"call {row.id}, as stored, {fault}"
            for row in accepted
            if row.result and row.kind == "call"
            for fault in _untruths(row.result.model_dump(), by_call[row.id], is_write=row.is_write)
        ),
        *_answers(clients, by_id, by_call),
        *_compensations(clients, arrivals),
        *_scripts(clients, rows, arrivals),
        *_approvals(clients, by_id, by_call),
        *(f"call {row.id} was refused for its caller's key" for row in rows if row.error_code == "unauthenticated"),
    ]
    cases = {
        "mcp": _mcp_cases(arrivals, by_id),
        "approvals": _approval_cases(clients, by_id, by_call, faults),
        "scripts": {
            "succeeded": sum(row.is_script and row.status == "succeeded" for row in accepted),
            "repeats_stopped": sum(row.error_code == "repeated_write" for row in accepted),
        },
        "key_rotation": _rotation_cases(clients, arrivals),
    }
    single = [arrival for arrival in arrivals if arrival.tool in SINGLE]
    plain = [row for row in accepted if row.kind == "call"]
    figures = {
        "seconds": round(seconds),
        "jobs": dict(Counter(client.kind for client in clients)),
        "faults": dict(faults),
        "client_resends": sum(client.resends for client in clients),
        "replayed_answers": sum(bool(told.result.get("replayed")) for client in clients for told in client.told),
        "accepted_calls": len(plain),
        "statuses": dict(Counter(row.status for row in plain)),
        "errors": dict(Counter(row.error_code for row in plain if row.error_code)),
        "chain_statuses": dict(Counter(row.status for row in accepted if row.kind != "call")),
        "never_sent": sum(bool(row.result and row.result.error and row.result.error.sent is False) for row in plain),
        "arrivals": dict(Counter(arrival.tool for arrival in arrivals)),
        "writes_that_arrived_twice": len(single) - len({(arrival.tool, arrival.job) for arrival in single}),
    }
    missed = [f"{part}: {case}" for part, counts in cases.items() for case, count in counts.items() if not count]
    return Verdict(broken, missed, figures | cases)


def _mcp_cases(arrivals, rows):
    writes = [arrival for arrival in arrivals if arrival.tool == chaos_mcp.TOOL]
    moods = Counter(arrival.mood for arrival in writes)
    return {
        "writes": len(writes),
        "succeeded": sum(it.call_id in rows and rows[it.call_id].status == "succeeded" for it in writes),
        **{f"carried_out_then_{mood}": moods[mood] for mood in chaos_mcp.MISLEADING},
    }


def _approval_cases(clients, rows, by_call, faults):
    asked = _grouped((it for client in clients for it in client.decisions if it.call_id in rows), lambda it: it.call_id)
    rivals = Counter(frozenset(it.decision for it in decisions) for decisions in asked.values())
    cases = {}
    for name, are_steps in (("calls", False), ("steps", True)):
        decided = [rows[call_id] for call_id in asked if bool(rows[call_id].parent_id) == are_steps]
        cases[f"{name}_approved_and_arrived"] = sum(bool(by_call[row.id]) for row in decided)
        cases[f"{name}_rejected"] = sum(row.status == "rejected" for row in decided)
    cases["raced_with_a_rejection"] = rivals[frozenset(("approve", "reject"))]
    cases["raced_with_a_cancel"] = rivals[frozenset(("approve", "cancel"))]
    return cases | ({"raced_with_a_fault": sum(client.met_fault for client in clients)} if faults else {})


def _rotation_cases(clients, arrivals):
    rotated = dict(client.rotation for client in clients if client.rotation)
    after = Counter(it.tool for it in arrivals if it.at > rotated.get(root_id(it.call_id), it.at))
    return {
        "rotations": len(rotated),
        "approved_writes_arrived_after": after["guarded"],
        "compensations_arrived_after": after["undo"],
    }


def _grouped(items, key):
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def _repeats(arrivals):
    for (tool, job), same in _grouped(arrivals, lambda arrival: (arrival.tool, arrival.job)).items():
        if tool in SINGLE and len(same) > 1:
            yield f"the {tool} of job {job} arrived {len(same)} times, from {[a.call_id for a in same]}"
        if tool == "keyed":
            if len({arrival.key for arrival in same}) > 1 or same[0].key is None:
                yield f"the keyed write of job {job} did not keep one key"
            if len({arrival.target for arrival in same if arrival.done}) > 1:
                yield f"the keyed write of job {job} was carried out by two targets"


def _records(clients, accepted, by_call):
    yield from (f"call {row.id} never ended" for row in accepted if row.is_open or row.result is None)
    yield from (
        f"call {call_id} reached a target and has no row" for call_id in by_call.keys() - {r.id for r in accepted}
    )
    by_request = _grouped((row for row in accepted if row.parent_id is None), lambda row: row.request_id)
    for client in clients:
        earlier = set()
        for request_id, ids in client.accepted.items():
            stored = {row.id for row in by_request[request_id]}
            # A keyless write joins the try before it, if the gateway died before noting that it had answered.
            joined = client.kind == "keyless_write" and ids <= earlier and not stored
            if not joined and (len(ids) != 1 or stored != ids):
                yield f"request {request_id} was accepted as {sorted(ids)} and has the rows {sorted(stored)}"
            earlier |= ids


def _untruths(result, arrivals, *, is_write):
    status, error = result["status"], result.get("error") or {}
    if status == "succeeded":
        if not any(arrival.done for arrival in arrivals):
            yield "succeeded, but no target carried it out"
        elif result["data"] != {"job": arrivals[0].job}:
            yield f"has the data of another call: {result['data']}"
    elif is_write and status != "outcome_unknown":
        if error.get("sent") is False and arrivals:
            yield f"is {status} and said to be never sent, but it arrived"
        elif any(arrival.done for arrival in arrivals):
            yield f"is {status}, but a target carried it out"
    elif is_write and not result["needs_human_confirmation"]:
        yield "has an unknown outcome and asks for no person"


def _answers(clients, rows, by_call):
    for told in (told for client in clients for told in client.told):
        steps = told.result.get("steps")
        for result in steps.values() if steps else [told.result]:
            row = rows.get(result.get("invocation_id"))
            if row is None:
                # A step that was skipped or refused is no call. Had it arrived, `_records` would say so.
                continue
            # Only an unknown outcome may change: a late reply settles it.
            if result["status"] not in (row.status, "outcome_unknown"):
                yield f"call {row.id} was answered as {result['status']} and is stored as {row.status}"
            for fault in () if row.is_script else _untruths(result, by_call[row.id], is_write=row.is_write):
                yield f"call {row.id}, as answered, {fault}"


def _compensations(clients, arrivals):
    done = {(arrival.tool, arrival.job) for arrival in arrivals if arrival.done}
    undone = {arrival.job for arrival in arrivals if arrival.tool == "undo"}
    yield from (f"job {job} was undone, but never done" for job in undone if ("write", job) not in done)
    for client in clients:
        if not client.told or "steps" not in (chain := client.told[-1].result):
            continue
        hold, tell = chain["steps"]["hold"], chain["steps"]["tell"]
        if chain["status"] == "succeeded":
            wanted = {("write", client.job), ("keyed", client.job), (tell["tool"], f"{client.job}+")}
            if client.job in undone or not wanted <= done:
                yield f"the chain of job {client.job} succeeded, but was undone or not carried out in full"
        to_undo = chain["status"] not in ("succeeded", "outcome_unknown") and hold["status"] == "succeeded"
        if to_undo and client.job not in undone and not _was_prevented(hold["compensation"]):
            yield f"the chain of job {client.job} is {chain['status']}, but its compensation never arrived"


def _scripts(clients, rows, arrivals):
    done = {(arrival.tool, arrival.job) for arrival in arrivals if arrival.done}
    undone = {arrival.job for arrival in arrivals if arrival.tool == "undo"}
    results = {row.id: row.result.model_dump() for row in rows if row.result}
    for job, script in ((it.job, it.told[-1].result) for it in clients if it.kind == "script" and it.told):
        hold = f"{script['invocation_id']}.1-0"
        excused = job in undone or _was_prevented(results.get(f"{hold}-undo"))
        if script["status"] == "succeeded":
            wanted = {("write", job), ("keyed", job), ("write", f"{job}+"), (chaos_mcp.TOOL, job)}
            if job in undone or not wanted <= done or script["data"] != [{"job": it} for it in (job, f"{job}+", job)]:
                yield f"the script of job {job} succeeded, but was undone, not carried out or has another answer"
        elif script["error"]["code"].startswith("script_"):
            yield f"the script of job {job} ended with: {script['error']['message']}"
        elif script["status"] == "failed" and results.get(hold, {}).get("status") == "succeeded" and not excused:
            yield f"the script of job {job} failed, but its undo never arrived"


def _was_prevented(result):
    """Whether an outage or a kill explains why a write did not arrive."""
    if result is None:
        return False
    return result["status"] == "outcome_unknown" or (result["error"] or {}).get("next") in ("retry", "wait")


def _approvals(clients, rows, by_call):
    by_asked = _grouped((it for client in clients for it in client.decisions), lambda it: it.call_id)
    for call_id, arrivals in by_call.items():
        granted = [it.asked_at for it in by_asked[call_id] if it.decision == "approve" and it.won is not False]
        if any(it.tool == "guarded" and it.at < min(granted, default=float("inf")) for it in arrivals):
            yield f"call {call_id} arrived before anyone approved it"
    for call_id, decisions in by_asked.items():
        row, won = rows.get(call_id), {it.decision for it in decisions if it.won}
        if row is None or row.result is None:
            continue
        if "reject" in won and (by_call[call_id] or "approve" in won or row.status != "rejected"):
            yield f"call {call_id} was rejected, but it arrived, was approved too, or is not stored as rejected"
        cancelled = row.status == "cancelled" and any(it.decision == "cancel" for it in decisions)
        if "approve" in won and not (by_call[call_id] or cancelled or _was_prevented(row.result.model_dump())):
            yield f"call {call_id} was approved, but is {row.status} with {row.error_code} and never arrived"
