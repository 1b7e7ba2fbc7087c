"""Word and Excel files."""

import datetime
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Any

import docx
import openpyxl

from cragway.config.errors import InvalidInputError
from cragway.knowledge.documents import Block, Content, Heading, Paragraph
from cragway.knowledge.formats.allowance import CELL_CHARS, Allowance
from cragway.knowledge.formats.archive import checked_archive
from cragway.knowledge.formats.tables import grid_blocks
from cragway.knowledge.text import is_power

MAX_DOCX_TAGS = 5_000_000  # Held in memory at once. A page has a thousand or two.
MAX_XLSX_TAGS = 40_000_000  # Read as a stream. A cell has four.
# Paragraphs and tables, also inside content controls, which python-docx passes over.
_BODY = ".//*[self::w:p or self::w:tbl][not(ancestor::w:tbl or ancestor::w:p)]"
# Word saves a text box twice, the second time as a fallback for older programs.
_RUNS = (
    ".//w:r[not(ancestor::w:del or ancestor::w:moveFrom or ancestor::*[local-name()='Fallback'])]"
)
_CURRENCY = re.compile(r"\[\$([^\]-]*)[^\]]*\]|([$£€¥￥])")


def read_docx(data: bytes) -> Content:
    document, allowance = docx.Document(checked_archive(data, MAX_DOCX_TAGS)), Allowance(len(data))
    levels = {
        style.style_id: int(match[1] or 0)
        for style in document.styles
        if (match := re.fullmatch(r"heading (\d)|title", style.name or "", re.IGNORECASE))
    }
    blocks: list[Block] = []
    for element in document.element.body.xpath(_BODY):
        if element.tag.endswith("}tbl"):
            blocks += grid_blocks(_grid(element, allowance), allowance)
        elif text := _text(element).strip():
            level = levels.get(element.style)
            blocks.append(Paragraph(text) if level is None else Heading(level, text))
    if not blocks and len(document.inline_shapes):
        raise InvalidInputError("only pictures, no text; run OCR on it first")
    return Content(blocks)


def _grid(table: Any, allowance: Allowance) -> Iterator[list[str]]:
    """A merged cell repeats in each place. python-docx's `cells` recurses once per merged row."""
    above: list[str] = []
    for row in table.xpath("w:tr | w:sdt//w:tr[count(ancestor::w:tbl) = 1]"):
        allowance.spend(CELL_CHARS * max(row.grid_before, 0))
        texts = [""] * row.grid_before
        for cell in row.xpath("w:tc | w:sdt/w:sdtContent/w:tc"):
            allowance.spend(CELL_CHARS * max(cell.grid_span, 0))
            if cell.vMerge == "continue" and len(texts) < len(above):
                text = above[len(texts)]
            else:
                text = "\n".join(map(_text, cell.xpath(".//w:p[not(ancestor::w:p)]")))
            texts += [text] * cell.grid_span
        yield (above := texts)


def _text(paragraph: Any) -> str:
    """The text as it reads with tracked changes accepted."""
    text: list[str] = []
    before = False
    for run in paragraph.xpath(_RUNS):
        words, raised = run.text, run.rPr is not None and bool(run.rPr.superscript)
        text.append(f"^{words}" if raised and not before and is_power(words.rstrip()) else words)
        before = raised
    return "".join(text)


def xlsx_grids(data: bytes) -> Iterator[tuple[str, list[Sequence[str]]]]:
    """Each visible sheet's name and cells."""
    file, allowance = checked_archive(data, MAX_XLSX_TAGS), Allowance(len(data))
    with warnings.catch_warnings(action="ignore"):  # About styles and extensions, not cells.
        book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        with closing(book):
            sheets: list[Any] = [s for s in book.worksheets if s.sheet_state == "visible"]
            for sheet in sheets:
                sheet.reset_dimensions()  # Some writers state a wrong size.
            grids = [(s.title, list(allowance.rows(map(_shown_row, s.rows)))) for s in sheets]
    return iter(grids)


def read_xlsx(data: bytes) -> Content:
    blocks: list[Block] = []
    allowance = Allowance(len(data))
    for name, grid in xlsx_grids(data):
        if rows := grid_blocks(grid, allowance):
            blocks += [Heading(1, name), *rows]
    return Content(blocks)


def _shown_row(row: Sequence[Any]) -> list[str]:
    return ["" if cell.value is None else _shown(cell) for cell in row]


def _shown(cell: Any) -> str:
    """A cell with the meaning that its format gives it: 15%, not 0.15."""
    value = cell.value
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if isinstance(value, bool) or not isinstance(value, int | float):
        return str(value)
    style = cell.number_format or ""
    if "%" in re.sub(r'"[^"]*"|\\.', "", style):
        return f"{value * 100:.12g}%"
    if re.fullmatch("0+", style):
        return f"{value:0{len(style)}.15g}"
    currency = _CURRENCY.search(style)
    return f"{currency[1] or currency[2] or '' if currency else ''}{value:.15g}"
