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
from cragway.knowledge.formats.allowance import Allowance
from cragway.knowledge.text import unwrap, width

SEPARATORS = ",;\t|"
SAMPLE_ROWS = 50
NOTE_ROWS = 10
UNIT_WIDTH = 16

_CELL = re.compile(r"(?:^|; )([^:;]+): ([^;]+)")
_NUMBER = re.compile(r"\W*\d")
_BRACKETED = re.compile(r"[(\[（](.*)[)\]）]")
_UNITS_LABEL = re.compile(r"units?|单位", re.IGNORECASE)
_NO_VALUE = re.compile(r"n/?a|nan|null|none|tb[acd]|unknown|无", re.IGNORECASE)


def cells(strip: str) -> dict[str, str]:
    """The values of a row that `labelled` wrote, by their headers. Prose has none."""
    found = {header: value.strip() for header, value in _CELL.findall(strip)}
    return found if len(found) > 1 else {}


def labelled(
    header: Sequence[str], rows: Iterable[Sequence[str]], allowance: Allowance | None = None
) -> list[Block]:
    allowance = allowance or Allowance(0)
    names = [unwrap(name) for name in header]
    blocks: list[Block] = []
    for row in rows:
        pairs = zip_longest(names[: len(row)], map(unwrap, row), fillvalue="")
        if filled := [(name, cell) for name, cell in pairs if cell]:
            allowance.spend(sum(len(name) for name, _ in filled))
            blocks.append(Row("; ".join(f"{n}: {cell}" if n else cell for n, cell in filled)))
    return blocks or [Row("; ".join(filter(None, names)))]


def grid_blocks(grid: Iterable[Sequence[str]], allowance: Allowance) -> list[Block]:
    """Titles and notes above the table become paragraphs."""
    lines = [[cell and unwrap(cell) for cell in row] for row in allowance.rows(grid)]
    start = _header_row(lines[:SAMPLE_ROWS])
    if start and _tells_apart(*lines[start - 1 : start + 2]):
        start -= 1
    notes = [Paragraph(" ".join(dict.fromkeys(r)).strip()) for r in lines[:start] if any(r)]
    if not (rows := [row for row in lines[start:] if any(row)]):
        return [*notes]
    header, *body = rows
    if body[1:] and _groups_columns(header, *body[:2]):
        groups: Iterable[str] = accumulate(header, lambda left, cell: cell or left)
        header = []
        for pair in zip_longest(groups, body.pop(0), fillvalue=""):
            header.append(" ".join(dict.fromkeys(pair)))
            allowance.spend(len(header[-1]))
    if body[1:] and _gives_units(body[0], body[1:SAMPLE_ROWS]):
        header = [_with_unit(*pair) for pair in zip_longest(header, body.pop(0), fillvalue="")]
    return [*notes, *labelled(header, body, allowance)]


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
    numbers = [[bool(_NUMBER.match(cell)) for cell in row] for row in (second, third)]
    return spans and not any(numbers[0]) and any(numbers[1])


def _tells_apart(above: list[str], header: list[str], first: Sequence[str] = ()) -> bool:
    """Whether a sparse row above the header groups columns that have the same names."""
    names = [name for name in header if name]
    repeats = len(set(names)) < len(names)
    return repeats and len(set(above) - {""}) > 1 and _groups_columns(above, header, [*first])


def _gives_units(row: list[str], below: list[list[str]]) -> bool:
    """Whether a row has nothing but short words, each over a column of numbers."""
    units = {c: cell for c, cell in enumerate(row) if cell and not _UNITS_LABEL.fullmatch(cell)}
    for column, unit in units.items():
        values = [other[column] for other in below if column < len(other) and other[column]]
        numeric = sum(bool(_NUMBER.match(value)) for value in values) * 2 > len(values)
        if not numeric or width(unit) > UNIT_WIDTH or _NO_VALUE.fullmatch(unit):
            return False
        if _NUMBER.match(unit) and not re.fullmatch(r"\W*000s?\W*", unit):  # As in £'000.
            return False
    return bool(units)


def _with_unit(name: str, unit: str) -> str:
    unit = bracketed[1] if (bracketed := _BRACKETED.fullmatch(unit)) else unit
    return f"{name} ({unit})" if unit.strip("-–—") and not _UNITS_LABEL.fullmatch(unit) else name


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
    try:
        sizes = Counter(len(row) for row in rows)
    except csv.Error:  # By the wrong separator, a long row is one field that is over the limit.
        return 0, 0
    agreed = max(((count, size) for size, count in sizes.items() if size > 1), default=(0, 0))
    return agreed if agreed[0] * 2 >= sizes.total() else (0, 0)


def read_csv(data: bytes) -> Content:
    return Content(grid_blocks(csv_grid(data), Allowance(len(data))))
