"""Every knowledge base that this process can reach, whichever store holds it.

A name's binding decides where it is. Without one it is the embedded index of that name if there
is one, else on the default connection if there is one, else a new embedded index.
"""

import hashlib
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from cragway.config.centre import Snapshot
from cragway.config.errors import (
    ConfigurationError,
    CragwayError,
    InvalidInputError,
    OutageError,
    UnknownKnowledgeBaseError,
)
from cragway.config.names import check_name
from cragway.config.settings import Settings
from cragway.config.source import Entry as ConfigEntry
from cragway.config.source import Source
from cragway.knowledge import uploads
from cragway.knowledge.bindings import DEFAULT_CONNECTION, FOLDER, Binding, parse_binding
from cragway.knowledge.catalogue import Catalogue
from cragway.knowledge.cluster import Cluster
from cragway.knowledge.elastic_shelf import ElasticShelf
from cragway.knowledge.ingest import IngestReport, Progress, ingest
from cragway.knowledge.library import EmbeddedShelf, Library
from cragway.knowledge.shelf import Entry, Shelf, Summary
from cragway.knowledge.store import Store
from cragway.models.embedder import Embedder

UPLOAD_WAIT_SECONDS = 30.0  # For another writer of the same knowledge base, such as an ingest.


@dataclass(frozen=True)
class Remote:
    """Where knowledge bases may be, beside the library."""

    source: Source
    clusters: dict[str, Cluster]
    catalogue: Catalogue | None


class Stores:
    def __init__(
        self,
        library: Library,
        embedder: Callable[[], Awaitable[Embedder]],
        remote: Remote | None = None,
    ) -> None:
        """Without `remote`, the library is all there is, and bindings are ignored."""
        self._library = library
        self._embedder = embedder
        self._remote = remote
        self._catalogue = remote.catalogue if remote else None
        self._open: dict[str, tuple[Hashable, Store]] = {}

    @classmethod
    def configured(
        cls, settings: Settings, source: Source, embedder: Callable[[], Awaitable[Embedder]]
    ) -> Self:
        connections = dict(settings.connections)
        if settings.elasticsearch:
            if DEFAULT_CONNECTION in connections:
                raise ConfigurationError(
                    "CRAGWAY_ELASTICSEARCH is the connection named 'default'; rename the other one"
                )
            connections[DEFAULT_CONNECTION] = settings.elasticsearch
        clusters = {name: Cluster(name, connection) for name, connection in connections.items()}
        catalogue = None
        if default := connections.get(DEFAULT_CONNECTION):
            address = hashlib.sha256(default.url.rpartition("@")[2].encode()).hexdigest()[:16]
            file = settings.home / "catalogues" / f"{address}.json"
            catalogue = Catalogue(clusters[DEFAULT_CONNECTION], file)
        remote = Remote(source, clusters, catalogue)
        return cls(Library(settings.home / "indexes"), embedder, remote)

    async def names(self, snapshot: Snapshot) -> list[str]:
        """With those whose binding is invalid or whose cluster is down. No network call."""
        names = set(self._library.names())
        for name in snapshot.under(FOLDER) if self._remote else ():
            with suppress(InvalidInputError):
                names.add(check_name(name))
        if self._catalogue:
            listed = await self._catalogue.names()
            if listed is None and not names:
                raise self._unlisted()
            names.update(listed or ())
        return sorted(names)

    @property
    def incomplete(self) -> bool:
        """Whether `names` may lack some, because the default cluster cannot be listed."""
        return bool(self._catalogue and self._catalogue.failure)

    def missing(self, name: str) -> CragwayError:
        """The error for a name that is not in `names`: a cluster that is down may yet hold it."""
        return self._unlisted() if self.incomplete else UnknownKnowledgeBaseError.named(name)

    async def open(self, name: str, snapshot: Snapshot) -> Store:
        """Raises `UnknownKnowledgeBaseError`. No network call."""
        await self._require(name, snapshot)
        place = self._binding(name, snapshot) or self._library.exists(name)
        if name not in self._open or self._open[name][0] != place:
            self._open[name] = place, self._shelf(name, snapshot).store(await self._embedder())
        return self._open[name][1]

    async def summary(self, name: str, snapshot: Snapshot) -> Summary:
        await self._require(name, snapshot)
        return await self._shelf(name, snapshot).summary()

    async def ingest(
        self,
        name: str,
        snapshot: Snapshot,
        paths: Sequence[Path],
        *,
        prune: bool,
        progress: Progress,
        embedder_name: str | None = None,
    ) -> IngestReport:
        async with self._changing(name, snapshot) as shelf:
            return await ingest(
                self._library,
                name,
                paths,
                self._embedder,
                prune=prune,
                progress=progress,
                shelf=shelf,
                embedder_name=embedder_name,
            )

    async def put(
        self, name: str, snapshot: Snapshot, entries: Sequence[Entry]
    ) -> dict[str, uploads.Change]:
        """Add or replace uploads, creating the knowledge base if need be."""
        async with (
            self._changing(name, snapshot) as shelf,
            self._library.lock(name, UPLOAD_WAIT_SECONDS),
        ):
            return await uploads.put(shelf, entries, self._embedder)

    async def drop(self, name: str, snapshot: Snapshot, document: str) -> None:
        await self._require(name, snapshot)
        async with self._library.lock(name, UPLOAD_WAIT_SECONDS):
            await uploads.drop(self._shelf(name, snapshot), document, self._embedder)

    async def bind(self, name: str, snapshot: Snapshot, binding: Binding) -> None:
        """Give a new name a place, once the cluster, and an attached index, prove fit."""
        if not self._remote:
            raise ConfigurationError("this gateway has one folder, and no bindings")
        taken = InvalidInputError(f"there is already a knowledge base {name!r}; delete it first")
        with suppress(UnknownKnowledgeBaseError):
            await self._require(name, snapshot)
            raise taken
        shelf = self._bound(name, binding)
        await (shelf.summary() if binding.index else shelf.origins([]))
        if binding.embedder:
            shelf.store(await self._embedder())
        data = binding.model_dump_json(indent=2, exclude_none=True).encode()
        if not await self._remote.source.write(f"{FOLDER}/{name}", data, None):
            raise taken

    async def delete(self, name: str, snapshot: Snapshot) -> None:
        """Its index, if Cragway made it, and its binding. An invalid binding goes alone."""
        if self._remote:
            await self._remote.source.refresh()  # Fails before the index goes, if Consul is down.
        await self._require(name, snapshot)
        entry = self._binding(name, snapshot)
        with suppress(_InvalidBindingError):
            async with self._changing(name, snapshot) as shelf:
                await shelf.delete()
        self._open.pop(name, None)
        key = f"{FOLDER}/{name}"
        if entry and self._remote and not await self._remote.source.write(key, None, entry):
            raise OutageError(f"the binding of {name} was changed just now, and so was kept")

    async def close(self) -> None:
        self._open.clear()
        if self._catalogue:
            await self._catalogue.close()
        for cluster in self._remote.clusters.values() if self._remote else ():
            await cluster.close()

    def _binding(self, name: str, snapshot: Snapshot) -> ConfigEntry | None:
        return snapshot.entries.get(f"{FOLDER}/{check_name(name)}") if self._remote else None

    async def _require(self, name: str, snapshot: Snapshot) -> None:
        if not (
            self._binding(name, snapshot)
            or self._library.exists(name)
            or (self._catalogue and name in (await self._catalogue.names() or ()))
        ):
            raise self.missing(name)

    def _shelf(self, name: str, snapshot: Snapshot) -> Shelf:
        if entry := self._binding(name, snapshot):
            try:
                return self._bound(name, parse_binding(entry.data))
            except InvalidInputError as error:
                raise _InvalidBindingError(f"invalid binding {FOLDER}/{name}: {error}") from None
        if self._catalogue and not self._library.exists(name):
            return ElasticShelf(self._catalogue.cluster, name)
        return EmbeddedShelf(self._library, name)

    def _bound(self, name: str, binding: Binding) -> Shelf:
        if not (self._remote and (cluster := self._remote.clusters.get(binding.connection))):
            variable = f"CONNECTIONS__{binding.connection.upper()}"
            variable = "ELASTICSEARCH" if binding.connection == DEFAULT_CONNECTION else variable
            raise InvalidInputError(
                f"there is no connection {binding.connection!r}; CRAGWAY_{variable}__URL defines it"
            )
        if binding.index and binding.fields:
            from cragway.knowledge.attached import AttachedShelf  # It imports a Markdown parser.

            return AttachedShelf(cluster, name, binding.index, binding.fields, binding.embedder)
        return ElasticShelf(cluster, name)

    @asynccontextmanager
    async def _changing(self, name: str, snapshot: Snapshot) -> AsyncIterator[Shelf]:
        """For work that may create or delete an index, which the catalogue then shows at once."""
        shelf = self._shelf(name, snapshot)
        yield shelf
        catalogue = self._catalogue
        if catalogue and isinstance(shelf, ElasticShelf) and shelf.cluster is catalogue.cluster:
            await catalogue.refresh()

    def _unlisted(self) -> CragwayError:
        failure = self._catalogue.failure if self._catalogue else None
        kind = ConfigurationError if isinstance(failure, ConfigurationError) else OutageError
        return kind(f"cannot tell which knowledge bases there are: {failure}")


class _InvalidBindingError(ConfigurationError):
    pass
