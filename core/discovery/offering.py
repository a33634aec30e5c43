"""From matches to an answer: the threshold, the ranking, the budget, and why an answer is empty."""

from collections.abc import Container, Mapping, Sequence
from typing import NamedTuple, Self

from pydantic_core import to_json

from core.base.token_counts import count_tokens
from core.catalog.catalog import Catalog
from core.catalog.selection import Mode
from core.catalog.tools import Tool
from core.discovery.accompanying import ALONE, Company
from core.discovery.index import Hits, Match
from core.discovery.messages import MAX_TOOLS, Discovered, DiscoverRequest, ExampleCall, OfferedTool, Why
from core.discovery.query import Query
from core.discovery.ranking import Ranked, Record, rank
from core.discovery.samples import sample_arguments

# Without a `similarity_threshold`, the best tool must reach a bar, and the others half of it. Unrelated texts are
# somewhat alike to a model, while they seldom share a rare word.
BAR_BY_MEANING, BAR_BY_WORDS = 0.25, 0.05
MIN_DEPTH = 20


class Bar(NamedTuple):
    # The default threshold for a search.
    height: float
    # The search should have had a model, and matched words alone.
    lacks_model: bool


class Found(NamedTuple):
    matches: Sequence[Match]
    bar: Bar
    # How the search came to each match.
    hits: Hits = Hits([], {}, {}, {})

    @classmethod
    def of(cls, hits: Hits, bar: Bar) -> Self:
        return cls(hits.matches, bar, hits)

    def why(self, name: str, offered: Container[str], used_with: str | None) -> Why:
        need = next((need for need in self.hits.needs.get(name, ()) if need.tool in offered), None)
        return (self.hits.why.get(name) or Why()).model_copy(update={"needed_by": need, "used_with": used_with})


def bar_of(query: Query, mode: Mode) -> Bar:
    meaning = 0 if query.vectors is None or mode == "lexical" else 1 if mode == "semantic" else query.readable
    height = meaning * BAR_BY_MEANING + (1 - meaning) * BAR_BY_WORDS
    return Bar(height, lacks_model=query.vectors is None and mode != "lexical")


def depth_for(max_tools: int) -> int:
    """The same for any usual `max_tools`, so that a short answer is the start of a longer one."""
    return min(max(MIN_DEPTH, max_tools), MAX_TOOLS)


def definition_tokens(tool: Tool) -> int:
    definition = {"name": tool.name, "description": tool.description, "input_schema": tool.input_schema}
    return count_tokens(to_json(definition).decode())


def shortlist(found: Found, catalog: Catalog, records: Mapping[str, Record]) -> list[Ranked]:
    """The tools that are relevant enough, in the order in which they are offered."""
    semantic = catalog.routing.semantic
    least = _threshold(found, catalog)
    ranked = rank([match for match in found.matches[: semantic.top_k] if match.relevance >= least], catalog, records)
    # However healthy a prerequisite is, it must not take the place of the tool that brought it.
    scores = {tool.name: tool.score for tool in ranked}
    for name, _ in found.matches:
        if name in scores and (leader := found.hits.follows.get(name)) in scores:
            scores[name] = min(scores[name], scores[leader])
    ranked = [tool._replace(score=scores[tool.name]) for tool in ranked]
    return sorted(ranked, key=lambda tool: (-tool.score, -tool.relevance))


def offer(
    found: Found,
    catalog: Catalog,
    records: Mapping[str, Record],
    request: DiscoverRequest,
    all_tokens: int,
    company: Company = ALONE,
) -> Discovered:
    ranked, used_with = company.added_to(shortlist(found, catalog, records))
    ranked = ranked[: min(request.max_tools, catalog.routing.semantic.top_k or MAX_TOOLS)]
    offered, costs, spent = [], [], 0
    for name, relevance, score in ranked:
        tool = catalog.tools[name]
        costs.append(cost := definition_tokens(tool))
        if request.max_tokens is None or spent + cost <= request.max_tokens:
            spent += cost
            offered.append(
                OfferedTool(
                    name=name,
                    description=tool.description,
                    input_schema=tool.input_schema,
                    score=round(score, 4),
                    relevance=round(relevance, 4),
                    example=ExampleCall(tool=name, arguments=sample_arguments(tool.input_schema)),
                )
            )
    names = {tool.name for tool in offered}
    offered = [
        tool.model_copy(update={"why": found.why(tool.name, names, used_with.get(tool.name))}) for tool in offered
    ]
    reason, warnings = None, []
    if not ranked:
        reason = _nothing_fits(found, catalog)
    elif not offered:
        reason = f"No fitting tool is within max_tokens={request.max_tokens}; the smallest needs {min(costs)}."
    elif len(offered) < len(ranked):
        best = "" if offered[0].name == ranked[0].name else f", among them the best, which needs {costs[0]}"
        warnings.append(f"{len(ranked) - len(offered)} fitting tools were left out for max_tokens{best}.")
    if request.max_tools > MAX_TOOLS:
        warnings.append(f"max_tools was lowered to the limit of {MAX_TOOLS}.")
    warnings += [f"{tool.name} is deprecated." for tool in offered if catalog.tools[tool.name].state == "deprecated"]
    return Discovered(
        tools=tuple(offered),
        tokens=spent,
        tokens_saved=max(0, all_tokens - spent),
        reason=reason,
        warnings=tuple(warnings),
        catalog_version=catalog.version,
    )


def _threshold(found: Found, catalog: Catalog) -> float:
    configured, bar = catalog.routing.semantic.similarity_threshold, found.bar.height
    # A threshold that was set for a model's scores is out of reach for words alone.
    if configured is not None and not (found.bar.lacks_model and configured > bar):
        return configured
    return bar / 2 if found.matches and found.matches[0].relevance >= bar else bar


def _nothing_fits(found: Found, catalog: Catalog) -> str:
    advice = "Describe the action and its object in other words, or browse the groups of tools."
    if not found.matches:
        return f"No tool that you may use matches this task. {advice}"
    threshold = _threshold(found, catalog)
    return (
        f"No tool that you may use fits this task: the closest has relevance {found.matches[0].relevance:.2f}, "
        f"below the threshold of {threshold:.2f}. {advice}"
    )
