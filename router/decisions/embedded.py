"""The log in one SQLite file, which the processes on a home share."""

import asyncio
import json
import sqlite3
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from cragway.config.errors import ConfigurationError, OutageError
from cragway.router.decisions.ledger import Cells, Column, Row, Selection
from cragway.router.decisions.record import FORMAT, Origin

LOCK_SECONDS = 10
PRUNE_ROWS = 5000  # At a time, so that other processes get their turn.

# `detail` comes last, so that reading the other columns never follows its overflow pages.
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS decisions (
    id TEXT PRIMARY KEY, time REAL, searched TEXT, covered TEXT, gap INT, labellable INT,
    queue TEXT, volunteered TEXT, trail TEXT, detail TEXT
);
CREATE INDEX IF NOT EXISTS by_time ON decisions (time);
PRAGMA user_version = {FORMAT};
COMMIT;
"""
_ONLY = {
    None: "ORDER BY time DESC",
    "gaps": "AND gap ORDER BY time DESC",
    "labelled": "AND coalesce(queue, volunteered) IS NOT NULL ORDER BY time DESC",
    "queue": "AND labellable AND queue IS NULL ORDER BY id",
}


class EmbeddedLedger:
    def __init__(self, folder: Path) -> None:
        self._file = folder / "log.sqlite"

    async def add(self, rows: Sequence[Row]) -> None:
        await self._run(
            "INSERT OR IGNORE INTO decisions VALUES "
            "(:id, :time, :searched, :covered, :gap, :labellable, NULL, NULL, :trail, :detail)",
            *(
                vars(row)
                | {"searched": json.dumps(row.searched), "covered": json.dumps(row.covered)}
                for row in rows
            ),
        )

    async def get(self, id_: str, columns: Sequence[Column]) -> Cells | None:
        query = f"SELECT {', '.join(columns)} FROM decisions WHERE id = :id"
        return next(iter(await self._run(query, {"id": id_})), None)

    async def select(self, selection: Selection, columns: Sequence[Column]) -> Sequence[Cells]:
        allowed = selection.allowed
        return await self._run(
            f"""SELECT {", ".join(columns)} FROM decisions
            WHERE time >= :since AND instr(searched, :kb) AND (:allowed IS NULL OR NOT EXISTS (
                SELECT 1 FROM json_each(covered)
                WHERE value NOT IN (SELECT value FROM json_each(:allowed))
            )) {_ONLY[selection.only]} LIMIT :limit""",
            {
                "since": selection.since,
                "kb": json.dumps(selection.kb),  # With its quotes, it matches only a whole name.
                "allowed": None if allowed is None else json.dumps(list(allowed)),
                "limit": selection.limit,
            },
        )

    async def label(self, id_: str, origin: Origin, remark: str) -> None:
        query = f"UPDATE decisions SET {origin} = :remark WHERE id = :id"
        await self._run(query, {"id": id_, "remark": remark})

    async def prune(self, before: float, keep: int) -> None:
        last = "SELECT time FROM decisions ORDER BY time DESC LIMIT 1 OFFSET :keep - 1"
        cut = max([before, *(time for (time,) in await self._run(last, {"keep": keep}))])
        some = f"SELECT rowid FROM decisions WHERE time < :cut LIMIT {PRUNE_ROWS}"
        while await self._run(some, {"cut": cut}):
            await self._run(f"DELETE FROM decisions WHERE rowid IN ({some})", {"cut": cut})

    async def _run(self, query: str, *parameters: dict[str, Any]) -> list[Any]:
        """The query once for each set of parameters, in one transaction."""

        def run() -> list[Any]:
            self._file.parent.mkdir(0o700, parents=True, exist_ok=True)
            # Closing a file drops the locks that SQLite holds on it, so never open one that exists.
            if not self._file.exists():
                self._file.touch(0o600)
            with closing(sqlite3.connect(self._file, LOCK_SECONDS)) as database, database:
                self._prepare(database)
                return [row for each in parameters for row in database.execute(query, each)]

        try:
            return await asyncio.to_thread(run)
        except (OSError, sqlite3.Error) as error:
            raise OutageError(f"the decision log {self._file} cannot be used: {error}") from None

    def _prepare(self, database: sqlite3.Connection) -> None:
        (found,) = database.execute("PRAGMA user_version").fetchone()
        if not found:
            database.executescript(_SCHEMA)
        elif found != FORMAT:
            raise ConfigurationError(
                f"the decision log {self._file} has format {found}, and this Cragway reads "
                f"{FORMAT}; upgrade Cragway or move the file away"
            )
        database.execute("PRAGMA secure_delete = ON")  # Pruned text must leave the file too.
