"""What every question passes, whichever way it came: capacity, its turn, and an end in time."""

import asyncio
from contextlib import suppress

from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from cragway.config.errors import CragwayError, OutageError
from cragway.config.settings import Settings
from cragway.config.tracing import meter
from cragway.config.turns import Turns
from cragway.gateway.http import mcp
from cragway.gateway.http.context import server_event
from cragway.gateway.http.errors import DIFY_PATH, RefusedError, body_of, reply_to
from cragway.models.encoder import CORES

QUESTION_PATHS = (
    *(f"/v1/{name}" for name in ("ask", "retrieve", "route", "explain", "chat/completions")),
    DIFY_PATH,
    *mcp.PATHS,
)
AT_ONCE = 2 * CORES  # While one question searches or tokenizes, another has work for its core.
GRACE_SECONDS = 5  # After the deadline, for the local answer that replaces a late LLM's.
RETRY_SECONDS = 2
CLIENT_GONE = 499  # As nginx logs it. No client ever sees it.

_in_hand = meter.create_up_down_counter(
    "cragway.questions.in_hand", description="Questions being answered or waiting their turn"
)
_unanswered = meter.create_counter(
    "cragway.questions.unanswered", description="Questions that were shed, or ended early"
)


class Admission:
    """It stands behind the guard, which has read the body into one message."""

    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app = app
        self._settings = settings
        self._turns = Turns(AT_ONCE)
        _in_hand.add(0)
        for cause in ("overloaded", "late", "disconnected"):  # So that each rate exists.
            _unanswered.add(0, {"cause": cause})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") != "POST" or scope["path"] not in QUESTION_PATHS:
            return await self._app(scope, receive, send)
        exchange = _Exchange(scope, await receive(), receive, send)
        if scope["path"] in mcp.PATHS and exchange.call_id is None:
            return await self._app(scope, exchange.replay, send)  # A handshake costs nothing.
        if len(self._turns.questions) >= (limit := self._settings.max_questions):
            _unanswered.add(1, {"cause": "overloaded"})
            message = f"the server has its limit of {limit} questions in hand; try again shortly"
            return await exchange.fail(RefusedError(503, "overloaded", message, RETRY_SECONDS))
        return await self._answer(exchange)

    async def _answer(self, exchange: "_Exchange") -> None:
        deadline = self._settings.deadline
        limit = asyncio.timeout(deadline + GRACE_SECONDS)
        watching = asyncio.create_task(exchange.watch(limit))
        _in_hand.add(1)
        try:
            async with limit, self._turns.taken():
                await self._app(exchange.scope, exchange.receive, exchange.send)
        except TimeoutError:
            if not limit.expired():
                raise
        finally:
            watching.cancel()
            _in_hand.add(-1)
        if exchange.gone:
            _unanswered.add(1, {"cause": "disconnected"})
            if not exchange.started:  # Or it would be logged and counted as the server's failure.
                await Response(None, CLIENT_GONE)(exchange.scope, exchange.receive, exchange.send)
        elif limit.expired() and not exchange.finished:
            _unanswered.add(1, {"cause": "late"})
            await exchange.fail(OutageError(f"there was no answer within {deadline:g} s"))


class _Exchange:
    """One request and its reply, with an ear for the client leaving."""

    def __init__(self, scope: Scope, body: Message, receive: Receive, send: Send) -> None:
        self.scope = scope
        self.started = self.finished = self.gone = False
        self.call_id = mcp.call_id(body.get("body", b"")) if scope["path"] in mcp.PATHS else None
        self._unread = [body]
        self._receive, self._send = receive, send
        self._closed = asyncio.Event()

    async def replay(self) -> Message:
        return self._unread.pop() if self._unread else await self._receive()

    async def receive(self) -> Message:
        if self._unread:
            return self._unread.pop()
        await self._closed.wait()
        return {"type": "http.disconnect"}

    async def send(self, message: Message) -> None:
        self.started = True
        self.finished = message["type"] == "http.response.body" and not message.get("more_body")
        await self._send(message)

    async def watch(self, limit: asyncio.Timeout) -> None:
        await self._receive()  # After the body there is only the end, be it the reply's own.
        if self.finished:
            self._closed.set()
        else:
            self.gone = True
            with suppress(RuntimeError):  # It has run out already.
                limit.reschedule(0)

    async def fail(self, error: CragwayError) -> None:
        body = None if self.call_id is None else mcp.failure(self.call_id, error)
        if self.started:  # Only a stream is ever half sent.
            event = server_event(body) if body else server_event(body_of(error), "error")
            await self.send({"type": "http.response.body", "body": event})
        else:
            await reply_to(error, self.scope["path"], body)(self.scope, self.receive, self.send)
