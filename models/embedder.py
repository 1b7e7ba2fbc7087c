"""Texts as unit vectors."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from cragway.config.errors import ConfigurationError
from cragway.models.encoder import Encoder, on_cores
from cragway.models.tensors import Floats


class Embedder(Protocol):
    name: str
    fingerprint: str
    dimensions: int

    async def embed(self, texts: Sequence[str]) -> Floats: ...


class Embedded:
    """One request's vectors. The classifier, the search and a retry all need the question's."""

    def __init__(self) -> None:
        self._known: dict[tuple[str, str], Floats] = {}

    async def vector(self, embedder: Embedder, text: str) -> Floats:
        if (key := (embedder.fingerprint, text)) not in self._known:
            [self._known[key]] = await embedder.embed([text])
        return self._known[key]


class LocalEmbedder:
    def __init__(self, encoder: Encoder) -> None:
        if encoder.pooling not in ("mean", "cls"):
            raise ConfigurationError(
                f"the embedder {encoder.name} pools by {encoder.pooling}; Cragway has mean and cls"
            )
        self.name = encoder.name
        self.fingerprint = encoder.fingerprint
        self.dimensions = encoder.dimensions
        self._encoder = encoder

    async def embed(self, texts: Sequence[str]) -> Floats:
        vectors = await on_cores(self._vector, texts)
        return np.array(vectors, np.float32).reshape(len(texts), self.dimensions)

    def _vector(self, text: str) -> Floats:
        states = self._encoder.states(self._encoder.tokenize(text))
        vector: Floats = states[0] if self._encoder.pooling == "cls" else states.mean(axis=0)
        return vector / np.linalg.norm(vector)
