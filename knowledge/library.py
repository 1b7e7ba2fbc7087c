"""The embedded knowledge bases under one folder."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from filelock import AsyncFileLock, FileLock

from cragway.config.errors import UnknownKnowledgeBaseError
from cragway.config.names import check_name
from cragway.knowledge.embedded import MANIFEST, Snapshot


@dataclass(frozen=True)
class Summary:
    name: str
    documents: int
    passages: int
    embedder: str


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

    def lock(self, name: str) -> AsyncFileLock:
        """Held while a knowledge base is written. The system frees it if the holder dies."""
        return AsyncFileLock(self._lock_file(name))

    def delete(self, name: str) -> None:
        folder = self.require(name)
        with FileLock(self._lock_file(name)):
            # Renamed first, so that a crash leaves no half of an index under the name.
            doomed = folder.with_name(f".{name}.deleted")
            shutil.rmtree(doomed, ignore_errors=True)
            shutil.rmtree(folder.rename(doomed))

    def _lock_file(self, name: str) -> Path:
        self._root.mkdir(
            mode=0o700, parents=True, exist_ok=True
        )  # Indexes hold the documents' text.
        return self._root / f".{check_name(name)}.lock"
