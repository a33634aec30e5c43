"""`import openapi`."""

import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from app.cli.common import AsJson, ListAll, counted, print_json
from app.cli.import_again import RECORD, Options, Reset, named_values, read_earlier
from app.cli.import_openapi_gaps import gaps_of, skipped_gaps
from app.cli.import_report import ConfigFolder, as_data, gone, in_configuration, print_report, report_lines
from app.cli.import_secrets import keep_secrets_out
from app.cli.import_tls import CaFile, CertFile, KeyFile, tls_of, tls_options
from app.cli.import_user_auth import UserAuthFlag

if TYPE_CHECKING:
    from core.openapi.importer import Imported

# Names that mean a credential in a query, and nowhere else.
_QUERY_KEYS = {"key", "appid", "auth", "code", "sig", "signature"}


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
    as_json: AsJson = False,
    query: Annotated[list[str] | None, typer.Option(help="'name=${VAR}', sent with every call. Repeatable.")] = None,
    reset: Reset = False,
    config: ConfigFolder = None,
    list_all: ListAll = False,
    user_auth: UserAuthFlag = None,
    ca_file: CaFile = None,
    cert_file: CertFile = None,
    key_file: KeyFile = None,
) -> None:
    """Write a manifest for each operation of an OpenAPI document, and say what will not work."""
    from core.base.errors import InvalidConfiguration
    from core.catalog.writer import check_import_name, size_advice, write_manifests
    from core.openapi.document import load_document
    from core.openapi.importer import ImportOptions, import_document
    from core.openapi.security import key_headers, key_parameters

    check_import_name(name)
    headers, queries = named_values(header, "--header", "Name: value"), named_values(query, "--query", "name=value")
    earlier, tls_given = read_earlier(out, name), tls_options(ca_file, cert_file, key_file)
    tls = tls_of(earlier.merge(tls_given, forget=tls_given if reset else ())[0])
    document = load_document(source)
    hidden = keep_secrets_out(name, headers, key_headers(document))
    hidden |= keep_secrets_out(name, queries, key_parameters(document) | _QUERY_KEYS)
    methods = [word.strip() for words in method or () for word in words.split(",")]
    filters = {"tag": tag or [], "method": methods, "path": path or []}
    given: Options = {"base-url": base_url, **filters, "auth": auth, "header": headers, "query": queries}
    given |= {"permission": permission or [], "user-auth": user_auth, **tls_given}
    # The filters make one selection together, so a new one replaces them all.
    chosen, said = earlier.merge(given, forget=given if reset else filters if any(filters.values()) else ())
    options = ImportOptions(
        name=name,
        base_url=chosen.get("base-url"),
        tags=tuple(chosen.get("tag", ())),
        methods=tuple(chosen.get("method", ())),
        paths=tuple(chosen.get("path", ())),
        auth=chosen.get("auth"),
        headers=chosen.get("header", {}),
        permissions=tuple(chosen.get("permission", ())),
        query=chosen.get("query", {}),
        user_auth=chosen.get("user-auth") is True,
    )
    try:
        imported = import_document(document, options)
        # An earlier import keeps its kind of credential, and so does one that was told of any.
        is_open = not chosen.keys() & {"user-auth", "auth", "header", "query"}
        is_shared = any("user_auth" not in target for target in earlier.targets)
        if is_open and not is_shared and _needs_a_person(imported):
            options, chosen["user-auth"] = replace(options, user_auth=True), True
            imported = import_document(document, options)
            said.append("the API has people sign in, so it is called as each user; --no-user-auth shares one token")
    except InvalidConfiguration as error:
        raise InvalidConfiguration("\n".join([error.message, *said])) from error
    imported.variables |= hidden
    for target in imported.targets if tls else ():
        target["tls"] = target.get("tls", {}) | tls
    if not (count := len(imported.tools)):
        cause = (
            f"the filters match none of its {imported.filtered_out}" if imported.filtered_out else "it has no usable"
        )
        lines = report_lines(list(skipped_gaps(imported, options)), list_all=list_all)
        raise InvalidConfiguration("\n".join([f"Nothing was imported: {cause} operations.", *said, *lines]))
    files = imported.files()
    files["targets"][0][RECORD] = chosen
    written = write_manifests(out, name, earlier.beside(files), force=force)
    notes = [*sorted(imported.notes), *filter(None, [size_advice(count)]), *said]
    gaps = [
        *gaps_of(imported, options),
        *in_configuration(name, f"{name}_", out, config, written.files),
        *gone(earlier.tools, list(imported.access)),
    ]

    if as_json:
        summary = {
            "tools": count,
            "skipped": [{"operation": operation, "reason": reason} for operation, reason in imported.skipped],
            "filtered_out": imported.filtered_out,
            "targets": {target["name"]: target["url"] for target in imported.targets},
            "variables": imported.variables,
            "files": written.files,
            "removed": written.removed,
            "notes": notes,
            "gaps": as_data(gaps),
        }
        print_json(summary)
        return
    left_out = f", {imported.filtered_out} left out by the filters" if imported.filtered_out else ""
    lines = [
        f"Imported {counted(count, 'tool')} into {out} ({len(imported.skipped)} skipped{left_out}).",
        *(f"target {target['name']}: {target['url']}" for target in imported.targets),
        *(f"removed {file}, from an earlier import" for file in written.removed),
    ]
    print_report(lines, notes, gaps, list_all=list_all)


def _needs_a_person(imported: "Imported") -> bool:
    """Every credential that the tools show comes from a sign-in, and no such token has been set to be shared."""
    used = {key for access in imported.access.values() for key in access.schemes}
    return bool(used) and used <= imported.sign_ins and not any(map(os.environ.get, imported.variables))
