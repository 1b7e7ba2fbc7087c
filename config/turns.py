"""Questions take turns at the cores, the oldest first, and step aside while they wait on others."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import ContextVar

# Several times what a question computes for. One that holds its turn longer is stuck or huge, so
# it carries on, but no longer keeps the next one waiting.
TURN_SECONDS = 2.0

_current: ContextVar["Turn | None"] = ContextVar("turn", default=None)


class Turn:
    """One question's claim. Its steps may run side by side, and they share it."""

    def __init__(self, queue: "Turns") -> None:
        self.queue = queue
        self.arrived = time.monotonic()
        self.granted = asyncio.Event()
        self.wanted = False
        self.expiry: asyncio.TimerHandle | None = None

    async def take(self) -> None:
        if not self.granted.is_set() and self in self.queue.questions:
            self.wanted = True
            self.queue.grant()
            await self.granted.wait()

    def give_up(self) -> None:
        if self.expiry:
            self.expiry.cancel()
        self.granted.clear()
        self.queue.grant()


class Turns:
    def __init__(self, at_once: int) -> None:
        self._at_once = at_once
        self.questions: list[Turn] = []
        """All in hand, the oldest first."""

    @asynccontextmanager
    async def taken(self) -> AsyncIterator[None]:
        self.questions.append(turn := Turn(self))
        token = _current.set(turn)
        try:
            await turn.take()
            yield
        finally:
            _current.reset(token)
            self.questions.remove(turn)
            turn.give_up()
            turn.granted.set()  # A step that outlives its question must not wait for ever.

    def grant(self) -> None:
        free = self._at_once - sum(turn.granted.is_set() for turn in self.questions)
        for turn in [turn for turn in self.questions if turn.wanted][:free]:
            turn.wanted = False
            turn.granted.set()
            turn.expiry = asyncio.get_running_loop().call_later(TURN_SECONDS, turn.give_up)


@asynccontextmanager
async def aside() -> AsyncIterator[None]:
    """Around a wait for another server. The question then goes on ahead of all younger ones."""
    if not (turn := _current.get()):
        yield
        return
    turn.give_up()
    try:
        yield
    except Exception:  # The work goes on after a failure, though not after a cancellation.
        await turn.take()
        raise
    await turn.take()


def waited() -> float:
    """Seconds since the current question arrived; none outside a server."""
    turn = _current.get()
    return time.monotonic() - turn.arrived if turn else 0
