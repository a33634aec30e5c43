"""What the registry is asked, and what it answers."""

from pathlib import PurePosixPath
from typing import Literal

from pydantic import Field, field_validator

from core.base.model import Frozen
from core.calls.requests import Comment, Label
from core.catalog.bundle import SUFFIXES, TASK_FILES, AdapterFile
from core.catalog.problems import Problem
from core.registry.diff import Diff
from core.store.registry import Publication

MAX_FILES = 50_000


def check_file_name(name: str) -> None:
    """`export` writes these to someone's disk, and what it writes must be read back as the same bundle."""
    parts = name.split("/")
    if (
        len(name) > 1000
        or not name.isprintable()
        or "\\" in name
        or any(not part or part.startswith(".") for part in parts)
        or not PurePosixPath(name).name.lower().endswith(SUFFIXES + TASK_FILES)
    ):
        raise ValueError(f"{name[:80]!r} is not a relative path to a YAML, JSON or tasks file, with no hidden part")


class Proposal(Frozen):
    files: dict[str, str] = Field(max_length=MAX_FILES, description="Each file's text, by its relative path.")
    adapters: dict[Label, AdapterFile] = Field(default={}, description="The hash of each Python adapter, by tool.")
    team: Label | None = Field(default=None, description="The files are this team's part, not the whole.")

    @field_validator("files")
    @classmethod
    def _named_plainly(cls, files: dict[str, str]) -> dict[str, str]:
        for name in files:
            check_file_name(name)
        return files


class ApplyRequest(Proposal):
    message: Comment = Field(default="", description="Why, for the history.")
    base: Label | None = Field(default=None, description="The version that the files were made from.")
    dry_run: bool = Field(default=False, description="Stop before publishing.")
    allow_unhealthy: bool = Field(default=False, description="Publish although a target or an adapter fails.")
    allow_accuracy_drop: bool = Field(default=False, description="Publish although discovery gets worse.")


class RollbackRequest(Frozen):
    version: Label | None = Field(default=None, description="A version or its number. By default, the one before.")
    team: Label | None = Field(default=None, description="Roll back only this team's part.")
    message: Comment = Field(default="", description="Why, for the history.")
    base: Label | None = Field(default=None, description="Refuse unless this is still the latest version.")
    allow_unhealthy: bool = Field(default=False, description="Publish although an adapter's code is missing.")


class Check(Frozen):
    kind: Literal["target", "adapter", "accuracy"]
    name: str
    # `waived` failed, but the applier said to go on. `deferred` is tried once the change is approved.
    outcome: Literal["passed", "failed", "waived", "deferred", "skipped"]
    detail: str = ""


class ApplyResult(Frozen):
    status: Literal["published", "pending_approval", "dry_run", "unchanged"]
    version: str
    # In the history, once it is published.
    number: int | None = None
    # Of the change request, while it waits.
    invocation_id: str | None = None
    diff: Diff
    checks: list[Check] = []
    warnings: list[Problem] = []


class Export(Frozen):
    version: str
    team: str | None
    files: dict[str, str]
    adapters: dict[str, AdapterFile]


class VersionDetail(Frozen):
    publication: Publication
    diff: Diff
