"""JSON calls to outside services, and embeddings from a model server."""

import asyncio
import hashlib
from collections.abc import Sequence
from typing import Any, Self, TypeVar

import httpx2
import numpy as np
from pydantic import BaseModel, SecretStr, TypeAdapter, ValidationError

from cragway.config.errors import OutageError
from cragway.config.settings import ModelServer
from cragway.config.tracing import trace_headers
from cragway.config.turns import aside
from cragway.models.tensors import Floats

Reply = TypeVar("Reply")

BATCH = 32  # TEI's default `max-client-batch-size`.
MAX_REPLY_BYTES = 32_000_000
EMBED_CHARS = 1200


class Service:
    """Any failure or misshapen reply is an `OutageError`. Redirects are not followed."""

    def __init__(self, name: str, api_key: SecretStr | None, timeout: float) -> None:
        self._name = name
        self._timeout = timeout
        headers = {"Authorization": f"Bearer {api_key.get_secret_value()}"} if api_key else {}
        self._client = httpx2.AsyncClient(headers=headers, timeout=None)

    async def call(self, method: str, url: str, shape: TypeAdapter[Reply], **request: Any) -> Reply:
        body = bytearray()
        try:
            async with (
                aside(),
                asyncio.timeout(self._timeout),
                self._client.stream(method, url, **request) as reply,
            ):
                if reply.status_code != 200:
                    raise OutageError(f"{self._name} answered HTTP {reply.status_code}")
                async for chunk in reply.aiter_bytes():
                    body += chunk
                    if len(body) > MAX_REPLY_BYTES:
                        raise OutageError(f"{self._name} sent more than {MAX_REPLY_BYTES:,} bytes")
            return shape.validate_json(body)
        except TimeoutError:
            raise OutageError(f"{self._name} did not answer in {self._timeout:g} s") from None
        except httpx2.HTTPError as error:
            raise OutageError(f"{self._name} cannot be reached ({type(error).__name__})") from None
        except ValidationError:
            raise OutageError(f"{self._name} sent a reply that is not in its API's form") from None

    async def close(self) -> None:
        await self._client.aclose()


class _Embedding(BaseModel):
    index: int
    embedding: list[float]


class _Embeddings(BaseModel):
    data: list[_Embedding]


_EMBEDDINGS = TypeAdapter(_Embeddings)


class RemoteEmbedder:
    """OpenAI's `/embeddings`, which TEI and vLLM both serve."""

    def __init__(self, server: ModelServer, service: Service) -> None:
        self.name = server.model
        self.fingerprint = hashlib.sha256(f"remote:{server.model}".encode()).hexdigest()[:16]
        self.dimensions = 0
        self._url = f"{server.url}/embeddings"
        self._service = service

    @classmethod
    async def connect(cls, server: ModelServer, service: Service) -> Self:
        embedder = cls(server, service)
        embedder.dimensions = len((await embedder._batch(["dimensions"]))[0])
        return embedder

    async def embed(self, texts: Sequence[str]) -> Floats:
        batches = [await self._batch(texts[i : i + BATCH]) for i in range(0, len(texts), BATCH)]
        rows = [row for batch in batches for row in batch]
        if any(len(row) != self.dimensions for row in rows):
            raise OutageError(f"the embedding server no longer gives {self.dimensions} dimensions")
        vectors = np.array(rows, np.float32).reshape(len(texts), self.dimensions)
        lengths: Floats = np.linalg.norm(vectors, axis=1, keepdims=True)
        if not (np.isfinite(lengths) & (lengths > 0)).all():
            raise OutageError("the embedding server sent a vector of zeros, or one not finite")
        return vectors / lengths

    async def _batch(self, texts: Sequence[str]) -> list[list[float]]:
        body = {"model": self.name, "input": [text[:EMBED_CHARS] for text in texts]}
        reply = await self._service.call(
            "POST", self._url, _EMBEDDINGS, json=body, headers=trace_headers()
        )
        if sorted(item.index for item in reply.data) != list(range(len(texts))):
            raise OutageError("the embedding server did not send one vector for each text")
        return [item.embedding for item in sorted(reply.data, key=lambda item: item.index)]
