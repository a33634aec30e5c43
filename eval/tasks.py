"""Labelled tasks, from JSON Lines or CSV."""

import csv
import difflib
import io
import json
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, Field, ValidationError, field_validator

from core.base.errors import InvalidRequest, describe
from core.base.file_errors import reading
from core.discovery.messages import TaskText

SHOP_TASKS = Path(__file__).with_name("shop_tasks.jsonl")
_BETWEEN_NAMES = re.compile("[|;,\n，；、｜]")
T = TypeVar("T", bound=BaseModel)


class Task(BaseModel):
    task: TaskText
    expected: tuple[str, ...] = Field(description="Every tool that the task needs. Empty if none fits.")
    # The file and line, for messages.
    place: str = Field(default="", exclude=True)

    @field_validator("expected", mode="before")
    @classmethod
    def _listed(cls, names: Any) -> Any:
        if names is None:
            raise ValueError("the task is not labelled yet; list its tools, or write [] if none fits")
        if isinstance(names, str):
            return [name.strip().strip("\"'[] ") for name in _BETWEEN_NAMES.split(names)]
        return names

    @field_validator("expected")
    @classmethod
    def _distinct(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name.strip() for name in names if name.strip()))


def read_tasks(path: Path) -> list[Task]:
    """Raises `InvalidRequest`, with the file and line."""
    rows = _table_rows(path) if path.suffix.lower() in (".csv", ".tsv") else json_lines(path)
    tasks = [validated(Task, {**row, "place": place}, place) for place, row in rows]
    if not tasks:
        raise InvalidRequest(f"{path} holds no tasks.")
    return tasks


def require_known(tasks: Sequence[Task], tools: Collection[str]) -> None:
    """A mistyped label would pass for a fault of discovery."""
    for task in tasks:
        for name in task.expected:
            if name not in tools:
                by_lower_case = {tool.lower(): tool for tool in tools}
                close = difflib.get_close_matches(name.lower(), by_lower_case, 1)
                hint = f" Did you mean {by_lower_case[close[0]]}?" if close else ""
                raise InvalidRequest(f"{task.place}: there is no tool named {name}.{hint}")


def json_lines(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    for number, line in enumerate(_text(path).split("\n"), 1):
        if line.strip():
            place = f"{path}:{number}"
            try:
                row = json.loads(line)
            except (ValueError, RecursionError) as error:
                raise _not_an_object(place, line, getattr(error, "msg", "it is too large")) from None
            if not isinstance(row, dict):
                raise _not_an_object(place, line, "it is a bare value")
            yield place, {key.strip().lower(): value for key, value in row.items()}


def _not_an_object(place: str, line: str, cause: str) -> InvalidRequest:
    line = line.strip()
    if line.startswith("["):
        cause = "this is an array; put each of its objects on a line, with no comma after it"
    elif line.startswith(("```", "#", "//")):
        cause = "remove this comment or Markdown fence"
    elif not line.startswith("{") and "expected" in line.lower():
        cause = "if this is a table, end the file's name with .csv or .tsv"
    return InvalidRequest(f"{place}: each line must be one JSON object: {cause}.")


def validated(model: type[T], row: dict[str, Any], place: str) -> T:
    try:
        return model.model_validate(row)
    except ValidationError as error:
        raise InvalidRequest(f"{place}: {describe(error.errors())}") from None


def _text(path: Path) -> str:
    with reading(path, InvalidRequest):
        return path.read_text(encoding="utf-8-sig")


def _table_rows(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    lines = io.StringIO(_text(path)).readlines()
    start, delimiter, columns = _header(path, lines)
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            place = f"{path}:{start + reader.line_num}"
            if not any(map(str.strip, cells)) or _names(cells) == columns:
                continue
            if any(map(str.strip, cells[len(columns) :])):
                advice = f"Put quotes around a cell with {delimiter!r}, or name the column."
                raise InvalidRequest(f"{place}: more cells than columns. {advice}")
            row = dict(zip(columns, cells, strict=False))
            if "expected" not in row:
                raise InvalidRequest(f"{place}: the row has no `expected` cell. Leave it empty if no tool fits.")
            yield place, {"task": row.get("task", "").strip(), "expected": row["expected"]}
    except csv.Error as error:
        raise InvalidRequest(f"{path}:{start + reader.line_num}: {error}.") from None


def _header(path: Path, lines: Sequence[str]) -> tuple[int, str, list[str]]:
    """The line after the header, the delimiter and the columns."""
    for number, line in enumerate(lines[:20], 1):
        for delimiter in ",;\t|":
            columns = _names(line.split(delimiter))
            if columns.count("task") == columns.count("expected") == 1:
                return number, delimiter, columns
    raise InvalidRequest(f"{path} needs a header row with one column `task` and one column `expected`.")


def _names(cells: Sequence[str]) -> list[str]:
    names = [cell.strip().strip('"').strip().lower() for cell in cells]
    # Spreadsheets pad the header. Counted as columns, the padding would swallow the rest of an unquoted list.
    while names and not names[-1]:
        names.pop()
    return names
