"""Bringing a knowledge base up to date with files and folders."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from cragway.config.errors import InvalidInputError
from cragway.knowledge.editions import edition_of
from cragway.knowledge.embedded import Entry, Origin, Snapshot, Writer
from cragway.knowledge.library import Library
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
    """Files that could not be read, and why. Their stored versions stay."""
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
) -> IngestReport:
    """Every check comes before the first write. With nothing to write, no model is loaded."""
    folder, roots = library.folder(name), [_absolute(path) for path in paths]
    async with library.lock(name):
        found = await asyncio.to_thread(survey, roots)
        stored = await asyncio.to_thread(Snapshot(folder).origins) if library.exists(name) else {}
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
            return report
        model = await embedder()
        with closing(Writer(folder, model)) as writer:
            while batch:
                texts = [f"{p.title}\n{p.text}" for entry in batch.entries for p in entry.passages]
                vectors, following = await asyncio.gather(
                    model.embed(texts), asyncio.to_thread(next, batches, None)
                )
                await asyncio.to_thread(writer.commit, batch.emptied, batch.entries, vectors)
                progress(batch.reached, len(changed))
                batch = following
            # Last, so that a renamed document is never missing in between.
            await asyncio.to_thread(writer.commit, gone, [], await model.embed([]))
            report.dropped += len(gone)
    return report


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
        if not rival and source.id in stored:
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
    """The stored documents that were deleted from these roots."""
    ids = {source.id for source in found.sources}
    digests = {source.digest for source in found.sources}
    files = {file: Path(file) for file in {origin.file for origin in stored.values()}}
    gone: dict[str, None] = {}
    for root in roots:
        under = {
            file: path
            for file, path in files.items()
            if path.is_relative_to(root) and found.failed.keys().isdisjoint([path, *path.parents])
        }
        settled = {file for file, path in under.items() if path in found.read or not path.exists()}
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
        except InvalidInputError as error:
            report.failed[source.file] = str(error)
            continue
        if content.warning:
            report.warnings[source.file] = content.warning
        if passages := source.passages(content):
            edition = edition_of(passages, named_by_path=source.line is None)
            batch.entries.append(Entry(Origin(str(source.file), source.digest), edition, passages))
            batch.passages += len(passages)
            report.updated += source.id in stored
            report.added += source.id not in stored
        elif source.id in stored:
            batch.emptied.append(source.id)
            report.dropped += 1
        if batch.passages >= COMMIT_PASSAGES:
            yield batch
            batch = _Batch()
    if batch.reached:
        yield batch
