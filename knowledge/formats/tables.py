"""Tables from any format: each row becomes a line that carries its header."""

import csv
import io
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice, zip_longest

from cragway.config.errors import InvalidInputError
from cragway.config.files import decode
from cragway.knowledge.documents import Block, Content, Paragraph, Row
from cragway.knowledge.text import unwrap

SEPARATORS = ",;\t|"
SAMPLE_ROWS = 50


def labelled(header: Sequence[str], rows: Iterable[Sequence[str]]) -> list[Block]:
    names = [unwrap(name) for name in header]
    blocks: list[Block] = []
    for row in rows:
        pairs = zip_longest(names, map(unwrap, row), fillvalue="")
        if cells := [f"{name}: {cell}" if name else cell for name, cell in pairs if cell]:
            blocks.append(Row("; ".join(cells)))
    return blocks or [Row("; ".join(filter(None, names)))]


def split_grid(grid: Iterable[Sequence[str]]) -> tuple[list[str], list[Sequence[str]]]:
    """Separate the titles and notes above a table from its header and rows."""
    rows = [row for row in grid if any(cell.strip() for cell in row)]
    # A title merged across the columns repeats in each of them.
    filled = [len({cell.strip() for cell in row} - {""}) for row in rows[:SAMPLE_ROWS]]
    usual = sorted(filled)[len(filled) // 2] if filled else 0
    needed = max(min(2, max(filled, default=0)), usual // 2 + 1)
    start = next((index for index, count in enumerate(filled) if count >= needed), 0)
    return [unwrap(" ".join(dict.fromkeys(row))) for row in rows[:start]], rows[start:]


def grid_blocks(grid: Iterable[Sequence[str]]) -> list[Block]:
    notes, rows = split_grid(grid)
    return [*map(Paragraph, notes), *(labelled(rows[0], rows[1:]) if rows else [])]


def csv_grid(data: bytes) -> list[list[str]]:
    text = decode(data)
    first, _, rest = text.partition("\n")
    try:
        if first[:-1].lower() == "sep=":  # Excel's way to state the separator.
            text, separator = rest, first[-1]
        else:
            separator = max(SEPARATORS, key=lambda candidate: _regularity(text, candidate))
        return list(
            csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
        )
    except csv.Error as error:
        raise InvalidInputError(f"invalid CSV ({error}); check its quotation marks") from None


def _regularity(text: str, separator: str) -> tuple[int, int]:
    """How many rows agree on having several columns, and on how many."""
    rows = islice(
        filter(None, csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)),
        SAMPLE_ROWS,
    )
    sizes = Counter(len(row) for row in rows)
    agreed = max(((count, size) for size, count in sizes.items() if size > 1), default=(0, 0))
    return agreed if agreed[0] * 2 >= sizes.total() else (0, 0)


def read_csv(data: bytes) -> Content:
    return Content(grid_blocks(csv_grid(data)))
