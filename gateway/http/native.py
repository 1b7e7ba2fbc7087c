"""Cragway's own question endpoints."""

from fastapi import APIRouter
from fastapi.responses import StreamingResponse
from pydantic import Field

from cragway.classifier.model import Routing
from cragway.crag.stage import Step
from cragway.gateway.http.context import Asker, Gateway, event_stream, server_event
from cragway.router import Query, Result
from cragway.router.contract import Event

router = APIRouter(prefix="/v1", tags=["questions"])


class Ask(Query):
    stream: bool = Field(False, description="Send `step`, `delta`, `reset` and `result` events.")


@router.post("/ask", response_model=Result)
async def ask(query: Ask, gateway: Gateway, caller: Asker) -> Result | StreamingResponse:
    """A cited answer, or an abstention."""
    if not query.stream:
        return await gateway.ask(query, allowed=caller.allowed)
    sent = ""

    def encode(event: Event) -> bytes:
        nonlocal sent
        if isinstance(event, Step | Result):
            return server_event(event, type(event).__name__.lower())
        before, sent = sent, event.text
        reset = b"" if sent.startswith(before) else server_event({}, "reset")
        return reset + server_event({"text": sent.removeprefix(before)}, "delta")

    return await event_stream(gateway.stream(query, allowed=caller.allowed), encode)


@router.post("/retrieve")
async def retrieve(query: Query, gateway: Gateway, caller: Asker) -> Result:
    """Graded, refined evidence, with no answer written."""
    return await gateway.retrieve(query, allowed=caller.allowed)


@router.post("/route")
async def route(query: Query, gateway: Gateway, caller: Asker) -> Routing:
    """The classifier alone."""
    return await gateway.route(query)


@router.get("/kb")
async def knowledge_bases(gateway: Gateway, caller: Asker) -> dict[str, list[str]]:
    """The knowledge bases that the caller may use."""
    return {"knowledge_bases": list(await gateway.knowledge_bases(caller.allowed))}
