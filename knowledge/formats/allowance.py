"""A bound on what a small file may unfold into."""

from collections.abc import Iterable, Iterator, Sequence

from cragway.config.errors import InvalidInputError

FREE_CHARS = 20_000_000
CHARS_PER_BYTE = 100  # A survey, with a question over each one-digit answer, comes to about 50.
MAX_CHARS = 1_000_000_000
CELL_CHARS = 8  # What even an empty cell or row takes in memory.


class Allowance:
    """Headers, merged cells, shared strings and link targets are stored once and read often."""

    def __init__(self, file_size: int) -> None:
        self._limit = min(FREE_CHARS + CHARS_PER_BYTE * file_size, MAX_CHARS)
        self._spent = 0

    def spend(self, characters: int) -> None:
        self._spent += characters
        if self._spent > self._limit:
            raise InvalidInputError(
                f"its tables or links unfold to over {self._limit:,} characters, the limit for a "
                "file of its size; delete stray cells, or shorten what repeats"
            )

    def rows(self, grid: Iterable[Sequence[str]]) -> Iterator[Sequence[str]]:
        for row in grid:
            self.spend(CELL_CHARS * (len(row) + 1) + sum(map(len, row)))
            yield row
