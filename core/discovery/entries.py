"""Tools as vectors. A text is embedded once: after that it comes from the last index, or from Redis."""

import asyncio
import contextlib
import hashlib
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from redis import RedisError
from redis.asyncio import Redis

from core.base.redis_keys import key_in
from core.discovery.documents import Document, Views, views_of
from core.discovery.embedding import Embedder, Vectors, unit
from core.discovery.lexicon import Counts, count_terms

NAME_WEIGHT = 0.7
EXAMPLES_WEIGHT = 0.5
CACHE_S = 30 * 86_400
REDIS_TIMEOUT_S = 2
CHUNK = 32

Halves = NDArray[np.float16]
# Told how many more tools are done.
Advance = Callable[[int], object]


@dataclass(frozen=True, slots=True)
class Entry:
    document: Document
    counts: Counts
    # The tool as a whole, then each of its views. None without a model.
    vectors: Halves | None
    # How many of the last views are examples.
    examples: int = 0


class EntryMaker:
    def __init__(self, embedder: Embedder | None, redis: Redis | None = None) -> None:
        self._embedder, self._redis = embedder, redis

    async def make(
        self, documents: Sequence[Document], known: Mapping[Document, Entry], advance: Advance | None = None
    ) -> list[Entry]:
        """`known` holds entries that the same model made."""
        missing = await asyncio.to_thread(lambda: [document for document in documents if document not in known])
        chunks = (missing[start : start + CHUNK] for start in range(0, len(missing), CHUNK))
        made = dict(known)

        async def work() -> None:
            for chunk in chunks:
                made.update(zip(chunk, await self._entries(chunk), strict=True))
                if advance:
                    advance(len(chunk))

        workers = [asyncio.create_task(work()) for _ in range(min(os.cpu_count() or 1, 4))]
        try:
            await asyncio.gather(*workers)
        finally:
            for worker in workers:
                worker.cancel()
        return await asyncio.to_thread(lambda: [made[document] for document in documents])

    async def _entries(self, documents: Sequence[Document]) -> list[Entry]:
        if (embedder := self._embedder) is None:
            return await asyncio.to_thread(lambda: [Entry(each, count_terms(each), None) for each in documents])
        views = await asyncio.to_thread(lambda: [views_of(document, embedder) for document in documents])
        vectors = await self._vectors(embedder, list(dict.fromkeys(text for view in views for text in view.texts)))
        return await asyncio.to_thread(
            lambda: [
                Entry(document, count_terms(document), _stack(view, vectors), len(view.examples))
                for document, view in zip(documents, views, strict=True)
            ]
        )

    async def _vectors(self, embedder: Embedder, texts: list[str]) -> dict[str, Halves]:
        prefix = key_in(self._redis, "vector") if self._redis else ""
        keys = {text: _key(prefix, embedder, text) for text in texts}
        cached = await self._ask([("GETEX", key, "EX", CACHE_S) for key in keys.values()])
        found = {
            text: np.frombuffer(stored, np.float16)
            for text, stored in zip(texts, cached, strict=False)
            if stored and len(stored) == embedder.size * 2
        }
        if new := [text for text in texts if text not in found]:
            found.update(zip(new, (await embedder.embed(new)).astype(np.float16), strict=True))
            await self._ask([("SET", keys[text], found[text].tobytes(), "EX", CACHE_S) for text in new])
        return found

    async def _ask(self, commands: list[tuple[Any, ...]]) -> list[Any]:
        if self._redis is not None:
            with contextlib.suppress(RedisError, OSError):
                async with asyncio.timeout(REDIS_TIMEOUT_S), self._redis.pipeline(transaction=False) as pipeline:
                    for command in commands:
                        pipeline.execute_command(*command)
                    return await pipeline.execute()
            # Or every later chunk would wait for it too.
            self._redis = None
        return []


def _key(prefix: str, embedder: Embedder, text: str) -> str:
    named = f"{embedder.identity}\0{text}".encode(errors="replace")
    return f"{prefix}:{hashlib.blake2b(named, digest_size=16).hexdigest()}"


def _stack(views: Views, vectors: Mapping[str, Halves]) -> Halves:
    rows: Vectors = np.array([vectors[text] for text in views.texts], np.float32)
    whole = unit(NAME_WEIGHT * rows[0] + rows[1])
    if count := len(views.examples):
        whole = unit(whole + EXAMPLES_WEIGHT * rows[-count:].sum(axis=0) / count**0.5)
    return np.vstack([whole, rows]).astype(np.float16)
