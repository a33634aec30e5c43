"""The catalog to evaluate: a configuration, or a plain list of tools."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from core.base.errors import InvalidRequest
from core.base.file_errors import reading
from core.catalog.bundle import TASK_FILES
from core.catalog.catalog import Catalog
from core.catalog.compile import load_catalog
from core.catalog.tools import Tool
from eval.tasks import SHOP_TASKS, Task, json_lines, read_tasks, validated

TOOLS_FILE = "tools.jsonl"


def read_catalog(path: Path) -> Catalog:
    """Beside a `tools.jsonl`, YAML files may give the `routing` section."""
    files = _files_in(path)
    listing = path if path.suffix.lower() == ".jsonl" else files.get(TOOLS_FILE)
    if listing is None:
        return load_catalog(path)
    tools: dict[str, Tool] = {}
    for place, row in json_lines(listing):
        tool = validated(Tool, {key: value for key, value in row.items() if value is not None}, place)
        if tools.setdefault(tool.name, tool) is not tool:
            raise InvalidRequest(f"{place}: {tool.name} is listed twice.")
    if not tools:
        raise InvalidRequest(f"{listing} holds no tools.")
    configured = any(name.endswith((".yaml", ".yml")) for name in files)
    return replace(load_catalog(path) if configured else Catalog(version=""), tools=tools)


def tasks_beside(path: Path, catalog: Catalog) -> Path:
    folder = path if path.is_dir() else path.parent
    files = _files_in(folder)
    if found := next((files[name] for name in (*TASK_FILES, "dev.jsonl") if name in files), None):
        return found
    if all(name in catalog.tools for task in read_tasks(SHOP_TASKS) for name in task.expected):
        return SHOP_TASKS
    raise InvalidRequest(f"Name the tasks with --tasks, or put them in {folder / TASK_FILES[0]}.")


def _files_in(folder: Path) -> dict[str, Path]:
    """By name in lower case. Of two that differ only in case, the one in lower case wins."""
    with reading(folder, InvalidRequest):
        return {it.name.lower(): it for it in sorted(folder.iterdir()) if it.is_file()} if folder.is_dir() else {}


def with_examples(catalog: Catalog, examples: Sequence[Task]) -> Catalog:
    added: dict[str, list[str]] = {}
    for example in examples:
        for name in example.expected:
            added.setdefault(name, []).append(example.task)
    tools = {
        name: tool.model_copy(update={"examples": (*tool.examples, *added.get(name, ()))})
        for name, tool in catalog.tools.items()
    }
    return replace(catalog, tools=tools)


def with_semantic(catalog: Catalog, **changes: object) -> Catalog:
    semantic = catalog.routing.semantic.model_copy(update=changes)
    return replace(catalog, routing=catalog.routing.model_copy(update={"semantic": semantic}))
