"""`explain`."""

from typing import Annotated, Any

import typer

from app.cli.common import DEFAULT_URL, ApiKey, AsJson, Url, client, json_option, print_json, print_table, printable
from app.cli.discover import why_offered
from core.base.errors import InvalidRequest

_APPLIES = {True: "yes", False: "no", None: "maybe"}


def explain(
    tool: str,
    arguments: Annotated[
        str | None, typer.Option("--arguments", "--args", help="The call's arguments, as JSON.")
    ] = None,
    user: Annotated[str | None, typer.Option(help="The person behind the agent, as JSON.")] = None,
    on_behalf_of: Annotated[str | None, typer.Option("--as", help="For admins: ask for the key of this name.")] = None,
    tenant: Annotated[str | None, typer.Option(help="That key's tenant, if it is not yours.")] = None,
    header: Annotated[list[str] | None, typer.Option(help="`Name: value`, for routing; repeat for more.")] = None,
    tag: Annotated[list[str] | None, typer.Option(help="A tag, for routing; repeat for more.")] = None,
    channel: Annotated[str | None, typer.Option(help="The channel, for routing.")] = None,
    session: Annotated[str | None, typer.Option(help="The session's id, for routing.")] = None,
    url: Url = DEFAULT_URL,
    api_key: ApiKey = None,
    as_json: AsJson = False,
    task: Annotated[str | None, typer.Option(help="Also say why discovery offers it for this task, or not.")] = None,
) -> None:
    """Show why TOOL is hidden or a call refused, which policies and overlays apply and which target would serve."""
    pairs = [text.partition(":") for text in header or ()]
    if not all(colon for _, colon, _ in pairs):
        raise InvalidRequest("Write --header as `Name: value`.")
    body = {
        "tool": tool,
        "arguments": json_option(arguments, "--arguments"),
        "user": json_option(user, "--user"),
        "on_behalf_of": on_behalf_of,
        "tenant_id": tenant,
        "headers": {name.strip(): value.strip() for name, _, value in pairs},
        "tags": tag,
        "channel": channel,
        "session_id": session,
    }
    with client(url, api_key) as reach:
        given = {name: value for name, value in body.items() if value is not None}
        found = reach.request("POST", "/v1/explain", json=given)
        if task is not None:
            shared = {name: given[name] for name in ("tool", "user", "on_behalf_of", "tenant_id") if name in given}
            found["discovery"] = reach.request("POST", "/v1/explain/discovery", json=shared | {"task": task})
    (print_json if as_json else _print)(found)


def _for_task(name: str, discovery: dict[str, Any]) -> str:
    for place, tool in enumerate(discovery["tools"], 1):
        if tool["name"] == name:
            return f"Offered for this task, in place {place} ({why_offered(tool)})."
    return " ".join(["Not offered for this task.", *(it["reason"] for it in discovery["left_out"][:1])])


def _print(found: dict[str, Any]) -> None:
    verdict = "allowed" if found["allowed"] else f"refused ({found['refusal']['code']})"
    if found["allowed"] and found["approval_roles"]:
        verdict += f" once approved by {' and '.join(found['approval_roles'])}"
    shown = "visible" if found["visible"] else "hidden"
    typer.echo(printable(f"{found['tool']} for {found['tenant']}/{found['caller']}: {shown}, {verdict}"))
    typer.echo(printable(found["reason"]))
    if "discovery" in found:
        typer.echo(printable(_for_task(found["tool"], found["discovery"])))
    for kind, findings in (("rule", found["rules"]), ("policy", found["policies"])):
        if findings:
            rows = [
                {**it, kind: it["name"], "applies": _APPLIES[it["applies"]], "effects": "; ".join(it["effects"])}
                for it in findings
            ]
            notes = [column for column in ("condition", "why") if any(row[column] for row in rows)]
            typer.echo()
            print_table(rows, [kind, "applies", "effects", *notes])
    if overlays := found.get("overlays"):
        typer.echo()
        print_table(
            [{"overlay": it["place"], "sets": "; ".join(it["changes"])} for it in overlays], ["overlay", "sets"]
        )
    if found["targets"]:
        serving = found["target"]
        rows = [{**it, "target": it["name"], "serves": _APPLIES[it["name"] == serving]} for it in found["targets"]]
        typer.echo()
        print_table(rows, ["target", "serves", "state", "why"])
