"""The embedded store: a Tantivy index, and a file of vectors that it points into.

A passage's `row` is its vector's place in that file. Vectors are written first, to rows that no
committed passage uses, so Tantivy's commit alone decides what exists, even after a crash.
"""

import asyncio
import json
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tantivy import DocAddress, Index, Occur, Query, Schema, SchemaBuilder

from cragway.config.errors import OutageError
from cragway.knowledge.documents import Passage
from cragway.knowledge.editions import Edition, Editions
from cragway.knowledge.filters import Condition, Filter, tag
from cragway.knowledge.shelf import Origin, check_embedder, check_format
from cragway.knowledge.store import VECTOR_WEIGHT, Search, Wording, fuse
from cragway.models.embedder import Embedder
from cragway.models.tensors import Floats

FORMAT = 1
MANIFEST = "index.json"
SCANS = 5  # So that a stream of commits cannot hold a search up for ever.


def _schema() -> Schema:
    builder = SchemaBuilder()
    builder.add_unsigned_field("row", indexed=True, fast=True)
    for name in ("document", "tag", "has"):
        builder.add_text_field(name, tokenizer_name="raw", index_option="basic")
    for name in ("body", "heading"):
        builder.add_text_field(name, tokenizer_name="whitespace", index_option="freq")
    for name in ("passage", "origin", "edition"):
        builder.add_bytes_field(name, stored=True)
    return builder.build()


SCHEMA = _schema()


def _term(field: str, value: object) -> Query:
    return Query.term_query(SCHEMA, field, value, "freq")


@contextmanager
def storage(folder: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:  # Tantivy reports every failure as a ValueError.
        raise OutageError(f"the index of {folder.name} failed: {error}") from error


def read_manifest(folder: Path) -> dict[str, Any]:
    with storage(folder):
        manifest: dict[str, Any] = json.loads((folder / MANIFEST).read_bytes())
    check_format(folder.name, manifest, FORMAT)
    return manifest


class Snapshot:
    """An index as it was at one commit."""

    def __init__(self, folder: Path) -> None:
        self.manifest = read_manifest(folder)
        self._folder = folder
        self._filters: dict[str, Query] = {}
        with storage(folder):
            index = Index.open(str(folder / "text"))
            index.config_reader("manual")
            self._searcher = index.searcher()

    def check(self, embedder: Embedder) -> None:
        check_embedder(self._folder.name, self.manifest, embedder)

    @property
    def passage_count(self) -> int:
        return self._searcher.num_docs

    @property
    def document_count(self) -> int:
        return self._count(_term("has", "origin"))

    @cached_property
    def rows(self) -> NDArray[np.int64]:
        return np.sort(np.array(self._rows(self._matches(Query.all_query())), np.int64))

    @cached_property
    def editions(self) -> Editions:
        return Editions(Edition(**stored) for stored in self._all("edition"))

    def origins(self, ids: Collection[str] | None = None) -> dict[str, Origin]:
        among = [] if ids is None else [Query.term_set_query(SCHEMA, "document", [*ids])]
        return {stored.pop("id"): Origin(**stored) for stored in self._all("origin", *among)}

    def distances(self, vector: Floats) -> Floats:
        """To every row in the file, used or not. Good only while this is the latest commit."""
        if not self.passage_count:
            return np.empty(0, np.float32)
        # Unlike `@`, vecdot starts no BLAS threads, which would compete for the cores.
        distances: Floats = np.vecdot(self._vectors, -vector)
        return distances

    def search(self, search: Search, distances: Floats) -> list[Passage]:
        if not self.passage_count:
            return []
        allowed = [(Occur.Must, self._passing(search.filter))] if search.filter else []
        if search.without:
            allowed += [
                (Occur.MustNot, Query.term_set_query(SCHEMA, "document", [*search.without]))
            ]
        rankings = [(w.weight, self._by_words(w, allowed, search.depth)) for w in search.wordings()]
        rankings.append((VECTOR_WEIGHT, self._by_vector(distances, allowed, search.depth)))
        return [self._passage(row) for row in fuse(rankings)[: search.limit]]

    def _passing(self, wanted: Filter) -> Query:
        """The last filter is kept, since each hop of a question brings it again."""
        key = repr(wanted)
        if (query := self._filters.get(key)) is None:
            occur = Occur.Must if wanted.match == "all" else Occur.Should
            clauses = [(occur, self._meeting(condition)) for condition in wanted.conditions]
            query = Query.const_score_query(Query.boolean_query(clauses), 0)
            self._filters = {key: query}
        return query

    def _meeting(self, condition: Condition) -> Query:
        prefix = tag(condition.key, "")
        if condition.operator == "is":
            values = condition.wanted
        else:
            stored = self._searcher.terms_with_prefix("tag", prefix)
            values = condition.matching(term.removeprefix(prefix) for term, _ in stored)
        query = Query.term_set_query(SCHEMA, "tag", [prefix + value for value in values])
        if condition.negated:
            return Query.boolean_query([(Occur.Must, Query.all_query()), (Occur.MustNot, query)])
        return query

    def _by_words(
        self, wording: Wording, allowed: list[tuple[Occur, Query]], depth: int
    ) -> list[int]:
        wanted = [
            (Occur.Should, Query.boost_query(_term(field, term), boost))
            for term in wording.terms
            for field, boost in (("body", 1), ("heading", wording.heading_boost))
        ]
        query = Query.boolean_query([(Occur.Must, Query.boolean_query(wanted)), *allowed])
        return self._rows(self._matches(query, depth))

    def _by_vector(
        self, distances: Floats, allowed: list[tuple[Occur, Query]], depth: int
    ) -> list[int]:
        """Exact. Listing a row costs more than scanning it, so the index is only asked which of
        the nearest rows are allowed, unless the allowed ones are fewer than those."""
        everything = Query.boolean_query([(Occur.Must, Query.all_query()), *allowed])
        if not (total := self._count(everything) if allowed else self.passage_count):
            return []
        reach = 2 * depth * len(distances) // total
        while reach < total:
            nearest = np.argpartition(distances, reach)[:reach].tolist()
            near = Query.term_set_query(SCHEMA, "row", nearest)
            found = self._matches(Query.boolean_query([(Occur.Must, near), *allowed]), reach)
            if len(found) >= depth:
                break
            reach *= 8
        else:
            found = self._matches(everything, total)
        rows = np.sort(self._rows(found))
        return [int(row) for row in rows[np.argsort(distances[rows], kind="stable")[:depth]]]

    @cached_property
    def _vectors(self) -> Floats:
        file, dimensions = self._folder / "vectors.f32", self.manifest["dimensions"]
        rows = file.stat().st_size // (4 * dimensions)  # A crash may leave part of one more.
        if rows < self.passage_count:
            raise ValueError("its file of vectors has been cut short")
        return np.asarray(np.memmap(file, "<f4", "r", shape=(rows, dimensions)))

    def _count(self, query: Query) -> int:
        result: Any = self._searcher.search(query, 1, count=True)  # The stub lacks `count`.
        return int(result.count)

    def _matches(self, query: Query, limit: int | None = None) -> list[DocAddress]:
        found = self._searcher.search(query, limit or self.passage_count or 1, count=False)
        return [address for _, address in found.hits]

    def _rows(self, addresses: list[DocAddress]) -> list[int]:
        return [int(row or 0) for row in self._searcher.fast_field_values("row", addresses)]

    def _stored(self, address: DocAddress, field: str) -> dict[str, Any]:
        stored: dict[str, Any] = json.loads(self._searcher.doc(address)[field][0])
        return stored

    def _all(self, field: str, *among: Query) -> list[dict[str, Any]]:
        query = Query.boolean_query([(Occur.Must, q) for q in (_term("has", field), *among)])
        with storage(self._folder):
            return [self._stored(address, field) for address in self._matches(query)]

    def _passage(self, row: int) -> Passage:
        return Passage.from_stored(self._stored(self._matches(_term("row", row), 1)[0], "passage"))


class EmbeddedStore:
    """Searches the latest commit, whichever process made it."""

    def __init__(self, folder: Path, embedder: Embedder) -> None:
        self._folder = folder
        self._embedder = embedder
        self._latest: tuple[bytes, Snapshot] | None = None

    async def search(self, search: Search) -> list[Passage]:
        with storage(self._folder):
            return await asyncio.to_thread(self._search, search)

    async def editions(self) -> Editions:
        with storage(self._folder):
            return await asyncio.to_thread(lambda: self._current()[1].editions)

    def _search(self, search: Search) -> list[Passage]:
        """A commit frees rows for the next writer, so a scan that one overtook is done again."""
        for _ in range(SCANS):
            commit, snapshot = self._current()
            distances = snapshot.distances(search.vector)
            if self._commit() == commit:
                break
        return snapshot.search(search, distances)

    def _commit(self) -> bytes:
        return (self._folder / "text" / "meta.json").read_bytes()

    def _current(self) -> tuple[bytes, Snapshot]:
        commit, latest = self._commit(), self._latest  # Other threads replace it at any time.
        if latest is None or latest[0] != commit:
            snapshot = Snapshot(self._folder)
            snapshot.check(self._embedder)
            self._latest = latest = commit, snapshot
        return latest
