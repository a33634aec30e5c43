"""Texts as unit vectors, from a model on this machine or behind an OpenAI-compatible API."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from core.base.errors import SetupError

Vectors = NDArray[np.float32]


class ModelUnusable(SetupError):
    def __init__(self, name: str, cause: object) -> None:
        super().__init__(f"The embedding model {name} cannot be used: {str(cause).rstrip('.')}.")


class Embedder(ABC):
    name: str
    # Two embedders with one identity give the same vectors.
    identity: str
    size: int
    reads_cjk = True

    @abstractmethod
    def encode(self, texts: Sequence[str]) -> Vectors:
        """One unit row a text. Blocks. Raises `ModelUnusable` if an API does not answer."""

    async def embed(self, texts: Sequence[str]) -> Vectors:
        return await asyncio.to_thread(self.encode, texts)


def unit(vectors: Vectors) -> Vectors:
    scaled: Vectors = vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-9)
    return scaled


def products(left: Vectors, right: Vectors) -> Vectors:
    # Not `@`: BLAS would wake its threads, which spin on every core for longer than this takes.
    found: Vectors = np.einsum("ik,jk->ij", left, right)
    return found
