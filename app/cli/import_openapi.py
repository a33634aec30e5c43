"""`import openapi`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from app.cli.import_secrets import keep_secrets_out


def openapi(
    source: Annotated[str, typer.Argument(metavar="FILE", help="Swagger 2.0 or OpenAPI 3, as a file or a URL.")],
    name: Annotated[str, typer.Option(help="Names the target, and starts every tool's name.")],
    out: Annotated[Path, typer.Option(help="The folder to write manifests to.")],
    base_url: Annotated[str | None, typer.Option(help="Where the API is. By default, where the document says.")] = None,
    tag: Annotated[list[str] | None, typer.Option(help="Only operations with this tag. Repeatable.")] = None,
    method: Annotated[list[str] | None, typer.Option(help="Only this HTTP method. Repeatable.")] = None,
    path: Annotated[
        list[str] | None, typer.Option(help="Only at or below this path; * is any text. Repeatable.")
    ] = None,
    auth: Annotated[str | None, typer.Option(help="The security scheme to use, or none.")] = None,
    header: Annotated[list[str] | None, typer.Option(help="'Name: ${VAR}', sent with every call. Repeatable.")] = None,
    permission: Annotated[
        list[str] | None, typer.Option(help="A permission that every tool needs. Repeatable.")
    ] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Replace files that were edited since the last import.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Write a manifest for each operation of an OpenAPI document."""
    from core.base.errors import InvalidConfiguration
    from core.catalog.writer import size_advice, write_manifests
    from core.openapi.document import load_document
    from core.openapi.importer import ImportOptions, import_document
    from core.openapi.security import key_headers

    if not all(":" in line for line in header or ()):
        raise InvalidConfiguration("--header takes 'Name: value'.")
    document = load_document(source)
    headers = {key.strip(): value.strip() for key, value in (line.split(":", 1) for line in header or ())}
    hidden = keep_secrets_out(name, headers, key_headers(document))
    options = ImportOptions(
        name=name,
        base_url=base_url,
        tags=tuple(tag or ()),
        methods=tuple(word.strip() for words in method or () for word in words.split(",")),
        paths=tuple(path or ()),
        auth=auth,
        headers=headers,
        permissions=tuple(permission or ()),
    )
    imported = import_document(document, options)
    imported.variables |= hidden
    count = len(imported.tools)
    skipped = [f"skipped {operation}: {reason}" for operation, reason in imported.skipped]
    if not count:
        cause = (
            f"the filters match none of its {imported.filtered_out}" if imported.filtered_out else "it has no usable"
        )
        raise InvalidConfiguration("\n".join([*skipped, f"Nothing was imported: {cause} operations."]))
    written = write_manifests(out, name, imported.files(), force=force)
    notes = [*sorted(imported.notes), *filter(None, [size_advice(count)])]

    if as_json:
        summary = {
            "tools": count,
            "skipped": [{"operation": operation, "reason": reason} for operation, reason in imported.skipped],
            "filtered_out": imported.filtered_out,
            "targets": {target["name"]: target["url"] for target in imported.targets},
            "variables": imported.variables,
            "files": list(map(str, written.files)),
            "removed": list(map(str, written.removed)),
            "notes": notes,
        }
        typer.echo(json.dumps(summary, ensure_ascii=False, indent=2))
        return
    left_out = f", {imported.filtered_out} left out by the filters" if imported.filtered_out else ""
    lines = [
        f"Imported {count} tool{'s' * (count != 1)} into {out} ({len(skipped)} skipped{left_out}).",
        *skipped,
        *(f"target {target['name']}: {target['url']}" for target in imported.targets),
        *(f"set {variable}: {meaning}" for variable, meaning in imported.variables.items()),
        *(f"removed {file}, from an earlier import" for file in written.removed),
        *(f"note: {note}" for note in notes),
    ]
    typer.echo("\n".join(lines))
