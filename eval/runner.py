"""Runs tasks through the index, threshold and ranking that serve discovery. It needs no Temporal, Redis or store."""

import asyncio
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from core.base.errors import InvalidRequest
from core.catalog.catalog import Catalog
from core.catalog.selection import Mode
from core.discovery.indexing import build_index
from core.discovery.model_loading import load_embedder
from core.discovery.offering import Found, bar_of, depth_for, shortlist
from core.discovery.prerequisites import Prerequisites
from core.discovery.query import Query
from eval.catalogs import with_semantic
from eval.results import Outcome, Results
from eval.tasks import Task

BASELINES: dict[str, Mode] = {"BM25 only": "lexical", "dense only": "semantic"}
# Told the stage, `tools` or `tasks`, and how many more of them are done.
Progress = Callable[[str, int], object]


def evaluate(
    catalog: Catalog, tasks: Sequence[Task], *, baselines: bool = True, progress: Progress = lambda *_: None
) -> Results:
    """As a caller who may use every tool, none of which has been called yet.

    Blocks, so async code calls it in a thread. An expected tool that the catalog lacks counts as missed.
    """
    if not any(task.expected for task in tasks):
        raise InvalidRequest("No task expects a tool, so there is nothing to measure.")
    routing = catalog.routing
    embedder = None if routing.mode == "lexical" else load_embedder(routing.semantic)
    index = asyncio.run(build_index(catalog, embedder, advance=lambda count: progress("tools", count)))
    scope = index.scope(frozenset(name for name, tool in catalog.tools.items() if tool.state != "retired"))
    prerequisites = Prerequisites(catalog)
    depth = depth_for(routing.semantic.top_k or 0)
    others = BASELINES if baselines and embedder else {}
    # A threshold that suits one kind of score would handicap the others.
    unbarred = with_semantic(catalog, similarity_threshold=0.0)

    def run(task: Task) -> Outcome:
        query = Query.of(task.task, embedder, index.usage)
        found = {
            mode: Found.of(index.find(query, scope, depth, mode, prerequisites=prerequisites), bar_of(query, mode))
            for mode in {routing.mode, *others.values()}
        }
        progress("tasks", 1)
        return Outcome(
            task=task,
            offered=[tool.name for tool in shortlist(found[routing.mode], catalog, {})],
            unbarred=shortlist(found[routing.mode], unbarred, {}),
            baselines={name: [match.name for match in found[mode].matches] for name, mode in others.items()},
        )

    threads = ThreadPoolExecutor(min(os.cpu_count() or 1, 8))
    try:
        outcomes = list(threads.map(run, tasks))
    finally:
        threads.shutdown(cancel_futures=True)
    return Results(catalog, embedder.name if embedder else "none", outcomes)
