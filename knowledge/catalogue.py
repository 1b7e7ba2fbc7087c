"""Which knowledge bases the default cluster holds, known without asking it on each request."""

import asyncio
import json
import logging
from contextlib import suppress
from contextvars import Context
from pathlib import Path

from opentelemetry import trace

from cragway.config.errors import CragwayError
from cragway.config.files import write_atomically
from cragway.knowledge.cluster import Cluster
from cragway.knowledge.elastic import PREFIX, index_of, manifests

log = logging.getLogger(__name__)

FORMAT = 1
POLL_SECONDS = 2.0
# Under a parent that is not sampled, the Elasticsearch client starts no trace for each poll.
_UNTRACED = trace.NonRecordingSpan(trace.SpanContext(1, 1, is_remote=False))


class Catalogue:
    """The list is also kept in a file. So it outlasts a restart during an outage, and a server
    sees at once what a command in the same home did."""

    def __init__(self, cluster: Cluster, file: Path) -> None:
        self.cluster = cluster
        self.failure: CragwayError | None = None
        """Why the latest listing failed, if it did."""
        self._file = file
        self._saved = b""
        self._names: list[str] | None = None
        self._tried = asyncio.Event()
        self._listing = asyncio.Lock()
        self._polling: asyncio.Task[None] | None = None

    async def names(self) -> list[str] | None:
        """None if the cluster has never been listed. Only the first call waits for it."""
        if not self._polling:
            self._polling = asyncio.create_task(self._poll(), context=Context())
        await self._tried.wait()
        self._load()
        return self._names

    async def refresh(self) -> None:
        """A failure leaves the last list in force."""
        async with self._listing:
            try:
                found = await manifests(self.cluster, f"{PREFIX}*")
            except CragwayError as error:
                if not self.failure:
                    log.warning("Cannot list knowledge bases: %s", error)
                self.failure = error
                return
            claimed = {index: str(m.get("name")) for index, m in found.items() if m}
            self._load()
            # A copy of an index claims its original's name.
            self._names = sorted(name for index, name in claimed.items() if index == index_of(name))
            self.failure = None
            self._save()

    async def close(self) -> None:
        if self._polling:
            self._polling.cancel()
            await asyncio.wait([self._polling])

    async def _poll(self) -> None:
        with trace.use_span(_UNTRACED):
            while True:
                try:
                    await self.refresh()
                except Exception:  # If polling ended, this replica would never learn of a change.
                    log.exception("Listing knowledge bases failed")
                self._tried.set()
                await asyncio.sleep(POLL_SECONDS)

    def _load(self) -> None:
        with suppress(OSError, ValueError, LookupError, TypeError):  # The next listing mends it.
            if (data := self._file.read_bytes()) != self._saved:
                self._saved, stored = data, json.loads(data)
                if stored["format"] == FORMAT:
                    self._names = stored["names"]

    def _save(self) -> None:
        data = json.dumps({"format": FORMAT, "names": self._names}).encode()
        if data != self._saved:
            with suppress(OSError):  # A replica with a read-only home still has it in memory.
                write_atomically(self._file, data)
                self._saved = data
