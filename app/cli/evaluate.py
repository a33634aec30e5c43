"""`eval`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from app.cli.common import DEFAULT_URL, ApiKey, AsJson, Url, client, print_json, print_table
from app.cli.examples import write_file
from core.base.errors import InvalidRequest

if TYPE_CHECKING:
    from core.catalog.catalog import Catalog
    from eval.metrics import Estimate
    from eval.results import Results
    from eval.tasks import Task

DEFAULT_MINIMUM = 0.85


def evaluate(
    path: Annotated[Path, typer.Argument(metavar="DIR", help="A configuration, or a folder with tools.jsonl.")],
    tasks: Annotated[
        Path | None, typer.Option(help="JSON Lines or CSV. By default, tasks.jsonl, .csv, .tsv or dev.jsonl in DIR.")
    ] = None,
    examples: Annotated[
        Path | None, typer.Option(help="Further example tasks for the tools, in the same form.")
    ] = None,
    model: Annotated[str | None, typer.Option(help="Another embedding model: a name, or a folder.")] = None,
    against: Annotated[Path | None, typer.Option(metavar="DIR", help="Compare with this configuration.")] = None,
    against_model: Annotated[str | None, typer.Option(help="Compare with this embedding model.")] = None,
    check: Annotated[bool, typer.Option("--check", help="Fail if the metric is under the minimum.")] = False,
    minimum: Annotated[
        float | None, typer.Option("--min", min=0, max=1, help="Implies --check.", show_default=str(DEFAULT_MINIMUM))
    ] = None,
    metric: Annotated[str, typer.Option(help="What --check looks at.")] = "recall@8",
    calibrate: Annotated[bool, typer.Option("--calibrate", help="Suggest a similarity_threshold.")] = False,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a report with plots.")] = None,
    publish: Annotated[bool, typer.Option("--publish", help="Tell a gateway the result, as an admin.")] = False,
    url: Url = DEFAULT_URL,
    api_key: ApiKey = None,
    as_json: AsJson = False,
) -> None:
    """Measure how well discovery finds the tools that labelled tasks need."""
    from pydantic_core import to_jsonable_python

    from eval import calibration, catalogs
    from eval.metrics import METRICS
    from eval.report import html_report
    from eval.tasks import read_tasks, require_known

    if (metric := metric.lower()) not in METRICS:
        raise InvalidRequest(f"--metric is one of {', '.join(METRICS)}.")
    reach = client(url, api_key) if publish else None
    catalog = catalogs.read_catalog(path)
    other = catalogs.read_catalog(against) if against else catalog if against_model else None
    labelled = read_tasks(tasks or catalogs.tasks_beside(path, catalog))
    taught = read_tasks(examples) if examples else []
    require_known([*labelled, *taught], {*catalog.tools, *(other.tools if other else ())})

    results = _run(catalogs.with_examples(catalog, taught), model, labelled, baselines=True)
    summary = results.summary()
    if other:
        theirs = _run(catalogs.with_examples(other, taught), against_model or model, labelled, baselines=False)
        summary["comparison"] = results.against(theirs)
    if calibrate:
        summary["calibration"] = calibration.calibrate(results)
    if check or minimum is not None:
        minimum = DEFAULT_MINIMUM if minimum is None else minimum
        summary["check"] = {"metric": metric, "minimum": minimum, "passed": summary[metric] >= minimum}

    if as_json:
        print_json(to_jsonable_python(summary))
    else:
        _print(summary)
    if html:
        write_file(html, html_report(results, calibration.calibrate(results), summary.get("comparison")))
    if reach:
        headline = {name: summary[name] for name in ("tasks", "tools", "model")}
        metrics = {name: summary[name] for name in METRICS}
        reach.request(
            "PUT", "/v1/evaluation", json={**headline, "metrics": metrics, "catalog_version": catalog.version}
        )
    if "check" in summary and not summary["check"]["passed"]:
        raise InvalidRequest(f"{metric} is {summary[metric]}, under the minimum of {minimum}.")


def _run(catalog: "Catalog", model: str | None, tasks: Sequence["Task"], *, baselines: bool) -> "Results":
    from rich.console import Console
    from rich.progress import Progress

    from eval import runner
    from eval.catalogs import with_semantic

    if model:
        catalog = with_semantic(catalog, embedding_model=model)
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bars:
        stages = {
            "tools": bars.add_task("Indexing tools", total=len(catalog.tools)),
            "tasks": bars.add_task("Running tasks", total=len(tasks)),
        }
        return runner.evaluate(
            catalog, tasks, baselines=baselines, progress=lambda stage, count: bars.advance(stages[stage], count)
        )


def _shown(estimate: "Estimate", sign: str = "") -> str:
    return f"{estimate.value:{sign}.3f} ({estimate.low:.2f} to {estimate.high:.2f})"


def _print(summary: dict[str, Any]) -> None:
    typer.echo(
        f"{summary['tasks']} tasks, {summary['tools']} tools, {summary['mode']} search, model {summary['model']}\n"
    )
    columns = {"discovery": summary["metrics"], **summary["baselines"]}
    _print_metrics(columns)
    if summary["abstention"]:
        count = summary["tasks_without_a_tool"]
        typer.echo(f"\nEmpty answers to the {count} tasks that no tool fits: {_shown(summary['abstention'])}")
    if summary["confusions"]:
        typer.echo("\nMost confused")
        print_table(summary["confusions"][:5], ["expected", "offered", "count"])
    if never := summary["never_found"]:
        typer.echo(f"\nNever in the first 8 ({min(len(never), 10)} of {len(never)})")
        print_table(never[:10], ["tool", "tasks"])
    if comparison := summary.get("comparison"):
        typer.echo(f"\nAgainst the other: {len(comparison['better'])} tasks better, {len(comparison['worse'])} worse")
        _print_metrics({"other": comparison["metrics"], "difference": comparison["difference"]})
    if calibration := summary.get("calibration"):
        best = calibration.best
        empty = "" if best.abstention is None else f", abstention {best.abstention:.3f}"
        typer.echo(f"\nsimilarity_threshold: {best.threshold}  # {calibration.rule}")
        typer.echo(f"With it: recall@8 {best.recall:.3f}{empty}, {best.tools_offered} tools an answer")


def _print_metrics(columns: dict[str, dict[str, "Estimate"]]) -> None:
    rows = [
        {"metric": metric}
        | {name: _shown(each[metric], "+" * (name == "difference")) for name, each in columns.items()}
        for metric in next(iter(columns.values()))
    ]
    print_table(rows, ["metric", *columns])
