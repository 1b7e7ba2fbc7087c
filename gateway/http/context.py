"""What endpoints ask FastAPI for, and what their streams share."""

from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing
from typing import Annotated, Any

from fastapi import Depends, Request
from fastapi.responses import StreamingResponse
from pydantic_core import to_json

from cragway.config.errors import CragwayError
from cragway.gateway.http.errors import body_of
from cragway.gateway.http.guard import Caller
from cragway.router import AsyncCragway
from cragway.router.access import require
from cragway.router.contract import Event


async def _gateway(request: Request) -> AsyncCragway:
    gateway: AsyncCragway = request.app.state.gateway
    return gateway


async def _caller(request: Request) -> Caller:
    caller: Caller = request.state.caller
    return caller


Gateway = Annotated[AsyncCragway, Depends(_gateway)]
AnyCaller = Annotated[Caller, Depends(_caller)]


async def _asker(caller: AnyCaller) -> Caller:
    caller.require("ask")
    return caller


Asker = Annotated[Caller, Depends(_asker)]


async def require_kb(name: str, gateway: AsyncCragway, caller: Caller) -> None:
    await require(gateway.parts.stores, gateway.parts.centre.snapshot(), [name], caller.allowed)


def server_event(data: Any, name: str = "") -> bytes:
    return (f"event: {name}\n" if name else "").encode() + b"data: " + to_json(data) + b"\n\n"


async def event_stream(
    events: AsyncGenerator[Event, None], encode: Callable[[Event], bytes]
) -> StreamingResponse:
    """A failure before the first event is an ordinary error reply; a later one is an event."""
    first = await anext(events)

    async def body() -> AsyncIterator[bytes]:
        async with aclosing(events):
            yield encode(first)
            try:
                async for event in events:
                    yield encode(event)
            except CragwayError as error:
                yield server_event(body_of(error), "error")

    headers = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
    return StreamingResponse(body(), media_type="text/event-stream", headers=headers)
