"""PDF: lines of text, with headings told by their size and tables by their columns."""

from collections import Counter
from collections.abc import Iterator
from contextlib import closing

from cragway.config.errors import InvalidInputError
from cragway.knowledge.documents import HEADING_WIDTH, Block, Content, Heading, Paragraph
from cragway.knowledge.formats.allowance import Allowance
from cragway.knowledge.formats.pdf_process import pages_of
from cragway.knowledge.formats.pdf_tables import Cell, Line, rows_under
from cragway.knowledge.formats.tables import labelled
from cragway.knowledge.text import width

HEADING_SCALE = 1.12  # 12-point headings over 11-point text are too close to call.
FULL_LINE = 0.75  # A line that is shorter than this share of the longest ends its paragraph.

MAX_CHARS = 50_000_000
MAX_CELLS = 1_500_000  # A line of prose is one. Each takes some 400 bytes.


def read_pdf(data: bytes) -> Content:
    lines: list[Line] = []
    scanned, characters, count = [], 0, 0
    with closing(pages_of(data)) as pages:
        for number, page in enumerate(pages, 1):
            if page["scanned"]:
                scanned.append(str(number))
            for size, top, parts in page["lines"]:
                cells = [Cell(_joined(text), *rest) for text, *rest in parts]
                lines.append(Line(size, top, cells))
                characters, count = characters + len(lines[-1].text), count + len(cells)
            if count > MAX_CELLS:
                raise InvalidInputError(f"over the limit of {MAX_CELLS:,} lines or cells; split it")
            if characters > MAX_CHARS:
                raise InvalidInputError(f"over the limit of {MAX_CHARS:,} characters; split it")
    if not lines:
        raise InvalidInputError("no text in it, as in a scanned PDF; run OCR on it first")
    warning = f"pages that are only pictures were not read: {', '.join(scanned)}" if scanned else ""
    return Content(list(_blocks(lines, Allowance(len(data)))), warning=warning)


def _joined(text: str) -> str:
    """PDFium marks a word that was hyphenated across lines."""
    return text.replace("\ufffe", "").replace("\x02", "")


def _blocks(lines: list[Line], allowance: Allowance) -> Iterator[Block]:
    amounts: Counter[int] = Counter()
    for line in lines:
        amounts[line.size] += len(line.text)
    body = amounts.most_common(1)[0][0]
    levels = sorted((size for size in amounts if size > body * HEADING_SCALE), reverse=True)
    longest = max(line.length for line in lines)
    start = done = 0
    while start < len(lines):
        rows, end = rows_under(lines, start)
        if rows:
            yield from _prose(lines[done:start], levels, longest)
            yield from labelled([cell.text for cell in lines[start].cells], rows, allowance)
            done = end
        start = end
    yield from _prose(lines[done:], levels, longest)


def _prose(lines: list[Line], levels: list[int], longest: float) -> Iterator[Block]:
    run: list[str] = []
    for line, following in zip(lines, [*lines[1:], None], strict=False):
        run.append(line.text)
        wraps = line.length > longest * FULL_LINE or (following and following.text[:1].islower())
        slack = 0 if line.size in levels else 1
        if wraps and following and abs(following.size - line.size) <= slack:
            continue
        text, run = "\n".join(run), []
        if line.size in levels and width(text) <= HEADING_WIDTH:
            yield Heading(levels.index(line.size) + 1, text)
        else:
            yield Paragraph(text)
