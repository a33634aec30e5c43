"""Writes imported tools as manifests that people can read and edit, and never loses those edits."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from core.base.errors import SetupError
from core.catalog.building import build
from core.catalog.bundle import plain_text
from core.catalog.documents import NUMBER, Numeral
from core.catalog.entries import Draft, read_target, read_tool
from core.catalog.kinds import kind_of
from core.catalog.places import File, Place

# Above this, listing every tool costs a model more than searching for the right ones.
MANY_TOOLS = 40

_HEADER = "# Imported as {name} ({digest}). Adjust it with an overlay: an edit here stops the next import.\n"
_HEADER_PATTERN = re.compile(r"# Imported as (?P<name>\S+) \((?P<digest>\w+)\)\..*\n")
_ONE_LINE = 80

Document = dict[str, Any]


@dataclass(frozen=True)
class Written:
    files: list[Path]
    # Files of an earlier import under the same name that this one has no use for.
    removed: list[Path]


def check_import_name(name: str) -> None:
    if not re.fullmatch(r"\w[\w-]{0,39}", name):
        raise SetupError("--name takes up to 40 letters, digits, '_' and '-'. It starts every tool's name.")


def variable_name(*words: str) -> str:
    """An environment variable's name, such as `GITEA_API_KEY`."""
    text = "_".join(re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", word) for word in words)
    name = re.sub(r"[^A-Za-z0-9]+", "_", text).strip("_").upper()
    if not text.isascii():
        name = f"{name}_{_digest(text)[:6].upper()}".lstrip("_")
    return name if name[:1].isalpha() else f"API_{name}"


def fault_in(entry: Document, *, is_target: bool = False, type: str = "http") -> str | None:
    """Why the catalog would refuse this entry, if it would. `type` is that of a tool's target."""
    draft = Draft()
    place = Place(File("", ""))
    (read_target if is_target else read_tool)(entry, place, draft)
    if not is_target and "operation" in entry:
        build(kind_of(type).operation, entry["operation"], place, draft)
    return draft.errors[0].message if draft.errors else None


def size_advice(tools: int) -> str | None:
    if tools <= MANY_TOOLS:
        return None
    return (
        f"{tools} tools are too many to show a model at once. Agents get them by search: /v1/discover, or the search "
        "and call tools at /mcp. Avoid /mcp?tools=all."
    )


def write_manifests(out: Path, name: str, groups: Mapping[str, Sequence[Document]], *, force: bool = False) -> Written:
    """Write each group's documents to `NAME.GROUP.yaml`, in place of the last import under that name."""
    merged: dict[Path, list[Document]] = {}
    for group, documents in groups.items():
        slug = re.sub(r"\W+", "-", group.lower())[:50].strip("-") or "tools"
        merged.setdefault(out / f"{name}.{slug}.yaml", []).extend(documents)
    texts = {path: to_yaml(documents) for path, documents in merged.items()}
    try:
        out.mkdir(parents=True, exist_ok=True)
        earlier = {path: _is_unedited(path, name) for path in sorted(out.glob(f"{name}.*.yaml"))}
        earlier = {path: unedited for path, unedited in earlier.items() if unedited is not None or path in texts}
        if not force and (edited := [str(path) for path, unedited in earlier.items() if not unedited]):
            raise SetupError(
                f"Nothing was written: this would lose edits in {', '.join(edited)}. Use --force to do so."
            )
        # A watching gateway skips hidden files, so it sees all the new ones within moments, and none half written.
        for path, text in texts.items():
            _hidden(path).write_text(_HEADER.format(name=name, digest=_digest(text)) + text, encoding="utf-8")
        for path in texts:
            _hidden(path).replace(path)
        removed = [path for path in earlier if path not in texts]
        for path in removed:
            path.unlink()
    except OSError as error:
        raise SetupError(f"Cannot write {error.filename}: {error.strerror}.") from error
    return Written(list(texts), removed)


def to_yaml(documents: Sequence[Document]) -> str:
    return yaml.dump_all(documents, Dumper=_Dumper, allow_unicode=True, sort_keys=False, width=120)


def _hidden(path: Path) -> Path:
    return path.with_name(f".{path.name}.new")


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def _is_unedited(path: Path, name: str) -> bool | None:
    """None for a file that no import under this name wrote."""
    text = plain_text(path.read_text(encoding="utf-8", errors="replace"))
    header = _HEADER_PATTERN.match(text)
    return header["digest"] == _digest(text[header.end() :]) if header and header["name"] == name else None


class _Dumper(yaml.CSafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _is_short(values: Any) -> bool:
    values = list(values)
    return not any(isinstance(it, dict | list) for it in values) and sum(len(str(it)) + 2 for it in values) < _ONE_LINE


def _mapping(dumper: _Dumper, value: Document) -> yaml.Node:
    inline = _is_short([*value, *value.values()]) and "capability" not in value and "url" not in value
    return dumper.represent_mapping("tag:yaml.org,2002:map", value, flow_style=inline)


def _text(dumper: _Dumper, value: str) -> yaml.Node:
    style = "|" if "\n" in value else "'" if NUMBER.fullmatch(value) else None
    return dumper.represent_scalar("tag:yaml.org,2002:str", str(value), style=style)


_Dumper.add_representer(dict, _mapping)
_Dumper.add_representer(list, lambda dumper, it: dumper.represent_sequence("tag:yaml.org,2002:seq", it, _is_short(it)))
_Dumper.add_representer(str, _text)
_Dumper.add_representer(Numeral, _text)
_Dumper.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"-?\d(\.\d+)?e[-+]\d+$"), list("-0123456789"))
# PyYAML's own spelling of 1e-05 would be read back as text.
_Dumper.add_representer(float, lambda dumper, it: dumper.represent_scalar("tag:yaml.org,2002:float", repr(it)))
