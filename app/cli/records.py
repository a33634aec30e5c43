"""`calls`, `session` and `actions`."""

import sys
from collections.abc import Iterator
from enum import StrEnum
from typing import Annotated, Any
from urllib.parse import quote

import typer

from app.cli.common import DEFAULT_URL, ApiKey, AsJson, Url, client, print_json, print_table, printable
from core.base.errors import InvalidRequest, ReachError, Unavailable


class Form(StrEnum):
    jsonl = "jsonl"
    csv = "csv"


Since = Annotated[str | None, typer.Option(help="A time, or an age such as 15m, 2h or 7d.")]
Until = Annotated[str | None, typer.Option(help="The same.")]
Timezone = Annotated[str | None, typer.Option(help="Of times that name none, such as Asia/Shanghai. By default, UTC.")]
Tenant = Annotated[str | None, typer.Option(help="For admins: only this tenant.")]
CallerName = Annotated[str | None, typer.Option(help="Only this caller.")]
Limit = Annotated[int, typer.Option(min=1, max=1000, help="The most rows to show.")]
Cursor = Annotated[str | None, typer.Option(help="Go on from an earlier page.")]
Export = Annotated[
    Form | None, typer.Option(case_sensitive=False, help="Write every match, in full, to standard output.")
]

_CALL_COLUMNS = ("invocation_id", "accepted_at", "caller", "tool", "target", "status", "error_code", "duration_ms")
_STATS_COLUMNS = ("tool", "calls", "errors", "refused", "p50_ms", "p95_ms", "p99_ms")
_SHOWN_CHARS = 300


def calls(
    call_id: Annotated[str | None, typer.Argument(metavar="[ID]", help="Show all that is known of this call.")] = None,
    any_id: Annotated[str | None, typer.Option("--id", help="Any id: of a call, session, request or trace.")] = None,
    session: str | None = None,
    request: str | None = None,
    trace: str | None = None,
    caller: CallerName = None,
    user: Annotated[str | None, typer.Option(help="The id of the person behind the agent.")] = None,
    tool: str | None = None,
    target: str | None = None,
    status: Annotated[str | None, typer.Option(help="A result's status, or `refused`.")] = None,
    error: Annotated[str | None, typer.Option(help="An error code, such as request_timeout.")] = None,
    since: Since = None,
    until: Until = None,
    tenant: Tenant = None,
    limit: Limit = 50,
    cursor: Cursor = None,
    stats: Annotated[bool, typer.Option("--stats", help="Count the matches by tool; by default, of an hour.")] = False,
    export: Export = None,
    url: Url = DEFAULT_URL,
    api_key: ApiKey = None,
    as_json: AsJson = False,
    timezone: Timezone = None,
) -> None:
    """Search the records of calls, newest first; show one; count them; or export them."""
    ids = {"id": any_id, "session_id": session, "request_id": request, "trace_id": trace, "user_id": user}
    facts = {"caller": caller, "tool": tool, "target": target, "status": status, "error_code": error, "tenant": tenant}
    filters = _given(**ids, **facts, since=since, until=until, timezone=timezone)
    if (call_id is not None and (filters or stats or export)) or (stats and export):
        raise InvalidRequest("Give an ID alone, or filters with at most one of --stats and --export.")
    if export:
        return _export(url, api_key, "/v1/calls/export", {**filters, "format": export.value})
    with client(url, api_key) as reach:
        if call_id is not None:
            record = reach.request("GET", f"/v1/calls/{quote(call_id, safe='')}/record")
            return (print_json if as_json else _print_record)(record)
        if stats:
            found = reach.request("GET", "/v1/stats", params=filters)
            return print_json(found) if as_json else print_table(found["tools"], _STATS_COLUMNS, empty="No calls.")
        page = reach.search_calls(**filters, **_given(limit=limit, cursor=cursor))
    return _print_page(page.model_dump(), _CALL_COLUMNS, as_json, empty="No call matches.")


def actions(
    actor: Annotated[str | None, typer.Option(help="Who did it.")] = None,
    action: Annotated[str | None, typer.Option(help="Such as approval.approve or key.create.")] = None,
    subject: Annotated[str | None, typer.Option(help="What it was done to, such as an invocation id.")] = None,
    since: Since = None,
    until: Until = None,
    tenant: Tenant = None,
    limit: Limit = 50,
    cursor: Cursor = None,
    export: Export = None,
    url: Url = DEFAULT_URL,
    api_key: ApiKey = None,
    as_json: AsJson = False,
    timezone: Timezone = None,
) -> None:
    """Show what approvers and admins did, newest first."""
    filters = _given(
        actor=actor, action=action, subject=subject, since=since, until=until, timezone=timezone, tenant=tenant
    )
    if export:
        return _export(url, api_key, "/v1/actions/export", {**filters, "format": export.value})
    with client(url, api_key) as reach:
        page = reach.request("GET", "/v1/actions", params={**filters, **_given(limit=limit, cursor=cursor)})
    return _print_page(
        page, ("at", "tenant", "actor", "action", "subject", "detail"), as_json, empty="No action matches."
    )


def session(
    session_id: Annotated[str, typer.Argument(metavar="ID")],
    tenant: Tenant = None,
    caller: CallerName = None,
    url: Url = DEFAULT_URL,
    api_key: ApiKey = None,
    as_json: AsJson = False,
) -> None:
    """Replay a session: each request's task, the tools it was offered, and its calls."""

    def requests() -> Iterator[dict[str, Any]]:
        path, cursor = f"/v1/sessions/{quote(session_id, safe='')}", None
        with client(url, api_key) as reach:
            while True:
                page = reach.request("GET", path, params=_given(tenant=tenant, caller=caller, cursor=cursor))
                yield from page["requests"]
                if (cursor := page["next_cursor"]) is None:
                    return

    if as_json:
        return print_json({"session_id": session_id, "requests": list(requests()), "next_cursor": None})
    for request in requests():
        who = f"{request['tenant']}/{request['caller']}"
        _say(f"request {request['request_id'] or '(no id)'}  {who}  {request['started_at']}")
        for offer in request["discoveries"]:
            _say(f"  task     {offer['task']}")
            _say(f"  offered  {', '.join('{name} {score:.2f}'.format_map(it) for it in offer['tools']) or 'nothing'}")
        for call in request["calls"]:
            _say(f"  {call['kind']:9}{call['tool']}  {call['status']}  {call['invocation_id']}")
            for name, value in _payloads(call).items():
                text = printable(value)
                _say(f"    {name:11}{text[:_SHOWN_CHARS]}{'…' if text[_SHOWN_CHARS:] else ''}")
    return None


def _given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def _say(line: str) -> None:
    """A line break in a caller's text must not pass for a line of the record."""
    typer.echo(printable(line).replace("\n", "\\n"))


def _payloads(call: dict[str, Any]) -> dict[str, Any]:
    result = call["result"]
    error = result["error"] or {}
    return _given(
        arguments=call["arguments"],
        data=result["data"],
        error=f"{error['code']}: {error['message']}" if error else None,
        detail=error.get("detail"),
        warnings=" ".join(result["warnings"]) or None,
        timings=", ".join(f"{stage} {ms:g} ms" for stage, ms in call["timings"].items()) or None,
    )


def _print_record(record: dict[str, Any]) -> None:
    plain = {name: value for name, value in record.items() if isinstance(value, str | int) and value is not False}
    for name, value in _given(**plain, **_payloads(record), trim=record["trim"]).items():
        _say(f"{name:17}{printable(value)}")
    tables = {
        "attempts": ("number", "target", "outcome", "http_status", "error_code", "duration_ms", "reason"),
        "approvals": ("role", "decision", "decided_by", "decided_at", "comment"),
        "actions": ("at", "actor", "action", "detail"),
        "steps": _CALL_COLUMNS,
    }
    for name, columns in tables.items():
        if record[name]:
            typer.echo(f"\n{name}")
            print_table(record[name], columns)
        if name == "attempts":
            for attempt in record[name]:
                if said := _given(message=attempt.get("message"), detail=attempt.get("detail")):
                    _say(f"{attempt['number']}: {' '.join(map(printable, said.values()))}")


def _print_page(page: dict[str, Any], columns: tuple[str, ...], as_json: bool, *, empty: str) -> None:
    if as_json:
        return print_json(page)
    print_table(page["items"], columns, empty=empty)
    if page["next_cursor"]:
        typer.echo(f"There are more: add --cursor {printable(page['next_cursor'])}", err=True)
    return None


def _export(url: str, api_key: str | None, path: str, params: dict[str, Any]) -> None:
    """Streamed, which the client's own methods are not."""
    import httpx

    client(url, api_key).close()
    headers = {"Authorization": f"Bearer {api_key}"}
    try:
        with httpx.stream("GET", url.rstrip("/") + path, params=params, headers=headers, timeout=60) as response:
            if not response.is_success:
                response.read()
                ours = response.headers.get("content-type") == "application/json"
                raise ReachError(response.json()["error"]["message"] if ours else f"HTTP {response.status_code}")
            sys.stdout.buffer.writelines(response.iter_bytes())
    except httpx.HTTPError as error:
        raise Unavailable(f"The export is incomplete: {error}") from None
