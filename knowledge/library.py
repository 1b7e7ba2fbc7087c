"""The embedded knowledge bases under one folder."""

import asyncio
import shutil
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import AsyncFileLock, FileLock, Timeout

from cragway.config.errors import OutageError, UnknownKnowledgeBaseError
from cragway.config.names import check_name
from cragway.knowledge.embedded import MANIFEST, EmbeddedStore, Snapshot
from cragway.knowledge.embedded_writer import Writer
from cragway.knowledge.shelf import Entry, Origin, Summary
from cragway.models.embedder import Embedder
from cragway.models.tensors import Floats


class Library:
    def __init__(self, root: Path) -> None:
        self._root = root

    def names(self) -> list[str]:
        return sorted(manifest.parent.name for manifest in self._root.glob(f"[!.]*/{MANIFEST}"))

    def folder(self, name: str) -> Path:
        return self._root / check_name(name)

    def exists(self, name: str) -> bool:
        return (self.folder(name) / MANIFEST).exists()

    def require(self, name: str) -> Path:
        if not self.exists(name):
            raise UnknownKnowledgeBaseError.named(name)
        return self.folder(name)

    def summary(self, name: str) -> Summary:
        index = Snapshot(self.require(name))
        return Summary(name, index.document_count, index.passage_count, index.manifest["embedder"])

    @asynccontextmanager
    async def lock(self, name: str, seconds: float = -1) -> AsyncIterator[None]:
        """Held while a knowledge base is written. The system frees it if the holder dies."""
        try:
            lock = AsyncFileLock(self._lock_file(name), timeout=seconds)
            await lock.acquire()
        except Timeout:
            raise OutageError(
                f"{name} has been busy with another write for {seconds:g} s"
            ) from None
        except OSError as error:
            raise OutageError(f"cannot lock {name} for writing: {error.strerror}") from None
        try:
            yield
        finally:
            await lock.release()

    def delete(self, name: str) -> None:
        folder = self.require(name)
        with FileLock(self._lock_file(name)):
            # Renamed first, so that a crash leaves no half of an index under the name.
            doomed = folder.with_name(f".{name}.deleted")
            shutil.rmtree(doomed, ignore_errors=True)
            shutil.rmtree(folder.rename(doomed))

    def _lock_file(self, name: str) -> Path:
        # Private, as indexes hold the documents' text.
        self._root.mkdir(mode=0o700, parents=True, exist_ok=True)
        return self._root / f".{check_name(name)}.lock"


@dataclass(frozen=True)
class EmbeddedShelf:
    library: Library
    name: str

    def store(self, embedder: Embedder) -> EmbeddedStore:
        return EmbeddedStore(self.library.folder(self.name), embedder)

    async def summary(self) -> Summary:
        return await asyncio.to_thread(self.library.summary, self.name)

    async def origins(self, ids: Collection[str] | None = None) -> dict[str, Origin]:
        if not self.library.exists(self.name):
            return {}
        folder = self.library.folder(self.name)
        return await asyncio.to_thread(lambda: Snapshot(folder).origins(ids))

    @asynccontextmanager
    async def writer(self, embedder: Embedder) -> AsyncIterator["_ThreadedWriter"]:
        writer = await asyncio.to_thread(Writer, self.library.folder(self.name), embedder)
        try:
            yield _ThreadedWriter(writer)
        finally:
            await asyncio.to_thread(writer.close)

    async def delete(self) -> None:
        await asyncio.to_thread(self.library.delete, self.name)


@dataclass(frozen=True)
class _ThreadedWriter:
    writer: Writer

    async def commit(
        self, drop: Sequence[str], entries: Sequence[Entry], vectors: Floats
    ) -> Mapping[str, str]:
        """Tantivy takes a whole commit or none of it, so no document is refused alone."""
        await asyncio.to_thread(self.writer.commit, drop, entries, vectors)
        return {}
