"""OpenAI's chat API. A knowledge base is a model."""

import time
from dataclasses import dataclass, field
from typing import Annotated, Any
from uuid import uuid4

from fastapi import APIRouter, Response
from pydantic import BaseModel, Field
from pydantic_core import to_json

from cragway.config.errors import InvalidInputError
from cragway.crag.stage import Step
from cragway.gateway.http.chores import do_chore, find_chore
from cragway.gateway.http.context import Asker, Gateway, event_stream, require_kb, server_event
from cragway.gateway.http.markup import inert
from cragway.models.chat import Usage
from cragway.router import Draft, Query, Result
from cragway.router.api import as_query
from cragway.router.contract import MAX_TURN_CHARS, MAX_TURNS, Event
from cragway.router.display import footer
from cragway.router.phrases import say

router = APIRouter(prefix="/v1", tags=["OpenAI"])

AUTO = "cragway:auto"  # No knowledge base's name holds a colon.


class Part(BaseModel):
    """Images, audio and files have no text."""

    text: str | None = None


class ChatMessage(BaseModel):
    role: str
    content: str | Annotated[list[Part | str], Field(fail_fast=True)] | None = None

    @property
    def text(self) -> str:
        parts = self.content if isinstance(self.content, list) else [self.content]
        texts = (part.text if isinstance(part, Part) else part for part in parts)
        # A JavaScript client that shortens a message can leave half an emoji in it.
        return "\n".join(filter(None, texts)).encode(errors="replace").decode()


class StreamOptions(BaseModel):
    include_usage: bool | None = None


class ChatRequest(BaseModel):
    """Other fields, such as `temperature` and `tools`, are accepted and have no effect."""

    model: str = Field(max_length=200, description=f"A knowledge base, or `{AUTO}`.")
    messages: Annotated[list[ChatMessage], Field(fail_fast=True)]
    stream: bool | None = None
    stream_options: StreamOptions | None = None

    def conversation(self) -> list[ChatMessage]:
        """What the user and the assistant said, up to the user's last message."""
        turns = [turn for turn in self.messages if turn.role in ("user", "assistant")]
        while turns and turns[-1].role != "user":
            turns.pop()
        if not turns or not turns[-1].text.strip():
            raise InvalidInputError("messages: the last message from the user must hold text")
        return turns

    def query(self) -> Query:
        *earlier, last = self.conversation()
        history = [{"role": t.role, "content": t.text[:MAX_TURN_CHARS]} for t in earlier if t.text]
        return as_query(
            last.text,
            kb=None if self.model == AUTO else self.model,
            history=history[-MAX_TURNS:],
            # Open WebUI wraps a question in this way together with passages of attached files.
            web=not last.text.lstrip().startswith("### Task:"),
        )


@dataclass
class Completion:
    """One reply, whole or in chunks."""

    request: ChatRequest
    id: str = field(default_factory=lambda: f"chatcmpl-{uuid4().hex}")
    created: int = field(default_factory=lambda: int(time.time()))

    def whole(self, text: str, usage: Usage, result: Result | None = None) -> Response:
        if self.request.stream:
            chunks = self.start() + self.delta(text) + self.end(usage, result)
            return Response(chunks, media_type="text/event-stream")
        message = {"role": "assistant", "content": text}
        choice = {"index": 0, "message": message, "finish_reason": "stop"}
        body = self._body("chat.completion", [choice], usage=_counts(usage), cragway=result)
        return Response(to_json(body), media_type="application/json")

    def start(self) -> bytes:
        return self._chunk({"role": "assistant", "content": ""})

    def delta(self, text: str) -> bytes:
        return self._chunk({"content": text}) if text else b""

    def end(self, usage: Usage, result: Result | None) -> bytes:
        chunks = self._chunk({}, "stop", cragway=result)
        if (options := self.request.stream_options) and options.include_usage:
            chunks += server_event(self._body("chat.completion.chunk", [], usage=_counts(usage)))
        return chunks + b"data: [DONE]\n\n"

    def _chunk(self, delta: dict[str, str], finish: str | None = None, **more: Any) -> bytes:
        choice = {"index": 0, "delta": delta, "finish_reason": finish}
        return server_event(self._body("chat.completion.chunk", [choice], **more))

    def _body(self, kind: str, choices: list[Any], **more: Any) -> dict[str, Any]:
        head = {"id": self.id, "object": kind, "created": self.created, "model": self.request.model}
        return head | {"choices": choices} | more


def _counts(usage: Usage) -> dict[str, int]:
    return {
        "prompt_tokens": usage.prompt_tokens,
        "completion_tokens": usage.completion_tokens,
        "total_tokens": usage.prompt_tokens + usage.completion_tokens,
    }


def _content(result: Result, question: str) -> str:
    return inert(result.answer + footer(result, question)) if result.steps else result.answer


@dataclass
class Chunks:
    """The engine's events as a completion's chunks."""

    completion: Completion
    question: str
    started: bool = False
    retrieved: bool = False
    sent: str = ""

    def __call__(self, event: Event) -> bytes:
        chunks = b"" if self.started else self.completion.start()
        self.started = True
        self.retrieved |= isinstance(event, Step)
        if isinstance(event, Draft):
            text = inert(event.text) if self.retrieved else event.text
            return chunks + self.completion.delta(self._added(text))
        if isinstance(event, Result):
            chunks += self.completion.delta(self._added(_content(event, self.question)))
            return chunks + self.completion.end(event.usage, event)
        return chunks

    def _added(self, draft: str) -> str:
        before, self.sent = self.sent, draft
        if draft.startswith(before):
            return draft.removeprefix(before)
        # This API cannot take text back.
        return f"\n\n{say('restart', self.question)}\n\n{draft}"


@router.post("/chat/completions")
async def complete(request: ChatRequest, gateway: Gateway, caller: Asker) -> Response:
    """A cited answer with its sources in the text. The field `cragway` has the whole result."""
    completion, question = Completion(request), request.conversation()[-1].text
    system = next((turn.text for turn in request.messages if turn.role == "system"), "")
    if chore := find_chore(system, question):
        await model(request.model, gateway, caller)
        return completion.whole(*await do_chore(gateway.parts, chore))
    if request.stream:
        events = gateway.stream(request.query(), allowed=caller.allowed)
        return await event_stream(events, Chunks(completion, question))
    result = await gateway.ask(request.query(), allowed=caller.allowed)
    return completion.whole(_content(result, question), result.usage, result)


class Model(BaseModel):
    id: str
    object: str = "model"
    created: int = 0
    owned_by: str = "cragway"


class Models(BaseModel):
    object: str = "list"
    data: list[Model]


@router.get("/models")
async def models(gateway: Gateway, caller: Asker) -> Models:
    """The caller's knowledge bases, after the model that chooses among them."""
    names = await gateway.knowledge_bases(caller.allowed)
    return Models(data=[Model(id=name) for name in (AUTO, *names)])


@router.get("/models/{name}")
async def model(name: str, gateway: Gateway, caller: Asker) -> Model:
    if name != AUTO:
        await require_kb(name, gateway, caller)
    return Model(id=name)
