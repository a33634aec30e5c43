"""`diff`, `apply`, `history`, `rollback`, `export` and `subscriptions`."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote

import typer

from app.cli.common import (
    DEFAULT_URL,
    ApiKey,
    AsJson,
    ListAll,
    Url,
    client,
    every_item,
    print_json,
    print_table,
    print_warnings,
    printable,
)
from core.base.errors import InvalidRequest, SetupError

# `export` leaves it, and `apply` keeps it current: the version that the folder was made from, at each gateway.
BASE_FILE = ".agent-reach-base"
# Probes and an evaluation may take minutes.
PATIENCE_S = 600
_LISTED = 200
_SIGNS = {"added": ("+", "green"), "removed": ("-", "red"), "changed": ("~", "yellow")}

Folder = Annotated[Path, typer.Argument(metavar="PATH", help="A configuration folder or file.")]
Team = Annotated[str | None, typer.Option(help="Act on this team's part. A member of one team need not say.")]
Message = Annotated[str, typer.Option("--message", "-m", help="Why, for the history.")]
Base = Annotated[str | None, typer.Option(metavar="VERSION", help="Refuse unless this is still the latest version.")]
AllowUnhealthy = Annotated[bool, typer.Option("--allow-unhealthy", help="Go on if a target or an adapter fails.")]
AdaptersDir = Annotated[
    Path | None, typer.Option(envvar="AGENT_REACH_ADAPTERS_DIR", help="By default, adapters/ in the folder.")
]


def diff(
    path: Folder,
    team: Team = None,
    adapters_dir: AdaptersDir = None,
    fail_on_breaking: Annotated[bool, typer.Option("--fail-on-breaking", help="Exit 1 if a change breaks.")] = False,
    url: Url = DEFAULT_URL,
    api_key: ApiKey = None,
    as_json: AsJson = False,
) -> None:
    """Show what applying PATH would change, and for whom."""
    found = _post(url, api_key, "diff", {**_proposal(path, adapters_dir), "team": team})
    (print_json if as_json else print_diff)(found)
    if fail_on_breaking and any(impact["breaking"] for impact in found["tools"]):
        raise typer.Exit(1)


def apply(
    path: Folder,
    message: Message = "",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Stop before publishing.")] = False,
    base: Base = None,
    team: Team = None,
    allow_unhealthy: AllowUnhealthy = False,
    allow_accuracy_drop: Annotated[
        bool, typer.Option("--allow-accuracy-drop", help="Go on if discovery gets worse.")
    ] = False,
    adapters_dir: AdaptersDir = None,
    url: Url = DEFAULT_URL,
    api_key: ApiKey = None,
    as_json: AsJson = False,
    list_all: ListAll = False,
) -> None:
    """Validate PATH, try it against its targets and its evaluation set, and publish it."""
    bases = _bases(path)
    body = {**_proposal(path, adapters_dir), "team": team, "message": message, "dry_run": dry_run}
    body |= {"allow_unhealthy": allow_unhealthy, "allow_accuracy_drop": allow_accuracy_drop}
    known = bases.get(url.rstrip("/"), [])
    if len(known) > 1 and base is None:
        # The folder's last change request may have been approved since.
        history = every_item(client(url, api_key), "/v1/registry/versions")
        known = [it for it in known[1:] if any(line["version"] == it for line in history)] or known
    base = base or next(iter(known), None)
    outcome = _post(url, api_key, "apply", {**body, "base": base})
    if known and not dry_run:
        waiting = [outcome["diff"]["base"]] if outcome["status"] == "pending_approval" else []
        _note_bases(path, {**bases, url.rstrip("/"): [*waiting, outcome["version"]]})
    print_json(outcome) if as_json else _print_outcome(outcome, list_all=list_all)


def rollback(
    version: Annotated[str | None, typer.Argument(help="A version or its number. By default, the one before.")] = None,
    message: Message = "",
    base: Base = None,
    team: Team = None,
    allow_unhealthy: AllowUnhealthy = False,
    url: Url = DEFAULT_URL,
    api_key: ApiKey = None,
    as_json: AsJson = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show what it would change.")] = False,
) -> None:
    """Publish an earlier version again."""
    if dry_run:
        found = client(url, api_key).request("GET", "/v1/registry/rollback", params=_given(version=version, team=team))
        (print_json if as_json else print_diff)(found)
        return
    body = {"version": version, "message": message, "base": base, "team": team, "allow_unhealthy": allow_unhealthy}
    outcome = _post(url, api_key, "rollback", body)
    (print_json if as_json else _print_outcome)(outcome)


def history(
    version: Annotated[str | None, typer.Argument(help="Show what this version, or number, changed.")] = None,
    tool: Annotated[str | None, typer.Option(help="Only changes to the tool or target of this name.")] = None,
    limit: Annotated[int, typer.Option(min=1, max=1000, help="The most to list.")] = 50,
    url: Url = DEFAULT_URL,
    api_key: ApiKey = None,
    as_json: AsJson = False,
) -> None:
    """Say who changed what, when and why."""
    if version:
        found = client(url, api_key).request("GET", f"/v1/registry/versions/{quote(version, safe='')}")
    else:
        found = client(url, api_key).request("GET", "/v1/registry/versions", params=_given(tool=tool, limit=limit))
    if as_json:
        return print_json(found)
    lines = [{**it, "at": f"{it['at'][:19]}Z"} for it in ([found["publication"]] if version else found["items"])]
    columns = ["number", "version", "at", "action", "actor", "team", "approved_by", "message", "summary"]
    print_table(lines, [name for name in columns if any(it[name] for it in lines)], empty="Nothing is published.")
    return print_diff(found["diff"]) if version else None


def export(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder.")],
    version: Annotated[str | None, typer.Option(help="A version or its number. By default, the latest.")] = None,
    team: Team = None,
    url: Url = DEFAULT_URL,
    api_key: ApiKey = None,
) -> None:
    """Write the files of a published version, as they were typed."""
    found = client(url, api_key).request("GET", "/v1/registry/export", params=_given(version=version, team=team))
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if any(not entry.name.startswith(".") for entry in folder.iterdir()):
            raise SetupError(f"{folder} is not empty, so nothing was written.")
        if not all((folder / name).resolve().is_relative_to(folder.resolve()) for name in found["files"]):
            raise SetupError("The gateway named a file outside the folder, so nothing was written.")
        for name, text in found["files"].items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text, encoding="utf-8")
    except OSError as error:
        raise SetupError(f"Cannot write {error.filename}: {error.strerror}.") from None
    _note_bases(folder, {url.rstrip("/"): [found["version"]]})
    _say(f"Wrote version {found['version']} to {folder}.")
    if code := sorted({adapter["file"] for adapter in found["adapters"].values()}):
        _say(f"A version holds only the hashes of adapter code. Copy these to adapters/: {', '.join(code)}")


def print_diff(found: dict[str, Any]) -> None:
    _say(f"{found['base']} -> {found['version']}: {found['summary']}")
    for name, kind in found["files"].items() if not found["changes"] else ():
        _say(f"{_SIGNS[kind][0]} file {name}", _SIGNS[kind][1])
    for change in found["changes"][:_LISTED]:
        sign, colour = _SIGNS[change["kind"]]
        _say(f"{sign} {change['section']} {change['name']}", colour)
        for it in change["fields"] if change["kind"] != "removed" else ():
            was = f"{printable(it['before']) or '(none)'} -> " if change["kind"] == "changed" else ""
            _say(f"    {it['key']}: {was}{printable(it['after']) or '(none)'}")
    touched = sorted((it for it in found["tools"] if it["causes"] != ["added"]), key=lambda it: not it["breaking"])
    for impact in touched[:_LISTED]:
        _say(f"* {impact['tool']}: {'; '.join(impact['causes'])}")
        for reason in impact["breaking"]:
            _say(f"    BREAKING: {reason}", "red")
        for it in impact["callers"][:20]:
            ties = [f"{it['calls']} calls in 7 days"] * bool(it["calls"]) + ["subscribes"] * it["subscribed"]
            ties += [f"pins version {it['pin']}"] * (it["pin"] is not None)
            _say(f"    {it['tenant']}/{it['caller']}: {', '.join(ties)}")
    if max(len(found["changes"]), len(touched)) > _LISTED or any(len(it["callers"]) > 20 for it in touched):
        _say("There is more; --json lists it all.")


def _print_outcome(outcome: dict[str, Any], *, list_all: bool = False) -> None:
    from core.catalog.problems import Problem

    warnings = (Problem(file=it["file"], line=it["line"], message=it["message"]) for it in outcome["warnings"])
    print_warnings(warnings, list_all=list_all)
    if outcome["status"] != "unchanged":
        print_diff(outcome["diff"])
    for check in sorted(outcome["checks"], key=lambda check: check["outcome"] == "passed")[:_LISTED]:
        _say(f"{check['outcome']}: {check['kind']} {check['name']}. {check['detail']}".strip())
    endings = {
        "published": "Published version {version}, number {number}.",
        "unchanged": "Version {version} is published already.",
        "dry_run": "Version {version} passed. This was a dry run, so nothing was published.",
        "pending_approval": "Version {version} waits for review: agent-reach approve {invocation_id}",
    }
    _say(endings[outcome["status"]].format_map(outcome))


def _say(line: str, colour: str | None = None) -> None:
    # A line break in a description must not pass for a line of the diff.
    typer.secho(printable(line).replace("\n", "\\n"), fg=colour)


def _given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def _post(url: str, api_key: str | None, route: str, body: dict[str, Any]) -> Any:
    reach = client(url, api_key)
    reach.timeout_s = PATIENCE_S
    return reach.request("POST", f"/v1/registry/{route}", json=body)


def _proposal(path: Path, adapters_dir: Path | None) -> dict[str, Any]:
    from core.catalog.bundle import Sources, read_bundle
    from core.catalog.problems import BrokenConfiguration

    # An adapter may print as it is imported.
    with redirect_stdout(sys.stderr):
        bundle = read_bundle(Sources(config=path, adapters_dir=adapters_dir))
    if bundle.problems:
        raise BrokenConfiguration(bundle.problems)
    if not bundle.files:
        raise InvalidRequest(f"{path} holds no YAML or JSON file.")
    return bundle.model_dump(include={"files", "adapters"})


def _bases(folder: Path) -> dict[str, list[str]]:
    """By the gateway's address: the folder's base, then the version that it waits to have approved."""
    if not (folder / BASE_FILE).is_file():
        return {}
    lines = (line.split() for line in (folder / BASE_FILE).read_text("utf-8-sig", errors="replace").splitlines())
    return {words[0]: words[1:] for words in lines if words}


def _note_bases(folder: Path, bases: dict[str, list[str]]) -> None:
    try:
        (folder / BASE_FILE).write_text("".join(f"{url} {' '.join(it)}\n" for url, it in bases.items()), "utf-8")
    except OSError as error:
        typer.echo(f"warning: {error.filename} cannot be written: {error.strerror}.", err=True)


subscriptions = typer.Typer(help="Follow changes to tools, and pin their versions.", no_args_is_help=True)


@subscriptions.command("add")
def subscribe(
    tool: str,
    pin: Annotated[int | None, typer.Option(help="The major version to get by the plain name.")] = None,
    url: Url = DEFAULT_URL,
    api_key: ApiKey = None,
) -> None:
    """Subscribe to a tool, or change your pin."""
    made = client(url, api_key).request("PUT", f"/v1/subscriptions/{quote(tool, safe='')}", json={"pin": pin})
    _say(f"Subscribed to {made['tool']}" + ("." if made["pin"] is None else f", pinned to version {made['pin']}."))


@subscriptions.command("remove")
def unsubscribe(tool: str, url: Url = DEFAULT_URL, api_key: ApiKey = None) -> None:
    """End a subscription, and its pin."""
    client(url, api_key).request("DELETE", f"/v1/subscriptions/{quote(tool, safe='')}")
    _say(f"Unsubscribed from {tool}.")


@subscriptions.command("list")
def list_subscriptions(url: Url = DEFAULT_URL, api_key: ApiKey = None, as_json: AsJson = False) -> None:
    """List your subscriptions."""
    items = every_item(client(url, api_key), "/v1/subscriptions")
    return print_json({"items": items, "next_cursor": None}) if as_json else print_table(items, ["tool", "pin", "at"])


@subscriptions.command()
def notices(url: Url = DEFAULT_URL, api_key: ApiKey = None, as_json: AsJson = False) -> None:
    """List the latest changes to the tools that you subscribe to."""
    page = client(url, api_key).request("GET", "/v1/notices")
    return print_json(page) if as_json else print_table(page["items"], ["at", "version", "breaking", "text"])
