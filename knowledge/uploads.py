"""Documents that are sent one by one, and belong to no folder."""

import hashlib
import json
import re
import string
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Any, Literal

from cragway.config.errors import InvalidInputError, OutageError
from cragway.config.files import naming
from cragway.knowledge.documents import WIDEST_PASSAGE, Content, cut, title_of
from cragway.knowledge.editions import edition_of
from cragway.knowledge.shelf import Entry, Origin, Shelf, whole
from cragway.knowledge.sources import MAX_ID_CHARS, READERS, READING, survey
from cragway.knowledge.text import width
from cragway.models.embedder import Embedder

MAX_PASSAGES = 5000  # In one request, which waits while they are embedded.

_TEXTS = (".md", ".markdown", ".txt", ".csv", ".tsv")
_MARKUP = re.compile(rb"data:[^\s)]+|</?[A-Za-z][^<>]*>")  # Exports hold pictures as data: links.
_MARKS = (string.whitespace + string.punctuation).encode()

Change = Literal["added", "updated", "unchanged"]


class IdClashError(InvalidInputError):
    code = "id_clash"


class UnknownDocumentError(InvalidInputError):
    code = "unknown_document"


def from_text(id_: str, title: str, text: str, metadata: Mapping[str, Any]) -> Entry:
    """Read like a JSON Lines record."""
    from cragway.knowledge.formats.markdown import text_blocks

    _check_id(id_)
    data = json.dumps([title, text, metadata], sort_keys=True).encode()
    digest = hashlib.blake2b(data, digest_size=16, salt=READING).hexdigest()
    content = Content(text_blocks(text), title, metadata)
    if not (passages := cut(id_, title_of(content), content)):
        raise InvalidInputError(f"{id_}: there is no text in it")
    return Entry(Origin("", digest), edition_of(passages, named_by_path=False), passages)


def from_file(id_: str, data: bytes) -> tuple[Entry, str]:
    """Read like a file of that name in a folder. Also gives the reader's warning, if any."""
    _check_id(id_)
    name = PurePosixPath(id_)
    with naming(id_), TemporaryDirectory() as folder:
        if name.suffix.lower() not in READERS:
            raise InvalidInputError(f"a file's name must end in one of {' '.join(READERS)}")
        if name.suffix.lower() in _TEXTS:
            _check_length(data)
        file = Path(folder, f"upload{name.suffix}")  # The caller's text never becomes a path.
        file.write_bytes(data)
        [source] = survey([file]).sources
        content = source.content()
        if not (passages := replace(source, id=id_, file=Path(name.name)).passages(content)):
            raise InvalidInputError("there is no text in it")
    edition = edition_of(passages, named_by_path=True)
    return Entry(Origin("", source.digest), edition, passages), content.warning


def within_limit(entries: Iterable[Entry]) -> list[Entry]:
    """Takes no more of them once they are too many for one request."""
    taken, count = [], 0
    for entry in entries:
        taken.append(entry)
        if (count := count + len(entry.passages)) > MAX_PASSAGES:
            raise _too_many(count)
    return taken


def _check_length(data: bytes) -> None:
    """Parsing is slow, and the letters alone may be more than the passages could hold."""
    if len(data) > MAX_PASSAGES * WIDEST_PASSAGE:
        letters = _MARKUP.sub(b"", data).translate(None, _MARKS).decode(errors="ignore")
        if (count := width(letters) // WIDEST_PASSAGE) > MAX_PASSAGES:
            raise _too_many(count)


def _too_many(count: int) -> InvalidInputError:
    return InvalidInputError(
        f"at least {count:,} passages; one request may hold {MAX_PASSAGES:,}, so split it"
    )


def _check_id(id_: str) -> None:
    if not (id_.strip() and len(id_) <= MAX_ID_CHARS) or any(c < " " for c in id_):
        raise InvalidInputError(
            f"a document's id has 1 to {MAX_ID_CHARS:,} characters, and no control characters"
        )


async def put(
    shelf: Shelf, entries: Sequence[Entry], embedder: Callable[[], Awaitable[Embedder]]
) -> dict[str, Change]:
    """Add or replace. Every check comes before the first write. The caller holds the lock."""
    stored = await _uploaded(shelf, [entry.id for entry in within_limit(entries)])
    changes: dict[str, Change] = {}
    for entry in entries:
        if entry.id in changes:
            raise InvalidInputError(f"the id {entry.id!r} is given twice. Nothing was changed")
        same = stored.get(entry.id) == entry.origin
        changes[entry.id] = "unchanged" if same else "updated" if entry.id in stored else "added"
    if changed := [entry for entry in entries if changes[entry.id] != "unchanged"]:
        await _commit(shelf, [], changed, await embedder())
    return changes


async def drop(shelf: Shelf, id_: str, embedder: Callable[[], Awaitable[Embedder]]) -> None:
    _check_id(id_)
    if not await _uploaded(shelf, [id_]):
        raise UnknownDocumentError(f"there is no document {id_!r}")
    await _commit(shelf, [id_], [], await embedder())


async def _uploaded(shelf: Shelf, ids: Sequence[str]) -> dict[str, Origin]:
    """A folder's document is not changed here, as the next ingest would undo that."""
    stored = await shelf.origins(ids)
    for id_, origin in stored.items():
        if not origin.uploaded:
            raise IdClashError(
                f"{id_!r} was ingested from a file; change or delete that file and ingest again. "
                "Nothing was changed"
            )
    return stored


async def _commit(
    shelf: Shelf, drop: Sequence[str], entries: Sequence[Entry], embedder: Embedder
) -> None:
    vectors = await embedder.embed([whole(p) for entry in entries for p in entry.passages])
    async with shelf.writer(embedder) as writer:
        refused = await writer.commit(drop, entries, vectors)
    if refused:
        causes = "; ".join(f"{id_!r}: {cause}" for id_, cause in [*refused.items()][:10])
        raise OutageError(
            f"the store refused {len(refused)} of the documents, and those stay as they were "
            f"({causes}); the request is safe to repeat"
        )
