"""Keeps an index of the catalog. The old one serves until the new one is whole."""

import asyncio
import contextlib
import functools
import shutil
import time
from dataclasses import dataclass

import structlog
from redis.asyncio import Redis

from core.base.errors import ReachError, Unavailable
from core.base.interpreter import lasting
from core.base.settings import Settings
from core.catalog.catalog import Catalog
from core.discovery.documents import document_of
from core.discovery.edge import EdgePoints
from core.discovery.embedding import Embedder, ModelUnusable
from core.discovery.entries import Advance, EntryMaker
from core.discovery.index import ToolIndex
from core.discovery.model_loading import load_embedder
from core.discovery.offering import definition_tokens
from core.discovery.points import OpenPoints
from core.discovery.prerequisites import Prerequisites

log = structlog.get_logger()

# Most edits are indexed within this, so a request that follows one waits rather than miss it.
PATIENCE_S = 1.0
FIRST_RETRY_S, LAST_RETRY_S = 15, 900
# The cause may name a folder or a host, so only the log has it.
WORDS_ALONE = "The embedding model is not available, so tools were matched by their words alone (lexical search)."
# Embedding more tools than this takes seconds, so the first index of them is of their words.
MANY_TOOLS = 250
WORDS_FIRST = "The tools are still being indexed, so they were matched by their words alone (lexical search)."


async def build_index(
    catalog: Catalog,
    embedder: Embedder | None,
    open_points: OpenPoints = EdgePoints,
    *,
    redis: Redis | None = None,
    earlier: ToolIndex | None = None,
    advance: Advance | None = None,
) -> ToolIndex:
    """Gives back `earlier` if nothing that is searched has changed."""
    tools = catalog.tools
    documents = await asyncio.to_thread(
        lambda: [document_of(tools[name]) for name in sorted(tools) if tools[name].kind == "tool"]
    )
    known = {}
    if earlier and earlier.embedder is embedder:
        if await asyncio.to_thread(lambda: [entry.document for entry in earlier.entries] == documents):
            return earlier
        known = await asyncio.to_thread(lambda: {entry.document: entry for entry in earlier.entries})
    entries = await EntryMaker(embedder, redis).make(documents, known, advance)
    return await asyncio.to_thread(ToolIndex, entries, embedder, open_points)


@dataclass(frozen=True, eq=False)
class Indexed:
    catalog: Catalog
    index: ToolIndex
    # What each tool's definition costs in a prompt.
    tokens: dict[str, int]
    # Why there is no model, though one is wanted.
    warning: str | None
    prerequisites: Prerequisites | None = None


class Indexer:
    def __init__(self, settings: Settings, redis: Redis) -> None:
        self._settings, self._redis = settings, redis
        self.current: Indexed | None = None
        # Why `current` cannot be searched, or is out of date.
        self.problem: str | None = None
        self._wanted: Catalog | None = None
        self._building = asyncio.Lock()
        self._built = asyncio.Event()
        self._awaited: tuple[Catalog | None, float] = (None, 0)
        self._retry_s, self._retry_at = FIRST_RETRY_S, 0.0
        self._closing = contextlib.ExitStack()

    async def index(self, catalog: Catalog, *, afresh: bool = False) -> None:
        self._wanted = catalog
        async with self._building:
            if catalog is not self._wanted:
                return
            try:
                if self.current is None and len(catalog.tools) > MANY_TOOLS and catalog.routing.mode != "lexical":
                    self.current, self.problem = await self._build(catalog, afresh, words_first=True), None
                    self._announce()
                self.current, self.problem = await self._build(catalog, afresh), None
            except (ReachError, OSError) as error:
                log.error("the tools cannot be indexed; this will be tried again", cause=str(error))
                self.problem = str(error)
            failed = self.current is None or self.current.warning is not None
            self._retry_at = time.monotonic() + self._retry_s
            self._retry_s = min(2 * self._retry_s, LAST_RETRY_S) if failed else FIRST_RETRY_S
            self._announce()

    def _announce(self) -> None:
        self._built.set()
        self._built = asyncio.Event()

    async def indexed(self, catalog: Catalog) -> Indexed:
        """The index of this catalog, or else of an earlier one."""
        if self.current is None or self.current.catalog is not catalog:
            if self._awaited[0] is not catalog:
                self._awaited = (catalog, time.monotonic() + PATIENCE_S)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._built.wait(), self._awaited[1] - time.monotonic())
        if self.current is None:
            raise Unavailable(self.problem or "The tools are still being indexed.", retry_after_ms=2000)
        return self.current

    async def mend(self) -> None:
        """Try again what failed, and build again what a server has lost."""
        if self._wanted is None or self._building.locked():
            return
        try:
            lost = self.current is not None and not await asyncio.to_thread(self.current.index.points.keep_alive)
        except Unavailable as error:
            self.problem = error.message
            return
        if lost or self.problem or (self.current and self.current.warning and time.monotonic() > self._retry_at):
            await self.index(self._wanted, afresh=lost)

    def close(self) -> None:
        self.current = self._wanted = None
        self._closing.close()

    async def _build(self, catalog: Catalog, afresh: bool, *, words_first: bool = False) -> Indexed:
        with lasting():
            return await self._index_of(catalog, afresh, words_first)

    async def _index_of(self, catalog: Catalog, afresh: bool, words_first: bool) -> Indexed:
        started = time.monotonic()
        earlier = self.current.index if self.current and not afresh else None
        open_points = await asyncio.to_thread(lambda: self._open_points)
        build = functools.partial(build_index, catalog, open_points=open_points, redis=self._redis, earlier=earlier)
        warning = WORDS_FIRST if words_first else None
        try:
            index = await build(None if words_first else await self._embedder(catalog))
        except ModelUnusable as error:
            log.warning("tools are searched by their words alone", cause=error.message)
            warning, index = WORDS_ALONE, await build(None)
        tokens = await asyncio.to_thread(lambda: {name: definition_tokens(t) for name, t in catalog.tools.items()})
        log.debug("tools indexed", tools=len(tokens), seconds=round(time.monotonic() - started, 2))
        return Indexed(catalog, index, tokens, warning, await asyncio.to_thread(Prerequisites, catalog))

    async def _embedder(self, catalog: Catalog) -> Embedder | None:
        if catalog.routing.mode == "lexical":
            return None
        if (current := self.current) and current.index.embedder and same_model(current.catalog, catalog):
            return current.index.embedder
        return await asyncio.to_thread(load_embedder, catalog.routing.semantic)

    @functools.cached_property
    def _open_points(self) -> OpenPoints:
        if self._settings.qdrant_url:
            from core.discovery.qdrant import ServerPoints, connect

            client = connect(self._settings)
            self._closing.callback(client.close)
            return functools.partial(ServerPoints, client=client)
        folder = self._settings.data / "index"
        # Whatever a crash left behind.
        shutil.rmtree(folder, ignore_errors=True)
        return functools.partial(EdgePoints, parent=folder)


def same_model(one: Catalog, other: Catalog) -> bool:
    fields = {"embedding_model", "embedding_url", "embedding_api_key"}
    return one.routing.semantic.model_dump(include=fields) == other.routing.semantic.model_dump(include=fields)
