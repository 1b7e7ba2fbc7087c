"""The decision log: written behind the requests, and read within a caller's reach."""

import asyncio
import logging
import re
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from opentelemetry import trace
from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_json

from cragway.config.errors import ConfigurationError, CragwayError, InvalidInputError, OutageError
from cragway.config.settings import DecisionSettings
from cragway.config.tracing import meter
from cragway.router.access import Allowed
from cragway.router.decisions.ledger import Cells, Column, Ledger, Row, Selection
from cragway.router.decisions.record import Decision, Feedback, Origin, Remark, Trail

log = logging.getLogger(__name__)

DAY = 86_400
MAX_WAITING = 5000
BATCH = 500
RETRY_SECONDS = 2
FLUSH_SECONDS = 5
PRUNE_SECONDS = 600
SETTLE_SECONDS = 0.3  # Another replica may still be writing the decision that is asked for.
QUEUE_HEAD = 200
# Under a parent that is not sampled, no span is recorded.
UNTRACED = trace.NonRecordingSpan(trace.SpanContext(1, 1, is_remote=False))

_COLUMNS: tuple[Column, ...] = ("trail", "detail", "queue", "volunteered")
_TRAILS = TypeAdapter(list[Trail])
_DECISION = TypeAdapter(Decision)
_dropped = meter.create_counter("cragway.decisions.dropped", description="Decisions never logged")


class UnknownDecisionError(InvalidInputError):
    """The same for one that is absent and one that the caller may not read."""

    code = "unknown_decision"

    def __init__(self) -> None:
        super().__init__("there is no decision with that id; it may have expired")


def row_of(decision: Decision) -> Row:
    trail, detail = decision.trail, decision.detail
    return Row(
        trail.id,
        trail.time,
        detail.searched,
        detail.covered,
        detail.gap,
        decision.labellable,
        to_json(trail).decode(),
        to_json(detail).decode(),
    )


def _decision(cells: Cells) -> Decision | None:
    """One that cannot be read must not hide all the others."""
    fields = (f'"{name}":{cell}' for name, cell in zip(_COLUMNS, cells, strict=True) if cell)
    try:
        return _DECISION.validate_json("{" + ",".join(fields) + "}")
    except ValidationError:
        log.warning("A logged decision cannot be read, and is left out")
        return None


def _trails(rows: Sequence[Cells]) -> list[Trail]:
    """In pieces, as the parser holds the interpreter's lock and requests would wait."""
    pieces = (rows[start : start + BATCH] for start in range(0, len(rows), BATCH))
    texts = (f"[{','.join(cells[0] or '' for cells in piece)}]" for piece in pieces)
    return [trail for text in texts for trail in _TRAILS.validate_json(text)]


class DecisionLog:
    def __init__(self, ledger: Ledger, settings: DecisionSettings) -> None:
        self._ledger = ledger
        self._settings = settings
        self._waiting: list[Decision] = []
        self._writer: asyncio.Task[None] | None = None
        self._progress = asyncio.Condition()
        self._done = 0
        self._failing = False
        self._prune_at = 0.0

    def add(self, make: Callable[[], Decision]) -> None:
        """Returns at once, and never raises."""
        if not self._settings.enabled:
            return
        if len(self._waiting) >= MAX_WAITING:
            _dropped.add(1)
            return
        try:
            self._waiting.append(make())
        except Exception:
            log.exception("A decision could not be logged")
            _dropped.add(1)
        self._wake()

    def _wake(self) -> None:
        if self._waiting and (not self._writer or self._writer.done()):
            with trace.use_span(UNTRACED):  # It is no part of this request, or of any other.
                self._writer = asyncio.create_task(self._write())

    async def _write(self) -> None:
        while self._waiting:
            written = await self._write_batch()
            async with self._progress:
                self._progress.notify_all()
            if not written:
                await asyncio.sleep(RETRY_SECONDS)
            elif time.monotonic() >= self._prune_at:
                self._prune_at = time.monotonic() + PRUNE_SECONDS
                try:
                    await self._ledger.prune(self._oldest, self._settings.keep)
                except Exception as error:  # Writing goes on regardless.
                    log.warning("The decision log could not be pruned: %s", error)

    async def _write_batch(self) -> bool:
        batch = self._waiting[:BATCH]
        try:
            await self._ledger.add([row_of(decision) for decision in batch])
            self._failing = False
        except CragwayError as error:
            if not self._failing:
                log.warning("Decisions are waiting to be logged: %s", error)
            self._failing = True
            return False
        except Exception:  # Trying again would hold up all that follow.
            log.exception("%d decisions could not be logged", len(batch))
            _dropped.add(len(batch))
        del self._waiting[: len(batch)]
        self._done += len(batch)
        return True

    async def flush(self) -> None:
        """Wait for what has been added so far, unless writing fails or is slow."""
        self._wake()
        # Under steady traffic the writer never ends, so this waits for a count.
        wanted = self._done + len(self._waiting)
        with suppress(TimeoutError):
            async with asyncio.timeout(FLUSH_SECONDS), self._progress:
                await self._progress.wait_for(lambda: self._done >= wanted or self._failing)

    async def close(self) -> None:
        if (writer := self._writer) and not writer.done():
            await self.flush()
            await asyncio.wait([writer], timeout=0 if self._waiting else FLUSH_SECONDS)
            writer.cancel()
            await asyncio.wait([writer])
        with suppress(TimeoutError):
            async with asyncio.timeout(FLUSH_SECONDS):
                while self._waiting and await self._write_batch():
                    pass
        if self._waiting:
            log.warning("%d decisions were never logged", len(self._waiting))
            _dropped.add(len(self._waiting))
            self._waiting.clear()

    async def trails(self, selection: Selection) -> list[Trail]:
        return await asyncio.to_thread(_trails, await self._select(selection, ["trail"]))

    async def decisions(self, selection: Selection) -> list[Decision]:
        rows = await self._select(selection, _COLUMNS)
        return await asyncio.to_thread(lambda: list(filter(None, map(_decision, rows))))

    async def find(self, id_: str, allowed: Allowed = None) -> Decision:
        ledger = await self._current()
        for wait in (0, SETTLE_SECONDS) if re.fullmatch("[0-9a-f]{32}", id_) else ():
            await asyncio.sleep(wait)
            if (cells := await ledger.get(id_, _COLUMNS)) and (found := _decision(cells)):
                reached = allowed is None or set(found.detail.covered) <= set(allowed)
                if reached and found.trail.time >= self._oldest:
                    return found
        if self._failing:
            raise OutageError("the decision log is behind; try again later")
        raise UnknownDecisionError

    async def volunteer(
        self, id_: str, feedback: Feedback, who: str, allowed: Allowed = None
    ) -> None:
        await self._label(await self.find(id_, allowed), "volunteered", feedback, who)

    async def label_from_queue(
        self, kb: str, id_: str, feedback: Feedback, who: str, allowed: Allowed = None
    ) -> None:
        """Only for a decision that the queue has offered, or the sample would not be random."""
        decision = await self.find(id_, allowed)
        head = await self.trails(Selection(kb, allowed, limit=QUEUE_HEAD, only="queue"))
        offered = decision.queue or any(trail.id == id_ for trail in head)
        if not offered or kb not in decision.detail.searched:
            raise InvalidInputError(
                "that decision is not at the head of this queue; send it to /v1/feedback instead"
            )
        await self._label(decision, "queue", feedback, who)

    async def _label(self, found: Decision, origin: Origin, feedback: Feedback, who: str) -> None:
        if feedback.supported and found.trail.outcome == "abstained":
            raise InvalidInputError("an abstention has no evidence; say whether it is answerable")
        if found.detail.question is None:  # The policy keeps text out.
            answerable = True if feedback.answers + feedback.gold else feedback.answerable
            feedback = Feedback(supported=feedback.supported, answerable=answerable)
        remark = to_json(Remark(feedback, who, time.time())).decode()
        await self._ledger.label(found.trail.id, origin, remark)

    @property
    def _oldest(self) -> float:
        return time.time() - self._settings.days * DAY

    async def _current(self) -> Ledger:
        if not self._settings.enabled:
            raise ConfigurationError("the decision log is off; see CRAGWAY_DECISIONS__ENABLED")
        await self.flush()
        return self._ledger

    async def _select(self, selection: Selection, columns: Sequence[Column]) -> Sequence[Cells]:
        kept = replace(selection, since=max(selection.since, self._oldest))
        return await (await self._current()).select(kept, columns)
