"""Bringing a knowledge base up to date with files and folders."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from cragway.config.errors import InvalidInputError
from cragway.knowledge.editions import edition_of
from cragway.knowledge.library import EmbeddedShelf, Library
from cragway.knowledge.shelf import Entry, Origin, Shelf, whole
from cragway.knowledge.sources import SUFFIXES, Source, Survey, survey
from cragway.models.embedder import Embedder

COMMIT_PASSAGES = 256  # About two seconds of embedding: little to redo, and few commits.

Progress = Callable[[int, int], None]


@dataclass
class IngestReport:
    added: int = 0
    updated: int = 0
    unchanged: int = 0
    dropped: int = 0
    failed: dict[Path, str] = field(default_factory=dict)
    """Files that could not be read or stored, and why. Their stored versions stay."""
    warnings: dict[Path, str] = field(default_factory=dict)
    unsupported: list[Path] = field(default_factory=list)


async def ingest(
    library: Library,
    name: str,
    paths: Sequence[Path],
    embedder: Callable[[], Awaitable[Embedder]],
    *,
    prune: bool = False,
    progress: Progress = lambda done, total: None,
    shelf: Shelf | None = None,
    embedder_name: str | None = None,
) -> IngestReport:
    """Every check comes before the first write. With nothing to write, no model is loaded.

    The documents go into the library, unless there is a `shelf`. The lock is the library's always.
    An index that names another embedder than `embedder_name` is checked even with nothing to write.
    """
    shelf, roots = shelf or EmbeddedShelf(library, name), [_absolute(path) for path in paths]
    async with library.lock(name):
        found = await asyncio.to_thread(survey, roots)
        stored = await shelf.origins()
        if not (found.sources or found.failed or (prune and stored)):
            raise _nothing_in(roots)
        _check_claims(found, stored)
        gone = _gone(roots, found, stored, prune=prune)
        changed = [s for s in found.sources if stored.get(s.id) != Origin(str(s.file), s.digest)]
        report = IngestReport(failed=found.failed, unsupported=found.unsupported)
        report.unchanged = len(found.sources) - len(changed)
        batches = _batches(changed, stored, report)
        batch = await asyncio.to_thread(next, batches, None)
        if not (gone or (batch and (batch.entries or batch.emptied))):
            if not (stored or report.failed):
                raise _nothing_in(roots)
            if stored and embedder_name not in (None, (await shelf.summary()).embedder):
                async with shelf.writer(await embedder()):
                    pass  # It refuses other weights, but not the same ones under a new name.
            return report
        model = await embedder()
        async with shelf.writer(model) as writer:
            unsaved: set[str] = set()
            while batch:
                texts = [whole(passage) for entry in batch.entries for passage in entry.passages]
                vectors, following = await asyncio.gather(
                    model.embed(texts), asyncio.to_thread(next, batches, None)
                )
                refused = await writer.commit(batch.emptied, batch.entries, vectors)
                _count(report, stored, batch.emptied, batch.entries, refused)
                unsaved |= {entry.origin.digest for entry in batch.entries if entry.id in refused}
                progress(batch.reached, len(changed))
                batch = following
            # Last, so that a renamed document is never missing, even if its new name was refused.
            gone = [id_ for id_ in gone if stored[id_].digest not in unsaved]
            _count(report, stored, gone, [], await writer.commit(gone, [], await model.embed([])))
    return report


def _count(
    report: IngestReport,
    stored: dict[str, Origin],
    dropped: Sequence[str],
    entries: Sequence[Entry],
    refused: Mapping[str, str],
) -> None:
    written = {entry.id: entry.origin for entry in entries}
    report.added += sum(id_ not in stored for id_ in written if id_ not in refused)
    report.updated += sum(id_ in stored for id_ in written if id_ not in refused)
    report.dropped += sum(id_ not in refused for id_ in dropped)
    for id_, cause in refused.items():
        file = Path((written.get(id_) or stored[id_]).file)
        earlier = f"{report.failed[file]}; " if file in report.failed else ""
        report.failed[file] = f"{earlier}the store refused {id_!r}: {cause}"


def _absolute(path: Path) -> Path:
    """A file keeps the name that it was given, even if it is a link."""
    path = path.expanduser()
    return path.resolve() if path.is_dir() else path.parent.resolve() / path.name


def _nothing_in(roots: list[Path]) -> InvalidInputError:
    return InvalidInputError(
        f"no documents with text in {', '.join(map(str, roots))}; "
        f"Cragway reads {' '.join(SUFFIXES)}"
    )


def _check_claims(found: Survey, stored: dict[str, Origin]) -> None:
    claims: dict[str, Source] = {}
    for source in found.sources:
        rival = claims[source.id].place if source.id in claims else None
        if source.id in stored and stored[source.id].uploaded:
            raise InvalidInputError(
                f"an upload and {source.place} both claim the id {source.id!r}; "
                "rename the file, or delete the upload. Nothing was changed"
            )
        if not rival and source.id in stored and stored[source.id].file != str(source.file):
            # A file that is gone, or that was just read and dropped the id, has let go of it.
            owner = Path(stored[source.id].file)
            rival = str(owner) if owner not in found.read and owner.exists() else None
        if rival:
            raise InvalidInputError(
                f"{rival} and {source.place} both claim the id {source.id!r}; "
                "rename one, or ingest a folder that holds both. Nothing was changed"
            )
        claims[source.id] = source


def _gone(roots: list[Path], found: Survey, stored: dict[str, Origin], *, prune: bool) -> list[str]:
    """The stored documents that were deleted from these roots. An upload is under no root."""
    ids = {source.id for source in found.sources}
    digests = {source.digest for source in found.sources}
    # Making a Path costs more than all else that is done for an unchanged file.
    read = {str(file): file for file in found.read}
    files = {f: read.get(f) or Path(f) for f in {origin.file for origin in stored.values()} if f}
    gone: dict[str, None] = {}
    for root in roots:
        under = {
            file: path
            for file, path in files.items()
            if path.parts[: len(root.parts)] == root.parts
            and (not found.failed or found.failed.keys().isdisjoint([path, *path.parents]))
        }
        settled = {file for file, path in under.items() if file in read or not path.exists()}
        held = [id_ for id_, origin in stored.items() if origin.file in under]
        missing = [id_ for id_ in held if id_ not in ids and stored[id_].file in settled]
        lost = sum(stored[id_].digest not in digests for id_ in missing)  # Renaming loses nothing.
        if lost * 2 > len(held) and not prune:
            raise InvalidInputError(
                f"{lost} of the {len(held)} documents from {root} are gone; "
                "pass --prune to drop them. Nothing was changed"
            )
        gone |= dict.fromkeys(missing)
    return list(gone)


@dataclass
class _Batch:
    entries: list[Entry] = field(default_factory=list)
    emptied: list[str] = field(default_factory=list)
    passages: int = 0
    reached: int = 0


def _batches(
    sources: list[Source], stored: dict[str, Origin], report: IngestReport
) -> Iterator[_Batch]:
    batch = _Batch()
    for index, source in enumerate(sources, 1):
        batch.reached = index
        try:
            content = source.content()
            passages = source.passages(content)
        except InvalidInputError as error:
            report.failed[source.file] = (
                f"line {source.line}: {error}" if source.line else str(error)
            )
            continue
        if content.warning:
            report.warnings[source.file] = content.warning
        if passages:
            edition = edition_of(passages, named_by_path=source.line is None)
            batch.entries.append(Entry(Origin(str(source.file), source.digest), edition, passages))
            batch.passages += len(passages)
        elif source.id in stored:
            batch.emptied.append(source.id)
        if batch.passages >= COMMIT_PASSAGES:
            yield batch
            batch = _Batch()
    if batch.reached:
        yield batch
