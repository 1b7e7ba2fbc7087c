"""Tables from any format: each row becomes a line that carries its header."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import accumulate, islice, zip_longest

from cragway.config.errors import InvalidInputError
from cragway.config.files import decode
from cragway.knowledge.documents import Block, Content, Paragraph, Row
from cragway.knowledge.text import unwrap

SEPARATORS = ",;\t|"
SAMPLE_ROWS = 50
NOTE_ROWS = 10


def labelled(header: Sequence[str], rows: Iterable[Sequence[str]]) -> list[Block]:
    names = [unwrap(name) for name in header]
    blocks: list[Block] = []
    for row in rows:
        pairs = zip_longest(names, map(unwrap, row), fillvalue="")
        if cells := [f"{name}: {cell}" if name else cell for name, cell in pairs if cell]:
            blocks.append(Row("; ".join(cells)))
    return blocks or [Row("; ".join(filter(None, names)))]


def grid_blocks(grid: Iterable[Sequence[str]]) -> list[Block]:
    """Titles and notes above the table become paragraphs."""
    cells = [[unwrap(cell) for cell in row] for row in grid]
    start = _header_row(cells[:SAMPLE_ROWS])
    notes = [" ".join(dict.fromkeys(row)).strip() for row in cells[:start] if any(row)]
    rows = [row for row in cells[start:] if any(row)]
    if rows[2:] and _groups_columns(*rows[:3]):
        groups: Iterable[str] = accumulate(rows[0], lambda left, cell: cell or left)
        pairs = zip_longest(groups, rows[1], fillvalue="")
        rows[:2] = [[" ".join(dict.fromkeys(pair)) for pair in pairs]]
    return [*map(Paragraph, notes), *(labelled(rows[0], rows[1:]) if rows else [])]


def _header_row(rows: list[list[str]]) -> int:
    # A title merged across the columns repeats in each of them.
    filled = [len(set(row) - {""}) for row in rows]
    if not (counts := sorted(filter(None, filled))):
        return 0
    needed = max(min(2, counts[-1]), counts[len(counts) // 2] // 2 + 1)
    first = next(index for index, count in enumerate(filled) if count >= needed)
    # A few "Exported, 3 May" lines may come first: an empty row, then wider ones, tell them apart.
    for index in range(first + 1, min(len(rows), first + NOTE_ROWS)):
        if not filled[index - 1] and filled[index] > 2 >= max(filled[:index]):
            return index
    return first


def _groups_columns(top: list[str], second: list[str], third: list[str]) -> bool:
    """Whether the top row only names groups of the columns that the second row names."""
    named = [index for index, cell in enumerate(top) if cell]
    spans = len(set(top) - {""}) <= named[-1] - named[0]
    numbers = [[bool(re.match(r"\W*\d", cell)) for cell in row] for row in (second, third)]
    return spans and not any(numbers[0]) and any(numbers[1])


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
