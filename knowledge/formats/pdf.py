"""PDF: lines of text, with headings told by their size."""

from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from threading import Lock

import pypdfium2
from pypdfium2 import raw

from cragway.config.errors import InvalidInputError
from cragway.knowledge.documents import HEADING_WIDTH, Block, Content, Heading, Paragraph
from cragway.knowledge.text import width

HEADING_SCALE = 1.12  # 12-point headings over 11-point text are too close to call.
FULL_LINE = 0.75  # A line that is shorter than this share of the longest ends its paragraph.

_pdfium = Lock()  # PDFium is not thread-safe, even across documents.


@dataclass(frozen=True)
class _Line:
    text: str
    size: int
    left: float
    right: float


def read_pdf(data: bytes) -> Content:
    lines: list[_Line] = []
    scanned = []
    with _pdfium, closing(pypdfium2.PdfDocument(data)) as pdf:
        for number, page in enumerate(pdf, 1):
            found = list(_lines(page.get_textpage()))
            if not found and any(page.get_objects([raw.FPDF_PAGEOBJ_IMAGE])):
                scanned.append(str(number))
            lines += found
    if not lines:
        raise InvalidInputError("no text in it, as in a scanned PDF; run OCR on it first")
    warning = f"pages that are only pictures were not read: {', '.join(scanned)}" if scanned else ""
    return Content(list(_blocks(lines)), warning=warning)


def _lines(page: pypdfium2.PdfTextPage) -> Iterator[_Line]:
    offset = 0
    for line in page.get_text_range().split("\r\n"):
        if text := line.strip():
            first = offset + _units(line) - _units(line.lstrip())
            ends = (first, first + _units(text) - 1)
            indices = [max(raw.FPDFText_GetCharIndexFromTextIndex(page, end), 0) for end in ends]
            boxes = [page.get_charbox(index, loose=True) for index in indices]
            size = round(min(top - bottom for _, bottom, _, top in boxes))
            # PDFium marks a word that was hyphenated across lines.
            yield _Line(
                text.replace("\ufffe", "").replace("\x02", ""), size, boxes[0][0], boxes[1][2]
            )
        offset += _units(line) + 2


def _units(text: str) -> int:
    return len(text.encode("utf-16-le")) // 2


def _blocks(lines: list[_Line]) -> Iterator[Block]:
    amounts: Counter[int] = Counter()
    for line in lines:
        amounts[line.size] += len(line.text)
    body = amounts.most_common(1)[0][0]
    levels = sorted((size for size in amounts if size > body * HEADING_SCALE), reverse=True)
    longest = max(line.right - line.left for line in lines)
    run: list[str] = []
    for line, following in zip(lines, [*lines[1:], None], strict=True):
        run.append(line.text)
        wraps = line.right - line.left > longest * FULL_LINE or (
            following and following.text[0].islower()
        )
        if wraps and following and abs(following.size - line.size) <= 1:
            continue
        text, run = "\n".join(run), []
        if line.size in levels and width(text) <= HEADING_WIDTH:
            yield Heading(levels.index(line.size) + 1, text)
        else:
            yield Paragraph(text)
