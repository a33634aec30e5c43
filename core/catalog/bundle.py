"""Configuration as it was typed, gathered into one value that can be stored and compiled anywhere."""

import hashlib
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

from core.base.model import Frozen
from core.base.settings import Settings
from core.catalog.adapter_files import scan_adapters
from core.catalog.folders import files_below
from core.catalog.problems import Problem

SUFFIXES = (".yaml", ".yml", ".json")
# Labelled tasks, which `apply` measures discovery with. They are part of a bundle, but not of its catalog.
TASK_FILES = ("tasks.jsonl", "tasks.csv", "tasks.tsv")
MAX_FILE_BYTES = 64 * 1024 * 1024


class Found(NamedTuple):
    # Its name in the bundle.
    name: str
    path: str
    status: os.stat_result


@dataclass(frozen=True)
class Sources:
    config: Path | None = None
    capabilities_dir: Path | None = None
    routes_dir: Path | None = None
    adapters_dir: Path | None = None
    # Never read, though it may lie inside one of the others.
    data: Path | None = None

    @classmethod
    def from_settings(cls, settings: Settings) -> Self:
        return cls(
            settings.config, settings.capabilities_dir, settings.routes_dir, settings.adapters_dir, settings.data
        )

    @property
    def watched(self) -> bool:
        """Adapters alone declare no tool: they are the code for what `apply` publishes."""
        return any((self.config, self.capabilities_dir, self.routes_dir))

    @property
    def adapters_folder(self) -> Path | None:
        """It need not exist. A single file has none, unless one is named."""
        if self.adapters_dir or not self.config:
            return self.adapters_dir
        return None if self.config.is_file() else self.config / "adapters"

    def files(self) -> Iterator[Found]:
        """Each configuration file once. Raises `OSError`."""
        seen: set[tuple[int, int] | str] = set()
        roots = {"": self.config, "capabilities/": self.capabilities_dir, "routes/": self.routes_dir}
        for prefix, root in roots.items():
            if root is None:
                continue
            single = root.is_file()
            folder = str(root.parent if single else root).rstrip(os.sep) + os.sep
            for path in [folder + root.name] if single else files_below(root, SUFFIXES + TASK_FILES, skip=self.data):
                status = os.stat(path)  # noqa: PTH116
                if (status.st_dev, status.st_ino) not in seen:
                    name = prefix + path.removeprefix(folder).replace(os.sep, "/")
                    name = f"other-{name}" if name in seen else name
                    seen.update((name, (status.st_dev, status.st_ino)))
                    yield Found(name, path, status)


class AdapterFile(Frozen):
    file: str
    class_name: str
    sha256: str


class Bundle(Frozen):
    files: dict[str, str] = {}
    adapters: dict[str, AdapterFile] = {}
    # What could not be read or imported. A bundle that has any does not compile.
    problems: tuple[Problem, ...] = ()

    @cached_property
    def version(self) -> str:
        digest = hashlib.sha256()
        for name, text in sorted(self.files.items()):
            content = plain_text(text).encode()
            digest.update(json.dumps([name, len(content)]).encode() + content)
        for tool, adapter in sorted(self.adapters.items()):
            digest.update(json.dumps([tool, adapter.class_name, adapter.sha256]).encode())
        return digest.hexdigest()[:16]


def holds_tasks(name: str) -> bool:
    return name.lower().endswith(TASK_FILES)


def plain_text(text: str) -> str:
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def read_bundle(sources: Sources) -> Bundle:
    """Reads files and imports adapters, so it belongs off the event loop."""
    files: dict[str, str] = {}
    problems: list[Problem] = []
    adapters: dict[str, AdapterFile] = {}
    try:
        for name, path, status in sources.files():
            content = _read(name, path, status.st_size)
            if isinstance(content, Problem):
                problems.append(content)
            else:
                files[name] = content
        if sources.adapters_dir:
            sources.adapters_dir.stat()
        loaded, failures = scan_adapters(sources.adapters_folder)
        problems += failures
        for tool, adapter in loaded.items():
            adapters[tool] = AdapterFile(file=adapter.file, class_name=adapter.cls.__name__, sha256=adapter.sha256)
    except OSError as error:
        problems.append(Problem(file=str(error.filename), message=f"cannot be read: {error.strerror}"))
    return Bundle(files=files, adapters=adapters, problems=tuple(problems))


def _read(name: str, path: str, size: int) -> str | Problem:
    try:
        if size > MAX_FILE_BYTES:
            return Problem(file=name, message=f"is larger than {MAX_FILE_BYTES >> 20} MiB; split it")
        return Path(path).read_text(encoding="utf-8-sig")
    except OSError as error:
        return Problem(file=name, message=f"cannot be read: {error.strerror}")
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        return Problem(file=name, line=line, message="is not UTF-8 text; save it as UTF-8")
