"""Every knowledge base that this process can reach, whichever store holds it."""

from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path

from cragway.config.centre import Snapshot
from cragway.knowledge.embedded import EmbeddedStore
from cragway.knowledge.ingest import IngestReport, Progress, ingest
from cragway.knowledge.library import Library, Summary
from cragway.knowledge.store import Store
from cragway.models.embedder import Embedder


class Stores:
    def __init__(self, library: Library, embedder: Callable[[], Awaitable[Embedder]]) -> None:
        self._library = library
        self._embedder = embedder
        self._open: dict[str, Store] = {}

    async def names(self, snapshot: Snapshot) -> list[str]:
        return self._library.names()

    async def open(self, name: str, snapshot: Snapshot) -> Store:
        """Raises `UnknownKnowledgeBaseError`."""
        folder = self._library.require(name)
        if name not in self._open:
            self._open[name] = EmbeddedStore(folder, await self._embedder())
        return self._open[name]

    async def ingest(
        self,
        name: str,
        snapshot: Snapshot,
        paths: Sequence[Path],
        *,
        prune: bool,
        progress: Progress,
    ) -> IngestReport:
        return await ingest(
            self._library, name, paths, self._embedder, prune=prune, progress=progress
        )

    async def summary(self, name: str, snapshot: Snapshot) -> Summary:
        return self._library.summary(name)

    async def delete(self, name: str, snapshot: Snapshot) -> None:
        self._library.delete(name)

    async def close(self) -> None:
        self._open.clear()
