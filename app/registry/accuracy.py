"""Whether a change makes discovery worse on a bundle's labelled tasks."""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from app.registry.messages import Check
from core.base.errors import InvalidRequest, ReachError
from core.catalog.bundle import holds_tasks
from core.catalog.catalog import Catalog
from core.registry.diff import Version
from eval.tasks import Task, read_tasks

if TYPE_CHECKING:
    from eval.results import Results

GUARDED = ("hit@1", "recall@8")
_LISTED = 3


def check_accuracy(old: Version, new: Version, unreviewed: bool) -> list[Check]:
    """One check for each file of tasks, so that a gain in one hides no loss in another. It blocks."""
    sets, before, after = _task_sets(old, new), old.catalog, new.catalog

    def each(outcome: str, detail: str) -> list[Check]:
        return [_check(name, outcome, detail) for name in sets]

    if not sets or _searched(before) == _searched(after):
        return each("skipped", "Nothing that discovery reads has changed.")
    if unreviewed and before.routing.semantic != after.routing.semantic:
        return each("deferred", "The embedding settings change, so it is measured after approval.")
    # A task for a tool that comes or goes says nothing about the others.
    served = _served(after)
    in_both = served & _served(before)
    shared = [task for tasks in sets.values() for task in tasks if task.expected and in_both.issuperset(task.expected)]
    if not shared:
        return each("skipped", "No task fits both versions, so there is nothing to compare.")
    from eval.runner import evaluate

    try:
        was, now = (evaluate(catalog, shared, baselines=False) for catalog in (before, after))
    except ReachError as error:
        return each("failed", f"It cannot be measured: {error.message}")
    return [_judge(name, tasks, was, now, served) for name, tasks in sets.items()]


def _check(name: str, outcome: str, detail: str) -> Check:
    return Check.model_validate({"kind": "accuracy", "name": name, "outcome": outcome, "detail": detail})


def _judge(name: str, tasks: list[Task], was: "Results", now: "Results", served: set[str]) -> Check:
    places = {task.place for task in tasks}
    was, now = (replace(it, outcomes=[one for one in it.outcomes if one.task.place in places]) for it in (was, now))
    unknown = [task.place for task in tasks if not served.issuperset(task.expected)]
    note = f" {len(unknown)} expect a tool that is not served, first at {unknown[0]}." if unknown else ""
    if not now.outcomes:
        return _check(name, "skipped", f"No task fits both versions.{note}")
    figures = ", ".join(f"{it} {was.metrics[it].value:.3f} -> {now.metrics[it].value:.3f}" for it in GUARDED)
    detail = f"{figures} on {len(now.outcomes)} tasks.{note}"
    if not (dropped := [it for it in GUARDED if sum(now.values(it)) < sum(was.values(it)) - 1e-9]):
        return _check(name, "passed", detail)
    values = zip(now.fitting, was.values(dropped[0]), now.values(dropped[0]), strict=True)
    for outcome in [outcome for outcome, earlier, later in values if later < earlier][:_LISTED]:
        first = outcome.offered[0] if outcome.offered else "nothing"
        detail += f' "{outcome.task.task[:120]}" needs {", ".join(outcome.task.expected)} and now gets {first} first.'
    return _check(name, "failed", f"Accuracy drops: {detail} The file's owner may give --allow-accuracy-drop.")


def _served(catalog: Catalog) -> set[str]:
    return {name for name, tool in catalog.tools.items() if tool.state != "retired"}


def _searched(catalog: Catalog) -> object:
    return catalog.tools, catalog.routing.model_copy(update={"rules": ()})


def _task_sets(old: Version, new: Version) -> dict[str, list[Task]]:
    """A file that the change deletes or empties still counts this once, or that would be a way round the check."""
    sets = {}
    kept = {name: text for name, text in new.bundle.files.items() if text.strip()}
    for name, text in sorted((old.bundle.files | kept).items()):
        if holds_tasks(name) and text.strip():
            try:
                sets[name] = _read(name, text)
            except InvalidRequest:
                if name in kept:
                    raise
    return sets


def _read(name: str, text: str) -> list[Task]:
    with tempfile.NamedTemporaryFile(suffix=Path(name).suffix) as file:
        file.write(text.encode())
        file.flush()
        try:
            tasks = read_tasks(Path(file.name))
        except InvalidRequest as error:
            raise InvalidRequest(error.message.replace(file.name, name)) from None
    return [task.model_copy(update={"place": task.place.replace(file.name, name)}) for task in tasks]
