"""Files of labelled questions: JSON Lines, CSV or XLSX."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from cragway.config.errors import InvalidInputError
from cragway.knowledge.formats.records import records
from cragway.knowledge.formats.tables import csv_grid
from cragway.knowledge.sources import RECORDS, read_bytes, reading


def label_rows(file: Path, required: Sequence[str]) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each row by lower-case column name, with its line number."""
    data, suffix = read_bytes(file), file.suffix.lower()
    if suffix in RECORDS:
        for line, record in records(data):
            yield line, {key.strip().lower(): value for key, value in record.items()}
        return
    grids: Sequence[Sequence[Sequence[str]]]
    if suffix == ".xlsx":
        from cragway.knowledge.formats.office import xlsx_grids

        with reading(file):
            grids = [grid for _, grid in xlsx_grids(data)]
    elif suffix in (".csv", ".tsv"):
        grids = [csv_grid(data)]
    else:
        raise InvalidInputError("labels must be .jsonl, .csv, .tsv or .xlsx")
    found = False
    for grid in grids:
        header: list[str] = []
        for line, row in enumerate(grid, 1):
            names = [cell.strip().lower() for cell in row]
            if set(required) <= set(names):
                header, found = names, True
                if twice := [name for name, n in Counter(names).items() if name and n > 1]:
                    raise InvalidInputError(f"line {line} has two columns named {twice[0]!r}")
            elif header and any(names):
                if suffix != ".xlsx" and any(names[len(header) :]):
                    raise InvalidInputError(
                        f"line {line} has more cells than the header; put quotation marks "
                        "around a value that holds the separator"
                    )
                yield line, dict(zip(header, row, strict=False))
    if not found:
        raise InvalidInputError(f"no header row with the columns {' and '.join(required)}")
