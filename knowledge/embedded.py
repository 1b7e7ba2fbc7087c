"""The embedded store: a Tantivy index, and a file of vectors that it points into.

A passage's `row` is its vector's place in that file. Vectors are written first, to rows that no
committed passage uses, so Tantivy's commit alone decides what exists, even after a crash.
"""

import asyncio
import json
import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from functools import cached_property
from itertools import chain, count
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tantivy import DocAddress, Document, Index, Occur, Query, Schema, SchemaBuilder

from cragway.config.errors import OutageError
from cragway.config.files import write_atomically
from cragway.knowledge.documents import Passage
from cragway.knowledge.editions import Edition, Editions
from cragway.knowledge.filters import Condition, Filter, tag, tags
from cragway.knowledge.shelf import (
    Entry,
    Origin,
    check_embedder,
    check_format,
    new_manifest,
    searchable,
)
from cragway.knowledge.store import VECTOR_WEIGHT, Search, Wording, fuse
from cragway.models.embedder import Embedder
from cragway.models.tensors import Floats

FORMAT = 1
MANIFEST = "index.json"
WRITER_BYTES = 50_000_000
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
def _storage(folder: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:  # Tantivy reports every failure as a ValueError.
        raise OutageError(f"the index of {folder.name} failed: {error}") from error


def read_manifest(folder: Path) -> dict[str, Any]:
    with _storage(folder):
        manifest: dict[str, Any] = json.loads((folder / MANIFEST).read_bytes())
    check_format(folder.name, manifest, FORMAT)
    return manifest


class Snapshot:
    """An index as it was at one commit."""

    def __init__(self, folder: Path) -> None:
        self.manifest = read_manifest(folder)
        self._folder = folder
        self._filters: dict[str, Query] = {}
        with _storage(folder):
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
        with _storage(self._folder):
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
        with _storage(self._folder):
            return await asyncio.to_thread(self._search, search)

    async def editions(self) -> Editions:
        with _storage(self._folder):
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


class Writer:
    """Adds and drops whole documents. The caller holds the knowledge base's lock."""

    def __init__(self, folder: Path, embedder: Embedder) -> None:
        self._folder = folder
        self._busy = Lock()  # A cancelled caller closes while its commit's thread runs on.
        with _storage(folder):
            if not (folder / MANIFEST).exists():
                _create(folder, embedder)
            before = Snapshot(folder)
            before.check(embedder)
            end = int(before.rows.max(initial=-1)) + 1
            gaps = np.setdiff1d(np.arange(end), before.rows, assume_unique=True).tolist()
            self._free_rows: Iterator[int] = chain(gaps, count(end))
            self._writer = Index.open(str(folder / "text")).writer(WRITER_BYTES, 1)
            # A commit that died leaves files whose names the same commit would need again.
            self._writer.garbage_collect_files()

    def commit(self, drop: Sequence[str], entries: Sequence[Entry], vectors: Floats) -> None:
        """Apply all of the changes or none. `vectors` has a row for each passage, in order."""
        with self._busy, _storage(self._folder):
            rows = [next(self._free_rows) for _ in vectors]
            with (self._folder / "vectors.f32").open("r+b") as file:
                for row, vector in zip(rows, vectors.astype("<f4"), strict=True):
                    file.seek(row * vector.nbytes)
                    file.write(vector.tobytes())
                file.flush()
                os.fsync(file.fileno())
            for document in [*drop, *(entry.id for entry in entries)]:
                self._writer.delete_documents_by_term("document", document)
            placed = ((entry, passage) for entry in entries for passage in entry.passages)
            for row, (entry, passage) in zip(rows, placed, strict=True):
                self._writer.add_document(_indexed(row, entry, passage))
            self._writer.commit()

    def close(self) -> None:
        with self._busy, _storage(self._folder):
            self._writer.wait_merging_threads()


def _create(folder: Path, embedder: Embedder) -> None:
    (folder / "text").mkdir(parents=True, exist_ok=True)
    (folder / "vectors.f32").touch()
    Index(SCHEMA, str(folder / "text"))
    write_atomically(folder / MANIFEST, json.dumps(new_manifest(FORMAT, embedder)).encode())


def _indexed(row: int, entry: Entry, passage: Passage) -> Document:
    stored: dict[str, dict[str, Any]] = {"passage": passage.stored()}
    if passage.position == 0:  # The first passage carries what is known of the whole document.
        stored["origin"] = asdict(entry.origin) | {"id": passage.document}
        if entry.edition:
            stored["edition"] = asdict(entry.edition)
    document = Document()
    document.add_unsigned("row", row)
    document.add_text("document", passage.document)
    for field, words in searchable(passage).items():
        document.add_text(field, words)
    for text in tags(passage.metadata):
        document.add_text("tag", text)
    for field, value in stored.items():
        document.add_text("has", field)
        document.add_bytes(field, json.dumps(value, ensure_ascii=False, default=str).encode())
    return document
