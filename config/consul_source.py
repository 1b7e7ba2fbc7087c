"""Live configuration from Consul: followed in the background, served from memory, kept on disk."""

import asyncio
import hashlib
import logging
import os
import random
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from cragway.config.consul_api import ConsulApi, Row, address_of, prefix_of
from cragway.config.errors import ConfigurationError, OutageError
from cragway.config.settings import ConsulSettings
from cragway.config.source import (
    DEFAULTS_KEY,
    HISTORY,
    LIVE_FOLDERS,
    Entry,
    Expected,
    Source,
    Writes,
)
from cragway.config.state import State

log = logging.getLogger(__name__)

MARKER = "format"  # Stays when the last real key is deleted, which then does not look like a loss.
FIRST_RETRY, LAST_RETRY = 0.1, 3.0
READS_A_SECOND, BURST = 20, 5


class _Copy(State):
    origin: str
    rows: dict[str, Row]
    held: dict[str, Row]
    """What Consul lost when it was emptied. Each key stays in force until it is back."""

    def updated(self, rows: dict[str, Row]) -> "_Copy":
        # By creation index, so that a loss shows even if Consul was written to before we looked.
        kept = any(k in rows and rows[k].created == row.created for k, row in self.rows.items())
        lost = self.held if kept else self.held | self.rows
        held = {key: row for key, row in lost.items() if key not in rows and _is_live(key)}
        return _Copy(origin=self.origin, rows=rows, held=held)


def _is_live(key: str) -> bool:
    return key != MARKER and not key.startswith(HISTORY)


class ConsulSource(Source):
    def __init__(
        self,
        settings: ConsulSettings,
        snapshots: Path,
        local_names: Callable[[], Iterable[str]] = tuple,
    ) -> None:
        """`local_names` gives the knowledge bases that have no binding in Consul."""
        self._settings, self._local_names = settings, local_names
        self._prefix = prefix_of(settings)
        self._origin = f"{address_of(settings)}/{self._prefix}"
        folder = snapshots / f"consul-{hashlib.sha256(self._origin.encode()).hexdigest()[:16]}"
        self.state, self._file = folder, folder / "snapshot.json"
        self.listeners = []
        self._copy: _Copy | None = None
        self._entries: dict[str, Entry] = {}
        self._failure = "Consul has not been read yet"
        self._confirmed = time.time()
        self._audited = 0
        self._reading = asyncio.Lock()  # Or an older reply could be applied after a newer one.
        self._watcher: asyncio.Task[None] | None = None

    async def start(self) -> None:
        self._api = ConsulApi(self._settings)
        if (saved := _Copy.load(self._file)) and saved.origin == self._origin:
            self._confirmed = self._file.stat().st_mtime
            self._adopt(saved)
        try:
            with suppress(OutageError):
                await self._load()
        finally:
            self._watcher = asyncio.create_task(self._watch())

    async def close(self) -> None:
        if watcher := self._watcher:
            self._watcher = None
            watcher.cancel()
            await asyncio.wait([watcher])
            await self._api.close()

    def entries(self) -> Mapping[str, Entry]:
        if self._copy is None:  # Callers without a key see this, so it gives no detail.
            raise OutageError(
                "the policies are not known: Consul cannot be read and there is no snapshot yet; "
                "`cragway doctor` says why"
            )
        return self._entries

    def read(self, key: str) -> Entry | None:
        if entry := self.entries().get(key):
            return entry
        return self._copy.rows[key].entry if self._copy and key in self._copy.rows else None

    async def refresh(self) -> None:
        if (await self._load()).held:
            raise OutageError(self.problem())

    async def write_all(self, writes: Writes, expected: Expected) -> bool:
        await self.refresh()
        if not self._matches(expected):
            return False
        if not self.read(MARKER):  # On its own, so that replicas see it before any deletion.
            await self._commit({MARKER: b"1"}, {})
        return await self._commit(writes, expected)

    async def restore(self) -> list[str]:
        """Write back what Consul lost, and say which keys. A key that is back already stays."""
        held = (await self._load()).held
        return [k for k, row in held.items() if await self._create(k, row.entry.data)]

    def age(self) -> float | None:
        return max(time.time() - self._confirmed, 0) if self._watcher else None

    def place(self, key: str) -> str:
        return f"Consul key {self._prefix}{key}"

    def problem(self) -> str:
        if self._failure or not (self._copy and self._copy.held):
            return self._failure
        return (
            f"Consul was emptied under {self._prefix}, and the snapshot stands in for what is "
            "still missing; run `cragway policy restore` here to write that back, or, to accept "
            f"the loss, delete {self._file} and restart"
        )

    def _matches(self, expected: Expected) -> bool:
        return all(self.read(key) == entry for key, entry in expected.items())

    async def _create(self, key: str, data: bytes) -> bool:
        refusal = await self._api.transact({key: data}, {key: None})
        if key in (await self._load()).held:
            raise self._refused(refusal)
        return not refusal

    async def _commit(self, writes: Writes, expected: Expected) -> bool:
        try:
            refusal = await self._api.transact(writes, expected)
        except OutageError as error:
            raise OutageError(f"the write may or may not have been stored: {error}") from None
        if not refusal:
            with suppress(OutageError):  # It is stored, whatever has happened since.
                await self._load()
            return True
        await self.refresh()
        if self._matches(expected):  # Not a lost race, so trying again would not help.
            raise self._refused(refusal)
        return False

    def _refused(self, reason: str) -> ConfigurationError:
        return ConfigurationError(
            f"Consul refused the write ({reason}); "
            f"set CRAGWAY_CONSUL__TOKEN to a token that may write {self._prefix}"
        )

    async def _watch(self) -> None:
        index, retry, due = None, FIRST_RETRY, 0.0
        while True:
            try:
                index = await self._api.wait(index)
                await self._load()
            except Exception as error:  # Whatever it is, a watcher that ends would go unnoticed.
                self._fail(error)
                index = None  # Consul may come back with a lower one.
                await asyncio.sleep(retry * random.uniform(0.5, 1))
                retry = min(retry * 2, LAST_RETRY)
            else:
                retry, now = FIRST_RETRY, time.monotonic()
                due = max(due, now - BURST / READS_A_SECOND) + 1 / READS_A_SECOND
                await asyncio.sleep(due - now)  # A token bucket: a lone change never waits.

    async def _load(self) -> _Copy:
        async with self._reading:
            before = self._copy or _Copy(origin=self._origin, rows={}, held={})
            try:
                index, rows = await self._api.rows()
                # The full audit is kept out of the way of a change, and follows at the next read.
                audit = bool(self._failure) or (rows == before.rows and index != self._audited)
                await self._api.check_readable(self._unseen(before.rows, rows, audit))
            except OutageError as error:
                self._fail(error)
                raise
            self._audited = index if audit else self._audited
            copy, earlier = before.updated(rows), self.problem()
            known, self._failure = self._copy, ""
            self._adopt(copy)
            if copy.held and self.problem() != earlier:
                log.error("%s", self.problem())
            elif earlier and not copy.held and self._watcher:
                log.info("Consul is being followed again.")
            if not copy.held:
                self._confirmed = time.time()
            if copy != known or not self._file.exists():
                await asyncio.to_thread(copy.save, self._file)
            with suppress(OSError):  # The file's time carries the age across a restart.
                os.utime(self._file, (self._confirmed, self._confirmed))
            return copy

    def _unseen(self, before: Mapping[str, Row], rows: Mapping[str, Row], audit: bool) -> set[str]:
        """Keys whose absence matters, and may only mean that the token cannot see them."""
        bound = rows.keys() if audit else rows.keys() - before.keys()
        keys = {f"kb/{key.removeprefix('stores/')}" for key in bound if key.startswith("stores/")}
        if audit:
            keys |= {DEFAULTS_KEY, *(f"{folder}/-" for folder in LIVE_FOLDERS)}
            keys |= {f"kb/{name}" for name in self._local_names()}
        return (keys | before.keys()) - rows.keys()

    def _adopt(self, copy: _Copy) -> None:
        self._entries = {k: row.entry for k, row in (copy.held | copy.rows).items() if _is_live(k)}
        self._copy = copy
        for listener in self.listeners:
            listener()

    def _fail(self, error: Exception) -> None:
        if str(error) != self._failure:
            using = "Using the last snapshot" if self._copy else "No policies are known yet"
            log.error("%s: %s", using, error, exc_info=not isinstance(error, OutageError))
        self._failure = str(error) or type(error).__name__
