"""A chat model as one request sees it: within a budget, and with reasoning left out."""

import asyncio
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import from_json

from cragway.config.errors import OutageError
from cragway.config.turns import aside, waited

Message = tuple[str, str]
"""A role and its text."""
OnText = Callable[[str], None]
"""Called with the whole visible reply so far."""
Shape = TypeVar("Shape", bound=BaseModel)

MAX_LLM_CALLS = 12


@dataclass
class Usage:
    llm_calls: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0


@dataclass
class Budget:
    """What one request has spent, and which parts failed it."""

    deadline: float
    rewrites: int = 0
    usage: Usage = field(default_factory=Usage)
    degraded: dict[str, None] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.deadline -= waited()  # The caller's wait began in the queue.

    @property
    def seconds(self) -> float:
        return self.deadline - time.monotonic()

    def degrade(self, part: str) -> None:
        self.degraded[part] = None


class UnreadableReplyError(OutageError):
    """The model is up, but this reply was of no use."""


class ChatModel(Protocol):
    async def complete(
        self, messages: Sequence[Message], usage: Usage, on_text: OnText | None = None
    ) -> str:
        """The whole reply. One that failed or was cut off is an `OutageError`."""


class Chat:
    """After one failure it refuses at once, so that a dead model costs a request one time-out."""

    def __init__(self, model: ChatModel, budget: Budget, part: str) -> None:
        self._model = model
        self._budget = budget
        self._part = part
        self._down = False

    async def text(self, messages: Sequence[Message], on_text: OnText | None = None) -> str | None:
        """None if there is no usable reply; the request's `degraded` then says so."""
        usage = self._budget.usage
        if not self._down and usage.llm_calls < MAX_LLM_CALLS:
            usage.llm_calls += 1
            try:
                async with aside(), asyncio.timeout(self._budget.seconds):
                    return await self._model.complete(messages, usage, on_text)
            except (OutageError, TimeoutError) as error:
                self._down = not isinstance(error, UnreadableReplyError)
        self.reject()
        return None

    async def json(self, messages: Sequence[Message], shape: type[Shape]) -> Shape | None:
        """Models wrap JSON in fences and remarks, so the outermost braces are what counts."""
        if (reply := await self.text(messages)) is None:
            return None
        try:
            return shape.model_validate(from_json(reply[reply.find("{") : reply.rfind("}") + 1]))
        except (ValueError, ValidationError):
            self.reject()
            return None

    def reject(self) -> None:
        self._budget.degrade(self._part)


def visible(reply: str) -> str:
    """A reply without its `<think>` text, which may lack either tag."""
    return reply.rpartition("</think>")[2].partition("<think>")[0].strip()
