"""The overlay that takes the examples. It is only added to, so a reviewer's edits stay, and it is all the state."""

from collections.abc import Sequence
from pathlib import Path

from core.base.errors import InvalidRequest
from core.base.file_errors import reading
from core.catalog.catalog import Catalog
from core.catalog.documents import parse
from core.catalog.majors import split_major
from core.catalog.tools import Tool
from core.catalog.writer import to_yaml
from core.policy.patterns import matcher

NAME = "examples.generated.yaml"
_HEADER = (
    "# A model wrote these examples. Correct or delete those that do not fit.\n"
    "# An entry replaces its tool's own `examples`, so write further ones here.\n"
    "# `agent-reach examples generate` asks again for a tool whose entry is gone, but not for `examples: []`.\n"
)


class OverlayFile:
    def __init__(self, path: Path) -> None:
        if path.suffix.lower() not in (".yaml", ".yml"):
            raise InvalidRequest(f"{path}: the overlay's name should end in .yaml.")
        self.path = path
        with reading(path, InvalidRequest):
            documents = parse(path.read_text(encoding="utf-8-sig")) if path.exists() else []
        try:
            overlays = [overlay for document in filter(None, documents) for overlay in document["overlays"] or ()]
            names = [it["apply_to"] for it in overlays if "examples" in it]
            self._has = matcher(tuple(str(it) for each in names for it in ([each] if isinstance(each, str) else each)))
        except (LookupError, TypeError):
            raise InvalidRequest(f"{path} holds something other than overlays with `apply_to`.") from None

    def lacking(self, catalog: Catalog) -> list[Tool]:
        """An overlay's examples replace a tool's own, in each of its versions. So those with any are left alone."""
        served = {split_major(tool.name)[0] for tool in catalog.tools.values() if tool.examples}
        return [
            tool
            for name, tool in sorted(catalog.tools.items())
            if tool.kind == "tool" and tool.state != "retired" and "*" not in name
            if split_major(name)[0] not in served and not self._has(name)
        ]

    def add(self, tool: Tool, tasks: Sequence[str]) -> None:
        """In one write, so that an interruption leaves whole entries."""
        entry = to_yaml([{"overlays": [{"apply_to": [tool.name], "examples": list(tasks)}]}])
        self._append(f"\n---\n{entry}")

    def begin(self) -> None:
        """Before anything is paid for that could not be kept."""
        self._append("" if self.path.exists() else _HEADER)

    def _append(self, text: str) -> None:
        try:
            with self.path.open("ab") as file:
                file.write(text.encode())
        except OSError as error:
            raise InvalidRequest(f"{self.path} cannot be written: {error.strerror}.") from None
