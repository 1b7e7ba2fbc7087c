"""What the log asks of the place where it is kept."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from cragway.router.access import Allowed
from cragway.router.decisions.record import Origin

Column = Literal["trail", "detail", "queue", "volunteered"]
Cells = Sequence[str | None]
"""The JSON of each column that was asked for."""

MAX_READ = 100_000


@dataclass(frozen=True)
class Row:
    id: str
    time: float
    searched: list[str]
    covered: list[str]
    gap: bool
    labellable: bool
    trail: str
    detail: str


@dataclass(frozen=True)
class Selection:
    """One knowledge base's decisions, newest first.

    The queue holds those that await its label, in the order of their ids, which are random.
    """

    kb: str
    allowed: Allowed = None
    since: float = 0
    limit: int = MAX_READ
    only: Literal["gaps", "labelled", "queue"] | None = None


class Ledger(Protocol):
    """A failure that may pass is an `OutageError`."""

    async def add(self, rows: Sequence[Row]) -> None:
        """A row that is there already is left alone, so that a batch can be sent again."""

    async def get(self, id_: str, columns: Sequence[Column]) -> Cells | None: ...

    async def select(self, selection: Selection, columns: Sequence[Column]) -> Sequence[Cells]: ...

    async def label(self, id_: str, origin: Origin, remark: str) -> None: ...

    async def prune(self, before: float, keep: int) -> None:
        """Delete what is older than `before`, or than the newest `keep`."""
