"""Stores without a model, for tests of what is stored and found."""

import json
import zlib

import numpy as np

from cragway.config.centre import Centre
from cragway.config.settings import Settings
from cragway.config.source import FileSource
from cragway.knowledge.filters import Filter
from cragway.knowledge.store import Search
from cragway.knowledge.stores import Stores
from cragway.knowledge.uploads import from_text


class LetterEmbedder:
    """Texts are near if they share runs of letters, so it finds misspellings that BM25 cannot."""

    dimensions = 256

    def __init__(self, name="letters"):
        self.name = self.fingerprint = name
        self.embedded = 0

    async def embed(self, texts):
        self.embedded += len(texts)
        vectors = np.full((len(texts), self.dimensions), 1e-3, np.float32)
        for vector, text in zip(vectors, texts, strict=True):
            for at in range(len(text)):
                code = zlib.crc32(text[at : at + 3].lower().encode())
                vector[code % self.dimensions] += 1 if code & 1024 else -1
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


class Replica:
    """One process's stores, as an async context manager."""

    def __init__(self, home, embedder=None, **settings):
        self.home, self.embedder = home, embedder or LetterEmbedder()
        self.source = FileSource(home / "policies")
        self.snapshot = Centre(self.source).snapshot
        self.stores = Stores.configured(Settings(home=home, **settings), self.source, self._load)

    async def _load(self):
        return self.embedder

    async def __aenter__(self):
        return self

    async def __aexit__(self, *error):
        await self.stores.close()

    async def names(self):
        return await self.stores.names(self.snapshot())

    async def open(self, kb="kb"):
        return await self.stores.open(kb, self.snapshot())

    async def summary(self, kb="kb"):
        return await self.stores.summary(kb, self.snapshot())

    async def ingest(self, *paths, kb="kb", prune=False):
        return await self.stores.ingest(
            kb, self.snapshot(), paths, prune=prune, progress=lambda done, total: None
        )

    async def put(self, id_, text, kb="kb", **metadata):
        return await self.stores.put(kb, self.snapshot(), [from_text(id_, "", text, metadata)])

    async def search(self, text, kb="kb", limit=50, where=None, **options):
        [vector] = await self.embedder.embed([text])
        wanted = Filter.model_validate(where) if where else None
        return await (await self.open(kb)).search(
            Search(text, vector, limit, filter=wanted, **options)
        )

    async def found(self, text="anything", **options):
        return [*dict.fromkeys(passage.document for passage in await self.search(text, **options))]

    async def texts(self, **options):
        return sorted(passage.text for passage in await self.search("anything", **options))


def write(folder, files):
    """A list is written as JSON Lines."""
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        text = "\n".join(map(json.dumps, content)) if isinstance(content, list) else content
        path.write_text(text, encoding="utf8")
    return folder
