"""Browsing, for when a search misses: the groups of tools, one group's tools, and one tool in full."""

import functools
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, Self

from pydantic import Field, model_validator
from pydantic_core import to_json

from core.auth.identity import Subject
from core.base.errors import NotFound
from core.base.model import Asked, Frozen
from core.catalog.catalog import Catalog
from core.catalog.tools import Tool
from core.discovery.groups import GroupPath, Member, about, grouped
from core.discovery.messages import ExampleCall
from core.discovery.samples import sample_arguments
from core.discovery.shapes import masks_on, result_shape
from core.discovery.signatures import Signatures

MAX_ENTRIES = 200
# A page ends before this, unless it would then be empty.
PAGE_BYTES = 24_000
# Groups are listed with their parts as long as that makes no more than so many.
MOST_GROUPS = 80
MAX_SUMMARY_CHARS = 160

_SENTENCE_END = re.compile(r"(?<=[^\W\d]{2}[.!?]) |(?<=[。！？])")


class BrowseRequest(Asked):
    group: str | None = Field(default=None, max_length=400, description="List this group's tools.")
    tool: str | None = Field(default=None, max_length=400, description="Give this tool in full.")
    cursor: str | None = Field(default=None, max_length=400, description="The `next_cursor` of the page before.")
    limit: int = Field(default=100, ge=1, description=f"The most entries on a page. More is lowered to {MAX_ENTRIES}.")
    signatures: bool = Field(default=False, description="Also give the tools as typed Python, for a script.")
    user: dict[str, Any] | None = Field(default=None, description="The person behind the agent.")

    @model_validator(mode="after")
    def _known_cursor(self) -> Self:
        if self.cursor and not self.tool and not self.cursor.startswith(("group:", "tool:")):
            raise ValueError("cursor: it is not a `next_cursor` that browsing gave")
        return self


class Group(Frozen):
    name: str
    count: int = Field(description="How many tools it holds that the caller may use.")
    about: str = Field(description="The commonest words in their names.")


class Summary(Frozen):
    name: str
    description: str = Field(description="Its first sentence.")


class FullTool(Frozen):
    name: str
    description: str
    input_schema: dict[str, Any]
    output_schema: dict[str, Any] | None = Field(description="Without what trimming and masks take from this caller.")
    read_only: bool
    example: ExampleCall


class Browsed(Frozen):
    groups: tuple[Group, ...] = Field(default=(), description="All groups, or the parts of the one asked for.")
    tools: tuple[Summary, ...] = Field(default=(), description="Those of the group asked for, and of its parts.")
    tool: FullTool | None = None
    count: int = Field(description="How many tools there are, on all pages.")
    signatures: str | None = None
    next_cursor: str | None = None


def one_tool(catalog: Catalog, subject: Subject, tool: Tool, request: BrowseRequest) -> Browsed:
    output, masks = tool.output_schema, masks_on(catalog, subject, tool)
    if masks or tool.fields_preserved or tool.reply_as != "auto":
        output = result_shape(tool, masks).schema() or None
    module = Signatures(catalog, subject)
    if request.signatures:
        module.draft(tool)
        module.keep()
    full = FullTool(
        name=tool.name,
        description=_marked(tool, tool.description),
        input_schema=tool.input_schema,
        output_schema=output,
        read_only=tool.read_only,
        example=ExampleCall(tool=tool.name, arguments=sample_arguments(tool.input_schema)),
    )
    return Browsed(tool=full, count=1, signatures=module.text or None)


def one_page(catalog: Catalog, subject: Subject, allowed: frozenset[str], request: BrowseRequest) -> Browsed:
    """Groups come first, then tools, each by name. A cursor is a name, so it holds while the catalog changes."""
    members, depth = _members(catalog)(allowed), 0
    if request.group:
        members, depth = _within(members, request.group)
    entries: list[tuple[str, Sequence[Member]]] = sorted(_groups(members, depth).items())
    entries += [(f"tool:{member.name}", ()) for member in members] if request.group else []
    entries = [entry for entry in entries if entry[0] > (request.cursor or "")]
    groups, tools, module, size, cursor = [], [], Signatures(catalog, subject), 0, None
    for number, (key, inside) in enumerate(entries):
        name = key.partition(":")[2]
        entry = _group(name, inside) if inside else _summary(catalog.tools[name])
        signed = request.signatures and not inside
        size += len(to_json(entry)) + (len(to_json(module.draft(catalog.tools[name]))) if signed else 0)
        if number and (size > PAGE_BYTES or number >= min(request.limit, MAX_ENTRIES)):
            cursor = entries[number - 1][0]
            break
        if isinstance(entry, Group):
            groups.append(entry)
        else:
            tools.append(entry)
        if signed:
            module.keep()
    return Browsed(
        groups=tuple(groups), tools=tuple(tools), count=len(members), signatures=module.text or None, next_cursor=cursor
    )


@functools.lru_cache(maxsize=1)
def _members(catalog: Catalog) -> Callable[[frozenset[str]], list[Member]]:
    return functools.lru_cache(32)(lambda allowed: grouped(catalog.tools[name] for name in allowed))


def _within(members: Sequence[Member], group: str) -> tuple[list[Member], int]:
    """With the length of the group's path. A name may lack its start, as a category lacks its API."""
    wanted = tuple(part.strip().casefold() for part in group.strip("/ ").split("/"))
    for start in range(3):
        end = start + len(wanted)
        if found := [it for it in members if tuple(part.casefold() for part in it.path[start:end]) == wanted]:
            return found, end
    raise NotFound("No group of that name is open to you. Browse without a group to list them.")


def _groups(members: Sequence[Member], below: int) -> dict[str, list[Member]]:
    """The finest of which there are not too many."""
    chosen: dict[GroupPath, list[Member]] = {}
    for depth in range(below + 1, 4):
        groups = defaultdict(list)
        for member in members:
            if len(member.path) > below:
                groups[member.path[:depth]].append(member)
        if chosen and len(groups) > MOST_GROUPS:
            break
        chosen = groups
    return {f"group:{'/'.join(path)}": inside for path, inside in chosen.items()}


def _group(name: str, members: Sequence[Member]) -> Group:
    return Group(name=name, count=len(members), about=about(tuple(name.split("/")), members))


def _summary(tool: Tool) -> Summary:
    first = _SENTENCE_END.split(" ".join(tool.description[: 4 * MAX_SUMMARY_CHARS].split()), maxsplit=1)[0]
    cut = first if len(first) <= MAX_SUMMARY_CHARS else f"{first[: MAX_SUMMARY_CHARS - 1]}…"
    return Summary(name=tool.name, description=_marked(tool, cut))


def _marked(tool: Tool, description: str) -> str:
    return f"Deprecated. {description}".strip() if tool.state == "deprecated" else description
