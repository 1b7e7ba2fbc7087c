"""Finding the documents in files and folders."""

import hashlib
import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from cragway.config.errors import InvalidInputError
from cragway.knowledge.documents import Content, Passage, cut, title_of
from cragway.knowledge.formats.records import records

MAX_FILE_BYTES = 200_000_000
MAX_ID_CHARS = 1000
MAX_METADATA_CHARS = 100_000_000  # Over all of a document's passages, as each stores a copy.
# Part of each digest: raise it when reading or cutting changes, and ingest redoes every document.
# `READINGS` does the same for one format.
READING = b"1"
READINGS = dict.fromkeys((".md", ".markdown", ".txt", ".csv", ".tsv", ".xlsx", ".pdf"), b"2")
READINGS |= dict.fromkeys((".docx", ".html", ".htm"), b"3")
RECORDS = (".jsonl", ".ndjson")
# Imported on first use: the PDF and Office libraries would add half a second to every start.
READERS = {
    ".md": "markdown.read_markdown",
    ".markdown": "markdown.read_markdown",
    ".txt": "markdown.read_text",
    ".html": "html.read_html",
    ".htm": "html.read_html",
    ".pdf": "pdf.read_pdf",
    ".docx": "office.read_docx",
    ".xlsx": "office.read_xlsx",
    ".csv": "tables.read_csv",
    ".tsv": "tables.read_csv",
}
SUFFIXES = (*READERS, *RECORDS)

_canonical = json.JSONEncoder(sort_keys=True).encode


@dataclass(frozen=True)
class Source:
    """A document that has been found but not yet parsed."""

    id: str
    file: Path
    digest: str
    content: Callable[[], Content]
    line: int | None = None

    @property
    def place(self) -> str:
        return f"{self.file} line {self.line}" if self.line else str(self.file)

    def passages(self, content: Content) -> list[Passage]:
        name = "" if self.line else self.file.stem.replace("_", " ").replace("-", " ")
        passages = cut(self.id, title_of(content, name), content)
        if (size := len(str(content.metadata))) * len(passages) > MAX_METADATA_CHARS:
            raise InvalidInputError(
                f"{size:,} characters of metadata on each of {len(passages):,} passages; "
                f"the limit is {MAX_METADATA_CHARS:,} in all"
            )
        return passages


@dataclass
class Survey:
    sources: list[Source] = field(default_factory=list)
    failed: dict[Path, str] = field(default_factory=dict)
    unsupported: list[Path] = field(default_factory=list)
    read: set[Path] = field(default_factory=set)


def survey(roots: list[Path]) -> Survey:
    found = Survey()
    for root in roots:
        if not root.exists():
            raise InvalidInputError(f"{root} does not exist")
        folder = root.is_dir()
        for file in _files(root, found) if folder else [root]:
            if file in found.read:
                continue
            if file.suffix.lower() not in SUFFIXES:
                found.unsupported.append(file)
                continue
            name = "/".join(file.parts[len(root.parts) :]) if folder else file.name
            try:
                found.sources += _sources(file, name)
                found.read.add(file)
            except InvalidInputError as error:
                found.failed[file] = str(error)
    return found


def _files(root: Path, found: Survey) -> Iterator[Path]:
    """Links to folders are not followed: their files are either outside, or found anyway."""

    def note(error: OSError) -> None:
        found.failed[Path(error.filename)] = str(error.strerror)

    for folder, folders, names in os.walk(root, onerror=note):
        folders[:] = sorted(name for name in folders if not _hidden(name))
        for file in (Path(folder, name) for name in sorted(names) if not _hidden(name)):
            if not file.is_symlink() or _shown_in(root, Path(os.path.realpath(file))):
                yield file


def _shown_in(root: Path, target: Path) -> bool:
    return target.is_relative_to(root) and not any(map(_hidden, target.relative_to(root).parts))


def _hidden(name: str) -> bool:
    return name.startswith((".", "~$")) or name == "__MACOSX"


def read_bytes(file: Path) -> bytes:
    try:
        if (size := file.stat().st_size) > MAX_FILE_BYTES:
            raise InvalidInputError(f"{size:,} bytes; the limit is {MAX_FILE_BYTES:,}, so split it")
        if not file.is_file():
            raise InvalidInputError("not a regular file")
        return file.read_bytes()
    except OSError as error:
        raise InvalidInputError(str(error.strerror)) from None


def _digest(data: bytes, version: bytes = READING) -> str:
    return hashlib.blake2b(data, digest_size=16, salt=version).hexdigest()


def _sources(file: Path, name: str) -> list[Source]:
    if str(file) != str(file).encode(errors="replace").decode():
        raise InvalidInputError("its path is not UTF-8; rename it")
    data = read_bytes(file)
    if file.suffix.lower() not in RECORDS:
        digest = _digest(data, READINGS.get(file.suffix.lower(), READING))
        return [Source(name, file, digest, partial(_parse, file))]
    return [_record_source(file, line, record) for line, record in records(data)]


def _parse(file: Path) -> Content:
    module, function = READERS[file.suffix.lower()].split(".")
    reader = getattr(import_module(f"cragway.knowledge.formats.{module}"), function)
    with reading(file):
        content: Content = reader(read_bytes(file))
    return content


@contextmanager
def reading(file: Path) -> Iterator[None]:
    try:
        yield
    except InvalidInputError:
        raise
    except Exception as error:  # Parsers raise errors of every type on damaged files.
        raise InvalidInputError(f"damaged or unreadable {file.suffix} file: {error}") from error


def _record_source(file: Path, line: int, record: dict[str, Any]) -> Source:
    digest = _digest(_canonical(record).encode())
    spelling = {key.strip().lower(): key for key in record}
    id_, title, text = (record.pop(spelling.get(key, key), None) for key in ("id", "title", "text"))
    if isinstance(id_, float) and id_.is_integer() and abs(id_) < 2**53:  # Data frames save 7.0.
        id_ = int(id_)
    if type(id_) not in (str, int) or not 0 < len(str(id_)) <= MAX_ID_CHARS:
        raise InvalidInputError(f'line {line} needs an "id" of 1 to {MAX_ID_CHARS:,} characters')
    if not isinstance(text, str):
        raise InvalidInputError(f'line {line} needs a "text" that is a string')

    def content() -> Content:
        from cragway.knowledge.formats.markdown import text_blocks

        return Content(text_blocks(text), str(title or ""), record)

    return Source(str(id_), file, digest, content, line)
