"""The prompts, resources and completion of MCP servers. Each is an entry of the catalog: a read of another kind."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache

from core.catalog.catalog import Catalog
from core.catalog.targets import Leg, Route
from core.catalog.tools import Tool


@dataclass
class Source:
    """The names of one server's entries."""

    # Stands before each of its URIs.
    prefix: str
    read: str | None = None
    listing: str | None = None
    completion: str | None = None
    # By their names on the server.
    prompts: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Offerings:
    entries: frozenset[str]
    # By entry.
    sources: Mapping[str, Source]
    # The entry of each prompt, by the name that callers use.
    prompts: Mapping[str, str]
    # Those that have resources, the longest prefix first.
    readable: tuple[Source, ...]

    def locate(self, uri: str) -> tuple[Source, str] | None:
        """The server of a URI or template as callers spell it, and that server's own spelling."""
        return next(((it, uri.removeprefix(it.prefix)) for it in self.readable if uri.startswith(it.prefix)), None)


def prefix_of(leg: Leg) -> str:
    return str(leg.target.options.get("uri_prefix", ""))


def prompt_name(route: Route) -> str:
    operation = route.legs[0].operation
    return str((operation.get("listed") or {}).get("name") or operation["prompt"])


def gather(tools: Iterable[Tool], routes: Mapping[str, Route]) -> Offerings:
    by_target: dict[str, Source] = {}
    sources, prompts = {}, {}
    for tool in tools:
        if tool.kind == "tool" or tool.state == "retired":
            continue
        leg = routes[tool.name].legs[0]
        sources[tool.name] = source = by_target.setdefault(leg.target.name, Source(prefix_of(leg)))
        if tool.kind == "prompt":
            source.prompts[leg.operation["prompt"]] = prompts[prompt_name(routes[tool.name])] = tool.name
        elif tool.kind == "resources/read":
            source.read = tool.name
        elif tool.kind == "resources/list":
            source.listing = tool.name
        else:
            source.completion = tool.name
    readable = sorted((it for it in by_target.values() if it.read), key=lambda it: (-len(it.prefix), it.prefix))
    return Offerings(frozenset(sources), sources, dict(sorted(prompts.items())), tuple(readable))


@lru_cache(maxsize=1)
def offerings_of(catalog: Catalog) -> Offerings:
    return gather(catalog.tools.values(), catalog.routes)


def only_tools(catalog: Catalog, names: frozenset[str]) -> frozenset[str]:
    """An unchanged answer is the same object."""
    others = offerings_of(catalog).entries
    return _without(names, others) if others else names


@lru_cache(maxsize=64)
def _without(names: frozenset[str], others: frozenset[str]) -> frozenset[str]:
    return names - others
