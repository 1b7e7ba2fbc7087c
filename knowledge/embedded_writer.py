"""Creating and changing an embedded index. `embedded` explains the layout."""

import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from itertools import chain, count
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np
from tantivy import Document, Index

from cragway.config.files import write_atomically
from cragway.knowledge.documents import Passage
from cragway.knowledge.embedded import FORMAT, MANIFEST, SCHEMA, Snapshot, storage
from cragway.knowledge.filters import tags
from cragway.knowledge.shelf import Entry, new_manifest, searchable
from cragway.models.embedder import Embedder
from cragway.models.tensors import Floats

WRITER_BYTES = 50_000_000


class Writer:
    """Adds and drops whole documents. The caller holds the knowledge base's lock."""

    def __init__(self, folder: Path, embedder: Embedder) -> None:
        self._folder = folder
        self._busy = Lock()  # A cancelled caller closes while its commit's thread runs on.
        with storage(folder):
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
        with self._busy, storage(self._folder):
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
        with self._busy, storage(self._folder):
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
