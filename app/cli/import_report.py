"""How every import ends: with what will not work, and what to do about it."""

import json
import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import redirect_stdout
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from app.cli.common import EXAMPLES, counted, one_line

if TYPE_CHECKING:
    from core.catalog.catalog import Catalog

# As a word of `points_delete` or `repoDeleteFile`.
_DELETING = re.compile(r"(?:(?<![A-Za-z])|(?=[A-Z]))(?i:delete|remove|destroy|purge|drop|clear|erase|wipe)(?![a-z])")

ConfigFolder = Annotated[
    Path | None,
    typer.Option(envvar="AGENT_REACH_CONFIG", help="The folder with your policies.", show_default="the --out folder"),
]


@dataclass(frozen=True)
class Gap:
    """Something that will not work, or is not safe."""

    kind: str
    serious: bool
    message: str
    # The tools, operations or errors that it concerns.
    items: Sequence[str] = ()
    # What to do, and the lines to paste.
    fix: str = ""
    paste: Sequence[str] = ()


def unset_variables(entries: Any, meanings: Mapping[str, str]) -> Iterator[Gap]:
    """`entries` holds the texts in which the gateway will look variables up."""
    from core.base.variables import REFERENCE
    from core.catalog.crosschecks import texts

    references = [it for _, text in texts(entries) for it in REFERENCE.finditer(text) if it["name"]]
    unset = [it for it in references if not os.environ.get(it["name"])]
    needed = sorted({it["name"] for it in unset if it["default"] is None})
    optional = sorted({it["name"] for it in unset if it["default"] == ""} - set(needed))
    for names, effect in ((needed, "Calls fail"), (optional, "Calls go without credentials")):
        if names:
            paste = [f"export {it}='…'" + (f"  # {meanings[it]}" if it in meanings else "") for it in names]
            message = f"{effect} until you set {', '.join(names)}."
            yield Gap("variables", names is needed, message, fix="Where the gateway runs:", paste=paste)


def by_reason(pairs: Sequence[tuple[str, str]]) -> dict[str, list[str]]:
    reasons: dict[str, list[str]] = {}
    for item, reason in pairs:
        reasons.setdefault(reason, []).append(item)
    return reasons


def left_out(skipped: Sequence[tuple[str, str]], fix: str) -> Iterator[Gap]:
    if skipped:
        items = [f"skipped {item}: {reason}" for item, reason in skipped]
        yield Gap("skipped", True, f"{len(skipped)} could not be imported.", items, fix)


def gone(earlier: set[str], tools: Sequence[str]) -> Iterator[Gap]:
    if names := sorted(earlier.difference(tools)):
        message = f"{counted(len(names), 'tool')} of the last import can no longer be called."
        yield Gap("gone", False, message, names, "Take them out of your own overlays, policies and chains.")


def in_configuration(name: str, prefix: str, out: Path, config: Path | None, files: list[Path]) -> Iterator[Gap]:
    """What is amiss once the imported `files` stand among the user's own."""
    from core.catalog.bundle import Bundle, Sources, read_bundle
    from core.catalog.catalog import Catalog
    from core.catalog.compile import compile_bundle
    from core.catalog.selection import Selection

    # An adapter may print as it is imported.
    with redirect_stdout(sys.stderr):
        whole = compile_bundle(read_bundle(Sources(config=config or out, capabilities_dir=out)))
    if (catalog := whole.catalog) is None:
        message = f"The configuration has {counted(len(whole.errors), 'error')}, so a gateway will not load it."
        yield Gap("errors", True, message, list(map(str, whole.errors)), "Correct these, and run `agent-reach check`.")
        # The policies that could be read still say what is guarded.
        alone = compile_bundle(Bundle(files={it.name: it.read_text(encoding="utf-8") for it in files}))
        policies, rules = (tuple(it.value for it in whole.declared[key].values()) for key in ("policies", "rules"))
        catalog = replace(alone.catalog or Catalog(), policies=policies, routing=Selection(rules=rules))
    names = {file.name for file in files}
    own = {tool for tool, place in whole.places.items() if Path(place.file.name).name in names}
    catalog = replace(catalog, tools={key: tool for key, tool in catalog.tools.items() if key in own})
    yield from _unguarded(catalog, name, prefix, config or out)


def _unguarded(catalog: "Catalog", name: str, prefix: str, folder: Path) -> Iterator[Gap]:
    from core.catalog.lint import unguarded

    if exposed := unguarded(catalog):
        policy = f"{name}-destructive"
        while any(it.name == policy for it in catalog.policies):
            policy += "-too"
        paste = [
            "policies:",
            f"  - name: {policy}",
            f"    apply_to: {json.dumps([f'{prefix}*'], ensure_ascii=False)}",
            "    if: tool.destructive",
            "    requires_approval: true",
        ]
        message = f"No policy guards {counted(len(exposed), 'destructive tool')}."
        fix = f"To have a person approve each call, save this in a file of your own in {folder}:"
        yield Gap("unguarded", True, message, exposed, fix, paste)
    writes = (tool for tool in catalog.tools.values() if not tool.is_read and not tool.destructive)
    suspects = [tool for tool in writes if _DELETING.search(tool.name.removeprefix(prefix))]
    if unmarked := unguarded(catalog, suspects):
        message = f"`tool.destructive` is false of {counted(len(unmarked), 'tool')} whose name suggests otherwise."
        paste = ["overlays:", f"  - apply_to: {json.dumps(unmarked, ensure_ascii=False)}", "    destructive: true"]
        yield Gap("unmarked", False, message, (), f"Mark those that destroy, in a file of your own in {folder}:", paste)


def as_data(gaps: Sequence[Gap]) -> list[dict[str, Any]]:
    return list(map(asdict, _serious_first(gaps)))


def report_lines(gaps: Sequence[Gap], *, list_all: bool) -> list[str]:
    lines = []
    for gap in _serious_first(gaps):
        shown = gap.items if list_all else gap.items[:EXAMPLES]
        lines += ["", f"{'warning' if gap.serious else 'advice'}: {gap.message}", *(f"    {it}" for it in shown)]
        lines += [f"    and {more} more; --all lists them"] if (more := len(gap.items) - len(shown)) else []
        lines += [f"  {gap.fix}"] if gap.fix else []
        lines += [f"    {line}" for line in gap.paste]
    return list(map(one_line, lines))


def print_report(summary: Sequence[str], notes: Sequence[str], gaps: Sequence[Gap], *, list_all: bool) -> None:
    lines = map(one_line, [*summary, *(f"note: {note}" for note in notes)])
    typer.echo("\n".join([*lines, *report_lines(gaps, list_all=list_all)]))


def _serious_first(gaps: Sequence[Gap]) -> list[Gap]:
    return sorted(gaps, key=lambda gap: not gap.serious)
