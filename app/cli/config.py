"""`check` and `init`."""

import json
from collections.abc import Iterator
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Annotated

import typer

from app.cli.common import ListAll, counted, print_warnings


def check(
    path: Annotated[Path, typer.Argument(help="A configuration folder or file.")],
    adapters_dir: Annotated[
        Path | None, typer.Option(envvar="AGENT_REACH_ADAPTERS_DIR", help="By default, adapters/ in the folder.")
    ] = None,
    strict: Annotated[bool, typer.Option("--strict", help="Fail on warnings too, but for unguarded tools.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    list_all: ListAll = False,
) -> None:
    """Validate a configuration, and lint its descriptions."""
    import sys
    from contextlib import redirect_stdout

    from core.catalog.bundle import Sources, read_bundle
    from core.catalog.compile import Problem, compile_bundle
    from core.catalog.lint import guard_warnings, lint
    from core.discovery.advice import language_advice

    # An adapter may print as it is imported.
    with redirect_stdout(sys.stderr):
        report = compile_bundle(read_bundle(Sources(config=path, adapters_dir=adapters_dir)))
    unguarded = guard_warnings(report)
    warnings = [*report.warnings, *unguarded, *lint(report)]
    if report.catalog and not report.catalog.tools:
        warnings.append(Problem(file=str(path), message="no tool is declared"))
    if report.catalog and (advice := language_advice(report.catalog)):
        warnings.append(Problem(file=str(path), message=advice, kind="mixed languages"))

    if as_json:
        found = {"errors": report.errors, "warnings": warnings}
        listed = {key: [problem.model_dump() for problem in problems] for key, problems in found.items()}
        typer.echo(json.dumps({"tools": len(report.places), **listed}, ensure_ascii=False, indent=2))
    else:
        print_warnings(warnings, list_all=list_all)
        for error in report.errors:
            typer.echo(f"{typer.style('error', fg='red')} {error}")
        counts = {"tool": len(report.places), "error": len(report.errors), "warning": len(warnings)}
        typer.echo(", ".join(counted(count, noun) for noun, count in counts.items()))
    if report.errors or (strict and len(warnings) > len(unguarded)):
        raise typer.Exit(1)


def init(folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where to write it.")]) -> None:
    """Write a starting configuration: the example shop's tools, routes and policies."""
    import shlex

    from core.base.errors import SetupError

    template = dict(_template(files("manifests"), folder))
    if taken := [str(path) for path in template if path.exists() or path.is_symlink()]:
        raise SetupError(f"Nothing was written, because these files already exist: {', '.join(taken)}")
    try:
        for path, source in template.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("xb") as file:
                file.write(source.read_bytes())
            typer.echo(f"wrote {path}")
    except OSError as error:
        raise SetupError(f"Cannot write {error.filename}: {error.strerror}.") from error
    name = shlex.quote(str(folder))
    typer.echo(f"\nEdit them, then:\n  agent-reach check {name}\n  agent-reach serve --config {name}")


def _template(source: Traversable, folder: Path) -> Iterator[tuple[Path, Traversable]]:
    for entry in sorted(source.iterdir(), key=lambda entry: entry.name):
        if entry.name.startswith((".", "__")):
            continue
        if entry.is_dir():
            yield from _template(entry, folder / entry.name)
        else:
            yield folder / entry.name, entry
