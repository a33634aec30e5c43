"""`backup` and `restore`. They open the data folder themselves."""

from pathlib import Path
from typing import Annotated

import typer

from app.cli.common import AsJson, Data, print_json, print_table, settings_from


def backup(
    file: Annotated[Path, typer.Argument(help="The archive to write.")], data: Data = None, as_json: AsJson = False
) -> None:
    """Copy an embedded data folder to one file. The gateway may keep running."""
    from app.registry.backup import write_backup

    manifest = write_backup(settings := settings_from(data=data), file)
    if settings.files_url:
        typer.echo("The files at AGENT_REACH_FILES_URL are not in it. Back them up where they are.", err=True)
    if as_json:
        return print_json({"file": str(file), **manifest.model_dump(mode="json")})
    return typer.echo(f"Wrote {file}. It holds the gateway's secret, so keep it as safe as the data folder.")


def restore(
    file: Annotated[Path, typer.Argument(help="An archive from `backup`.")], data: Data = None, as_json: AsJson = False
) -> None:
    """Make a new data folder from a backup. Writes that were unfinished wait for an operator."""
    import asyncio

    from app.registry.backup import restore_backup

    settings = settings_from(data=data)
    restored = asyncio.run(restore_backup(settings, file))
    if as_json:
        return print_json(restored.model_dump(mode="json"))
    typer.echo(f"Restored {settings.data} as it was at {restored.taken_at:%Y-%m-%d %H:%M:%S} UTC.")
    typer.echo(f"Calls that still wait for approval: {restored.pending_approvals}.")
    if restored.connections:
        typer.echo(f"Users' connections: {restored.connections}. Any that were removed since are back.")
    if restored.held:
        typer.echo("These may have run since. Check each at its target, then `agent-reach resolve` it:")
        print_table([dict(call) for call in restored.held], ["invocation_id", "tool", "tenant", "caller"])
    return None
