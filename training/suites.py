"""Suites: folders with `train.jsonl`, and the documents in `corpus.jsonl` or `docs/`."""

import re
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pydantic import BaseModel, ValidationError

from cragway.config.errors import InvalidInputError, describe
from cragway.config.files import naming
from cragway.knowledge.documents import Passage
from cragway.knowledge.formats.records import records
from cragway.knowledge.sources import read_bytes, survey
from cragway.knowledge.text import terms, unwrap

HELD_OUT = 0.08
SMALL_SUITE = 150  # With fewer questions than this, half are held out, to be of use in calibration.
NEEDLE_CHARS = 80


class Support(BaseModel):
    id: str
    text: str


class SubQuestion(BaseModel):
    answer: str = ""


class Turn(BaseModel):
    role: str
    content: str


class Question(BaseModel):
    question: str
    answerable: bool = True
    route: str = "single"
    type: str | None = None
    answers: list[str] = []
    gold: list[str] = []
    near: list[str] = []
    section: str = ""
    would_answer: str = ""
    decoy: str = ""
    history: list[Turn] = []
    supporting_sentences: list[Support] = []
    decomposition: list[SubQuestion] = []

    @property
    def earlier(self) -> list[str]:
        return [turn.content for turn in self.history if turn.role == "user"]


@dataclass(frozen=True)
class Place:
    """A span of a passage's text."""

    passage: Passage
    start: int
    end: int

    @property
    def strip(self) -> int:
        end = 0
        for index, strip in enumerate(self.passage.strips):
            end += len(strip)
            if self.start < end:
                return index
        raise IndexError(self.start)

    @property
    def text(self) -> str:
        return self.passage.text[self.start : self.end]


def strip_place(passage: Passage, index: int) -> Place:
    start = sum(map(len, passage.strips[:index]))
    return Place(passage, start, start + len(passage.strips[index].rstrip()))


@dataclass(frozen=True)
class Suite:
    name: str
    source: Path
    passages: dict[str, list[Passage]]
    train: list[Question]
    held_out: list[Question]
    """Split by document, so that these questions' documents are new to the model."""

    @cached_property
    def organisations(self) -> dict[str, object]:
        return {id_: cut[0].metadata.get("organisation") for id_, cut in self.passages.items()}

    @cached_property
    def standalone(self) -> bool:
        """Its labels hold for each question's own passage only: another may happen to answer."""
        return any(cut[0].metadata.get("standalone") for cut in self.passages.values())

    def foreign(self, question: Question) -> set[str]:
        """The documents of other organisations, where a corpus holds several."""
        ours = {self.organisations[document] for document in question.gold + question.near}
        return {id_ for id_, name in self.organisations.items() if ours and name not in ours}

    def section(self, document: str, heading: str = "") -> list[Passage]:
        passages = self.passages[document]
        return [p for p in passages if heading in p.headings] or passages

    def find(self, document: str, text: str, question: Question) -> Place | None:
        """Where the text stands; if in several places, the one most like the question."""
        # Cells quoted from a Markdown table have their headers between them in a passage.
        cells = [unwrap(cell)[:NEEDLE_CHARS] for cell in text.split("|") if cell.strip()]
        pattern = re.compile(".*?".join(map(re.escape, cells)) or "$^", re.IGNORECASE)
        places = [
            Place(passage, *match.span())
            for passage in self.section(document, question.section)
            for match in pattern.finditer(passage.text)
        ]
        return max(places, key=lambda p: overlap(question, p.passage.strips[p.strip]), default=None)


def overlap(question: Question, text: str) -> int:
    return len(set(terms(question.question)) & set(terms(text)))


def find_suites(folders: Sequence[Path]) -> list[Suite]:
    suites = []
    for folder in folders:
        found = [
            _load(labels, source)
            for labels in sorted(folder.resolve().rglob("train.jsonl"))
            for source in (labels.with_name("corpus.jsonl"), labels.with_name("docs"))
            if source.exists()
        ]
        if not found:
            raise InvalidInputError(f"{folder} has no train.jsonl beside a corpus.jsonl or docs/")
        suites += found
    return suites


def _load(labels: Path, source: Path) -> Suite:
    found = survey([source])
    for file, cause in found.failed.items():
        raise InvalidInputError(f"{file}: {cause}")
    passages = {s.id: cut for s in found.sources if (cut := s.passages(s.content()))}
    with naming(labels):
        questions = list(_questions(labels, passages))
    share = HELD_OUT if len(questions) >= SMALL_SUITE else 0.5
    sides: dict[bool, list[Question]] = {True: [], False: []}
    for question in questions:
        documents = question.gold or question.near
        first = passages[documents[0]][0] if documents else None
        key = str(first.metadata.get("organisation", first.text)) if first else question.question
        sides[zlib.crc32(key.encode()) < share * 2**32].append(question)
    name = f"{labels.parent.name[:40]}-{zlib.crc32(bytes(source)):08x}"
    return Suite(re.sub(r"[^\w-]|^-", "_", name), source, passages, sides[False], sides[True])


def _questions(labels: Path, passages: dict[str, list[Passage]]) -> Iterator[Question]:
    for line, record in records(read_bytes(labels)):
        try:
            question = Question.model_validate(record)
        except ValidationError as error:
            raise InvalidInputError(f"line {line}: {describe(error.errors())}") from None
        if unknown := set(question.gold + question.near) - passages.keys():
            raise InvalidInputError(f"line {line}: no document has the id {min(unknown)!r}")
        if question.route != "direct":
            yield question
