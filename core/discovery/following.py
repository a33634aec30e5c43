"""Which successful calls followed which discoveries. It is read from the records, so a call pays nothing for it."""

import hashlib
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, select

from core.base.ids import first_id_at
from core.store.discovery import calls_that_followed, chosen_by_caller, discoveries, searches
from core.store.tables import calls

# How long after a discovery a call of its request may end and still be learnt from.
REQUEST_S = 3600
# Without a request, only time links a call to a search: this long if it offered the tool, and this long if not.
OFFERED_S, MISSED_S = 600, 120
# How long such a search is kept.
SEARCH_KEPT_S = 900


class Followed(NamedTuple):
    tenant: str
    call_id: str
    tool: str
    task: str
    offered: bool
    # Of two reports with the same time, only one counts.
    at: float
    # The requests or searches that the call is part of.
    jobs: tuple[str, ...]


def digest(*parts: str | None) -> str:
    return hashlib.blake2b(ascii(list(parts)).encode(), digest_size=8).hexdigest()


def followed(connection: Connection, ended_after: float, now: float) -> list[Followed]:
    found = [*_in_requests(connection, ended_after, now), *_after_searches(connection, ended_after)]
    return sorted(found, key=lambda each: each.at)


def _in_requests(connection: Connection, ended_after: float, now: float) -> Iterator[Followed]:
    """For each call, the latest discovery of its request that offered its tool, or else the latest of all."""
    pairs = (
        select(discoveries, calls.c.id.label("call_id"), calls.c.tool, calls.c.ended_at)
        .join_from(discoveries, calls, calls_that_followed())
        .where(discoveries.c.id >= first_id_at(now - REQUEST_S), calls.c.ended_at > ended_after)
        .order_by(discoveries.c.id)
    )
    by_call: dict[str, tuple[Any, bool]] = {}
    for row in connection.execute(pairs):
        offered = any(tool["name"] == row.tool for tool in row.tools)
        if offered or not by_call.get(row.call_id, (None, False))[1]:
            by_call[row.call_id] = (row, offered)
    for row, offered in by_call.values():
        # With the day, for callers that number their requests afresh.
        job = digest(row.tenant, row.caller, row.user_id, row.session_id, row.request_id, str(row.at // 86_400))
        yield Followed(row.tenant, row.call_id, row.tool, row.task, offered, row.ended_at, (job,))


def _after_searches(connection: Connection, ended_after: float) -> Iterator[Followed]:
    """Matched here: a join would pair each of a busy caller's calls with each of its searches."""
    waiting = connection.execute(select(searches).order_by(searches.c.id)).all()
    if not waiting:
        return
    # By who searched, and by who searched and was offered what.
    index: dict[tuple[str | None, ...], list[Any]] = defaultdict(list)
    for search in waiting:
        for tool in (None, *search.tools):
            index[search.tenant, search.caller, search.user_id, tool].append(search)
    made = select(*calls.c["id", "tenant", "caller", "user_id", "session_id", "tool", "accepted_at"]).where(
        calls.c.ended_at > max(ended_after, waiting[0].at),
        # Concatenated, so that the index by time is the only one that fits.
        calls.c.status.concat("") == "succeeded",
        calls.c.caller.concat("").in_(select(searches.c.caller)),
        calls.c.request_id.is_(None),
        chosen_by_caller(),
    )
    # One search may be followed by thousands of calls of a tool, and the first teaches all that they would.
    first: dict[tuple[str, tuple[str, ...]], Followed] = {}
    for call in connection.execute(made):
        who = (call.tenant, call.caller, call.user_id)
        offering = _latest(index.get((*who, call.tool), ()), call, OFFERED_S)[:1]
        recent = _latest(index.get((*who, None), ()), call, MISSED_S)
        if offering or recent:
            search = (offering or recent)[0]
            # An agent that had to search again for this tool needed it for the task before.
            lacking = [it for it in recent[:2] if call.tool not in it.tools]
            jobs = tuple(dict.fromkeys(it.id for it in (search, *lacking)))
            this = Followed(call.tenant, call.id, call.tool, search.task, bool(offering), search.at, jobs)
            first[call.tool, jobs] = min(first.get((call.tool, jobs), this), this)
    yield from first.values()


def _latest(made: Sequence[Any], call: Any, within_s: float) -> list[Any]:
    """A few of the searches before a call, the latest first, but none from another session."""
    end = bisect_right(made, call.id, key=lambda search: search.id)
    return [
        search
        for search in reversed(made[max(0, end - 20) : end])
        if call.accepted_at - search.at <= within_s
        and (search.session_id == call.session_id or None in (search.session_id, call.session_id))
    ]
