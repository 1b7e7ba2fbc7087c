"""What every store offers to those who manage a knowledge base, beside searching it."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Any, Protocol

from cragway.config.errors import ConfigurationError, OtherEmbedderError
from cragway.knowledge.documents import Passage
from cragway.knowledge.editions import Edition
from cragway.knowledge.store import Store
from cragway.knowledge.text import terms
from cragway.models.embedder import Embedder
from cragway.models.tensors import Floats


@dataclass(frozen=True)
class Origin:
    """Where a stored document came from, and its content's digest at the time."""

    file: str
    """Empty for an upload."""
    digest: str

    @property
    def uploaded(self) -> bool:
        return not self.file


@dataclass(frozen=True)
class Entry:
    """One document, ready to store."""

    origin: Origin
    edition: Edition | None
    passages: Sequence[Passage]

    @property
    def id(self) -> str:
        return self.passages[0].document


@dataclass(frozen=True)
class Summary:
    name: str
    documents: int
    passages: int | None
    """None for an attached index, whose documents are cut as they are found."""
    embedder: str
    store: str = "embedded"


class Writer(Protocol):
    async def commit(
        self, drop: Sequence[str], entries: Sequence[Entry], vectors: Floats
    ) -> Mapping[str, str]:
        """Change each document wholly or not at all, and say why any was refused, by its id.

        `vectors` has a row for each passage, in order.
        """


class Shelf(Protocol):
    """The place of one knowledge base, which need not exist yet."""

    def store(self, embedder: Embedder) -> Store: ...

    async def summary(self) -> Summary: ...

    async def origins(self, ids: Collection[str] | None = None) -> dict[str, Origin]:
        """Of the stored documents among `ids`, or of all."""

    def writer(self, embedder: Embedder) -> AbstractAsyncContextManager[Writer]:
        """Creates the knowledge base if need be. The caller holds its lock."""

    async def delete(self) -> None: ...


def searchable(passage: Passage) -> dict[str, str]:
    """The fields that BM25 ranks. Stores only split them at spaces, and so rank alike."""
    return {"heading": " ".join(terms(passage.title)), "body": " ".join(terms(whole(passage)))}


def whole(passage: Passage) -> str:
    return f"{passage.title}\n{passage.text}"


def new_manifest(version: int, embedder: Embedder) -> dict[str, Any]:
    return {
        "format": version,
        "embedder": embedder.name,
        "fingerprint": embedder.fingerprint,
        "dimensions": embedder.dimensions,
    }


def check_format(name: str, manifest: Mapping[str, Any], version: int) -> None:
    if manifest["format"] != version:
        raise ConfigurationError(
            f"the index of {name} has format {manifest['format']}, and this Cragway reads "
            f"format {version}; upgrade Cragway"
        )


def check_embedder(name: str, manifest: Mapping[str, Any], embedder: Embedder) -> None:
    if manifest["fingerprint"] != embedder.fingerprint:
        raise OtherEmbedderError(
            f"{name} was indexed with the embedder {manifest['embedder']}, and "
            f"{embedder.name} has other weights; go back to that one, or run "
            f"`cragway kb delete {name}` and ingest again"
        )
