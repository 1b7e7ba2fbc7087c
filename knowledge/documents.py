"""What readers produce, and the passages cut from it."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from cragway.knowledge.text import sentences, shorten, unwrap, width

# About 230 tokens: most sections fit whole, and eight passages are graded in about 100 ms.
PASSAGE_WIDTH = 1000
WIDEST_PASSAGE = 1200
SENTENCE_WIDTH = 500
HEADING_WIDTH = 200
SHORTEST_NAME = 5


@dataclass(frozen=True)
class Heading:
    level: int
    text: str


@dataclass(frozen=True)
class Paragraph:
    """Prose or a list item, which splits into sentences."""

    text: str


@dataclass(frozen=True)
class Row:
    """A table row with its header, or a block of code, which is read whole."""

    text: str


Block = Heading | Paragraph | Row


@dataclass(frozen=True)
class Content:
    blocks: Sequence[Block]
    title: str = ""
    metadata: Mapping[str, Any] = field(default_factory=dict)
    warning: str = ""


@dataclass(frozen=True)
class Passage:
    document: str
    position: int
    headings: tuple[str, ...]
    """The document's title, then each heading down to this passage."""
    strips: tuple[str, ...]
    """Sentences and rows. Each ends with the white space that follows it."""
    metadata: Mapping[str, Any] = field(default_factory=dict, compare=False)
    kb: str | None = None
    """Set on retrieval. A web result has none, and its `document` is its address."""

    def strips_naming(self, other: "Passage") -> list[int]:
        """The strips that mention the other's own heading, less any "(film)" after it."""
        name = re.sub(r"\s*[(（].*|, .*", "", "".join(other.headings[-1:]))
        if width(name) < SHORTEST_NAME or other.headings == self.headings:
            return []
        return [index for index, strip in enumerate(self.strips) if name in strip]

    def stored(self) -> dict[str, Any]:
        """As an index keeps it. A change here needs a new index format."""
        return {name: value for name, value in vars(self).items() if name != "kb"}

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> "Passage":
        headings, strips = tuple(stored["headings"]), tuple(stored["strips"])
        return cls(stored["document"], stored["position"], headings, strips, stored["metadata"])

    @property
    def title(self) -> str:
        return " > ".join(self.headings)

    @property
    def text(self) -> str:
        return "".join(self.strips).rstrip()


def title_of(content: Content, fallback: str = "") -> str:
    """The stated title, else an opening heading that outranks all the others."""
    headings = [block for block in content.blocks if isinstance(block, Heading)]
    leads = (
        headings
        and headings[0] is content.blocks[0]
        and all(other.level > headings[0].level for other in headings[1:])
    )
    return unwrap(content.title or (headings[0].text if leads else fallback))


def cut(document: str, title: str, content: Content) -> list[Passage]:
    """One passage per section, or several of even size where a section is long."""
    passages: list[Passage] = []
    for path, strips in _sections(content.blocks):
        names = dict.fromkeys(next(shorten(name, HEADING_WIDTH)) for name in (title, *path) if name)
        for part in _even_parts(strips):
            passages.append(Passage(document, len(passages), tuple(names), part, content.metadata))
    return passages


def _sections(blocks: Sequence[Block]) -> Iterator[tuple[list[str], list[str]]]:
    path: list[Heading] = []
    strips: list[str] = []
    for block in [*blocks, Heading(0, "")]:
        if not isinstance(block, Heading):
            strips += _strips(block)
            continue
        if not strips and path and block.level <= path[-1].level:
            # A heading with nothing under it may be the fact itself, such as "Closed on Fridays".
            strips = _strips(Paragraph(path[-1].text))
        if strips:
            yield [heading.text for heading in path], strips
        path, strips = [above for above in path if above.level < block.level], []
        path.append(Heading(block.level, unwrap(block.text)))


def _strips(block: Paragraph | Row) -> list[str]:
    if isinstance(block, Row):
        strips = list(shorten(block.text.strip(), PASSAGE_WIDTH))
    else:
        whole = sentences(unwrap(block.text))
        strips = [piece for sentence in whole for piece in shorten(sentence, SENTENCE_WIDTH)]
    return [*strips[:-1], strips[-1] + "\n"] if strips else []


def _even_parts(strips: list[str]) -> Iterator[tuple[str, ...]]:
    widths = [width(strip) for strip in strips]
    target = sum(widths) / math.ceil(sum(widths) / PASSAGE_WIDTH)
    start = filled = 0
    for index, size in enumerate(widths):
        if filled and (filled + size / 2 > target or filled + size > WIDEST_PASSAGE):
            yield tuple(strips[start:index])
            start, filled = index, 0
        filled += size
    yield tuple(strips[start:])
