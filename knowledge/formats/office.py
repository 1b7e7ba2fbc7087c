"""Word and Excel files."""

import datetime
import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing
from typing import Any

import docx
import openpyxl
from docx.table import Table

from cragway.config.errors import InvalidInputError
from cragway.knowledge.documents import Block, Content, Heading, Paragraph
from cragway.knowledge.formats.tables import grid_blocks

MAX_UNPACKED_BYTES = 500_000_000
# Paragraphs and tables, also inside content controls, which python-docx passes over.
_BODY = ".//*[self::w:p or self::w:tbl][not(ancestor::w:tbl or ancestor::w:p)]"
_RUNS = ".//w:r[not(ancestor::w:del or ancestor::w:moveFrom)]"
_CURRENCY = re.compile(r"\[\$([^\]-]*)[^\]]*\]|([$£€¥￥])")


def _archive(data: bytes) -> io.BytesIO:
    file = io.BytesIO(data)
    if not zipfile.is_zipfile(file):
        raise InvalidInputError("not an Office file, or protected by a password")
    with zipfile.ZipFile(file) as archive:
        size = sum(member.file_size for member in archive.infolist())
    if size > MAX_UNPACKED_BYTES:
        raise InvalidInputError(f"unpacks to {size:,} bytes; the limit is {MAX_UNPACKED_BYTES:,}")
    return file


def read_docx(data: bytes) -> Content:
    document = docx.Document(_archive(data))
    levels = {
        style.style_id: int(match[1] or 0)
        for style in document.styles
        if (match := re.fullmatch(r"heading (\d)|title", style.name or "", re.IGNORECASE))
    }
    blocks: list[Block] = []
    for element in document.element.body.xpath(_BODY):
        if element.tag.endswith("}tbl"):
            blocks += grid_blocks(
                [""] * row.grid_cols_before
                + ["\n".join(map(_text, cell._tc.xpath(".//w:p"))) for cell in row.cells]
                for row in Table(element, document).rows
            )
        elif text := _text(element).strip():
            level = levels.get(element.style)
            blocks.append(Paragraph(text) if level is None else Heading(level, text))
    if not blocks and len(document.inline_shapes):
        raise InvalidInputError("only pictures, no text; run OCR on it first")
    return Content(blocks)


def _text(paragraph: Any) -> str:
    """The text as it reads with tracked changes accepted."""
    return "".join(run.text for run in paragraph.xpath(_RUNS))


def xlsx_grids(data: bytes) -> Iterator[tuple[str, list[list[str]]]]:
    """Each visible sheet's name and cells."""
    with warnings.catch_warnings(action="ignore"):  # About styles and extensions, not cells.
        book = openpyxl.load_workbook(_archive(data), read_only=True, data_only=True)
        with closing(book):
            sheets: list[Any] = [s for s in book.worksheets if s.sheet_state == "visible"]
            for sheet in sheets:
                sheet.reset_dimensions()  # Some writers state a wrong size.
            grids = [(s.title, [[_shown(cell) for cell in row] for row in s.rows]) for s in sheets]
    return iter(grids)


def read_xlsx(data: bytes) -> Content:
    blocks: list[Block] = []
    for name, grid in xlsx_grids(data):
        if rows := grid_blocks(grid):
            blocks += [Heading(1, name), *rows]
    return Content(blocks)


def _shown(cell: Any) -> str:
    """A cell with the meaning that its format gives it: 15%, not 0.15."""
    value = cell.value
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if isinstance(value, bool) or not isinstance(value, int | float):
        return "" if value is None else str(value)
    style = cell.number_format or ""
    if "%" in re.sub(r'"[^"]*"|\\.', "", style):
        return f"{value * 100:.12g}%"
    if re.fullmatch("0+", style):
        return f"{value:0{len(style)}.15g}"
    currency = _CURRENCY.search(style)
    return f"{currency[1] or currency[2] or '' if currency else ''}{value:.15g}"
