"""Simple tables among a PDF's lines. A wrong label is worse than none, so any doubt ends one."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from cragway.knowledge.text import width

MIN_COLUMNS, MIN_ROWS = 3, 2  # Two columns are as often prose, a form or a list of contents.
MAX_COLUMNS = 40
PROSE_WIDTH = 20  # A table has a column whose cells are narrower than this, on average.
ROW_PITCH = 3.5  # In line heights. What is further down is a footer, or on another page.

_VALUE = re.compile(r"(?!(?:19|20)\d\d\b)[\W\d]+")  # A year may name a column.


class Cell(NamedTuple):
    text: str
    left: float
    right: float
    font: str


@dataclass(frozen=True)
class Line:
    size: int
    top: float
    cells: list[Cell]

    @property
    def text(self) -> str:
        return " ".join(cell.text for cell in self.cells)

    @property
    def length(self) -> float:
        return self.cells[-1].right - self.cells[0].left

    def follows(self, above: "Line") -> bool:
        return abs(above.top - self.top) < ROW_PITCH * self.size


def rows_under(lines: list[Line], start: int) -> tuple[list[list[str]], int]:
    """The rows, if any, that a line in a font of its own is the header of, and where they end."""
    header, end = lines[start].cells, start + 1
    if not _may_head(lines[start], lines[start - 1] if start else None):
        return [], end
    spans = [(cell.left, cell.right) for cell in header]
    rows: list[list[str]] = []
    while end < len(lines):
        placed = _placed(lines[end].cells, spans) if lines[end].follows(lines[end - 1]) else {}
        if any(column and cell.font == header[0].font for column, cell in placed.items()):
            break
        if 0 in placed and len(placed) > 1:
            rows.append([""] * len(header))
        elif not (rows and _continues(placed, spans)):
            break
        for column, cell in placed.items():
            rows[-1][column] += f"\n{cell.text}"
            spans[column] = min(spans[column][0], cell.left), max(spans[column][1], cell.right)
        end += 1
    full = [row for row in rows if all(row)]
    narrowest = min((sum(map(width, column)) for column in zip(*full, strict=True)), default=0)
    return rows if len(full) >= MIN_ROWS and narrowest < PROSE_WIDTH * len(full) else [], end


def _may_head(line: Line, above: Line | None) -> bool:
    return (
        MIN_COLUMNS <= len(line.cells) <= MAX_COLUMNS
        and len({cell.font for cell in line.cells}) == 1
        and not any(_VALUE.fullmatch(cell.text) for cell in line.cells)
        and not (above and len(above.cells) > 1 and line.follows(above))
    )


def _placed(cells: list[Cell], spans: list[tuple[float, float]]) -> dict[int, Cell]:
    """Each cell by its column, or nothing if one is in no column or reaches into another."""
    placed = {}
    for index, cell in enumerate(cells):
        under = [
            c for c, (left, right) in enumerate(spans) if left < cell.right and cell.left < right
        ]
        if not under and len(cells) == len(spans):  # As a number set right of a short header.
            before, after = spans[:index], spans[index + 1 :]
            between = all(r < cell.left for _, r in before) and all(
                cell.right < x for x, _ in after
            )
            under = [index] * between
        if len(under) != 1 or under[0] in placed:
            return {}
        placed[under[0]] = cell
    return placed


def _continues(placed: dict[int, Cell], spans: list[tuple[float, float]]) -> bool:
    """Whether a line is only more words of the last column."""
    cell = placed.get(len(spans) - 1)
    return len(placed) == 1 and cell is not None and not _VALUE.fullmatch(cell.text)
