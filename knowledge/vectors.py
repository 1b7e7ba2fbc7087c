"""The three ways in which a cluster can hold and search vectors."""

import base64
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

Json = dict[str, Any]

CANDIDATES = 200  # How many neighbours an approximate search weighs, to return about thirty.


class Vectors(Protocol):
    def mapping(self, dimensions: int) -> Json: ...

    def value(self, vector: Sequence[float]) -> object: ...

    def search(self, field: str, vector: Sequence[float], allowed: Json, depth: int) -> Json:
        """The nearest among those that `allowed` passes, which is applied first."""


class _DenseVector:
    """Elasticsearch."""

    def mapping(self, dimensions: int) -> Json:
        return {"type": "dense_vector", "dims": dimensions, "index": True, "similarity": "cosine"}

    def value(self, vector: Sequence[float]) -> object:
        return vector

    def search(self, field: str, vector: Sequence[float], allowed: Json, depth: int) -> Json:
        wanted = {"k": depth, "num_candidates": max(depth, CANDIDATES), "filter": allowed}
        return {"knn": {"field": field, "query_vector": vector, **wanted}}


class _KnnVector:
    """OpenSearch with its k-NN plugin."""

    def mapping(self, dimensions: int) -> Json:
        method = {"name": "hnsw", "engine": "lucene", "space_type": "cosinesimil"}
        return {"type": "knn_vector", "dimension": dimensions, "method": method}

    def value(self, vector: Sequence[float]) -> object:
        return vector

    def search(self, field: str, vector: Sequence[float], allowed: Json, depth: int) -> Json:
        wanted = {"vector": vector, "k": max(depth, CANDIDATES), "filter": allowed}
        return {"query": {"knn": {field: wanted}}}


class _Script:
    """OpenSearch without it: an exact scan of 16-bit integers.

    They are packed as bytes because the doc values of a numeric array come back sorted.
    """

    SCALE = 32767
    COSINE = """
        def packed = doc[params.field].value;
        byte[] bytes = packed.bytes;
        int at = packed.offset;
        double dot = 0;
        for (double wanted : params.vector) {
            dot += wanted * ((bytes[at] << 8) | (bytes[at + 1] & 255));
            at += 2;
        }
        return 2 + dot / params.scale;"""  # A score may not be negative.

    def mapping(self, dimensions: int) -> Json:
        return {"type": "binary", "doc_values": True}

    def value(self, vector: Sequence[float]) -> object:
        packed = np.rint(np.clip(vector, -1, 1) * self.SCALE).astype(">i2")
        return base64.b64encode(packed.tobytes()).decode()

    def search(self, field: str, vector: Sequence[float], allowed: Json, depth: int) -> Json:
        params = {"field": field, "vector": vector, "scale": self.SCALE}
        script = {"source": self.COSINE, "params": params}
        return {"query": {"script_score": {"query": allowed, "script": script}}}


VECTORS: dict[str, Vectors] = {
    "dense_vector": _DenseVector(),
    "knn_vector": _KnnVector(),
    "script": _Script(),
}
