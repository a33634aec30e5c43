"""Searches one index off the event loop, and remembers recent searches."""

import asyncio
import functools
import hashlib
import time
from collections import OrderedDict
from collections.abc import Hashable
from concurrent.futures import Executor
from typing import NamedTuple

import structlog

from core.discovery.embedding import ModelUnusable
from core.discovery.index import Lessons, Scope
from core.discovery.indexing import WORDS_ALONE, Indexed
from core.discovery.offering import Found, bar_of
from core.discovery.query import Query

log = structlog.get_logger()

CACHE_S = 300
MAX_CACHED = 4096
MAX_SCOPES = 256
MODEL_PAUSE_S = 10


class Searched(NamedTuple):
    found: Found
    # Of every tool that the caller may use.
    all_tokens: int
    warning: str | None
    cached: bool = False


class Searcher:
    """Lives as long as its catalog, so nothing cached outlasts an edit."""

    def __init__(self, indexed: Indexed, threads: Executor) -> None:
        self.indexed, self._threads = indexed, threads
        self._cache: OrderedDict[Hashable, tuple[float, Searched]] = OrderedDict()
        self._scope = functools.lru_cache(MAX_SCOPES)(functools.partial(_scope, indexed))
        self._model_paused_until = 0.0

    async def search(
        self, task: str, allowed: frozenset[str], withheld: frozenset[str], depth: int, lessons: Lessons | None
    ) -> Searched:
        # What the caller may see at this moment is part of the key, so a cached answer can never show more.
        key = (hashlib.blake2b(task.encode()).digest(), allowed, withheld, depth, lessons and lessons.id)
        now = time.monotonic()
        while self._cache and (len(self._cache) >= MAX_CACHED or next(iter(self._cache.values()))[0] < now):
            self._cache.popitem(last=False)
        if hit := self._cache.get(key):
            return hit[1]._replace(cached=True)
        searched = await asyncio.get_running_loop().run_in_executor(
            self._threads, self._search, task, allowed, withheld, depth, lessons
        )
        if searched.warning == self.indexed.warning:
            self._cache[key] = (time.monotonic() + CACHE_S, searched)
        return searched

    def _search(
        self, task: str, allowed: frozenset[str], withheld: frozenset[str], depth: int, lessons: Lessons | None
    ) -> Searched:
        scope, all_tokens = self._scope(allowed, withheld)
        query, warning = self._query(task)
        mode = self.indexed.catalog.routing.mode
        hits = self.indexed.index.find(query, scope, depth, mode, lessons, self.indexed.prerequisites)
        return Searched(Found.of(hits, bar_of(query, mode)), all_tokens, warning)

    def _query(self, task: str) -> tuple[Query, str | None]:
        index = self.indexed.index
        if time.monotonic() >= self._model_paused_until:
            try:
                return Query.of(task, index.embedder, index.usage), self.indexed.warning
            except ModelUnusable as error:
                log.warning("tools are searched by their words alone", cause=error.message)
                # Or each request would wait for the same timeout.
                self._model_paused_until = time.monotonic() + MODEL_PAUSE_S
        return Query.of(task, None, index.usage), WORDS_ALONE


def _scope(indexed: Indexed, allowed: frozenset[str], withheld: frozenset[str]) -> tuple[Scope, int]:
    scope = indexed.index.scope(allowed - withheld if withheld else allowed)
    return scope, sum(indexed.tokens.get(name, 0) for name in allowed)
