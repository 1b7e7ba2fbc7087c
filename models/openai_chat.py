"""Any OpenAI-compatible endpoint, through LangChain."""

import asyncio
import logging
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import aclosing
from typing import cast
from urllib.parse import urlsplit

import httpx2
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_openai import ChatOpenAI
from opentelemetry.trace import SpanKind
from pydantic import SecretStr

from cragway.config.errors import OutageError
from cragway.config.settings import LlmSettings
from cragway.config.tracing import stage, trace_headers
from cragway.models.chat import Message, OnText, UnreadableReplyError, Usage, visible

log = logging.getLogger(__name__)

MAX_TOKENS = 4096  # Reasoning counts against it.
MAX_REPLY_CHARS = 100_000
MAX_REPLY_BYTES = 16_000_000  # A stream wraps each token in some hundred bytes.


class _Bounded(httpx2.AsyncByteStream):
    """The SDK would hold a body, or one line of a stream, whatever its size."""

    def __init__(self, inner: httpx2.AsyncByteStream) -> None:
        self._inner = inner

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async with aclosing(cast(AsyncGenerator[bytes, None], aiter(self._inner))) as chunks:
            async for chunk in chunks:
                if (size := size + len(chunk)) > MAX_REPLY_BYTES:
                    raise OverflowError
                yield chunk

    async def aclose(self) -> None:
        await self._inner.aclose()


async def _bound(reply: httpx2.Response) -> None:
    reply.stream = _Bounded(cast(httpx2.AsyncByteStream, reply.stream))


def _checked(text: str) -> str:
    """Half an emoji, which JSON can carry, could be neither sent on nor logged."""
    if len(text) > MAX_REPLY_CHARS:
        raise OverflowError
    text.encode()
    return text


class OpenAIChat:
    def __init__(self, settings: LlmSettings, model: str, client: httpx2.AsyncClient) -> None:
        self.name = model
        self._settings = settings
        self._opens_thinking = False
        client.event_hooks["response"] = [_bound]
        self._llm = ChatOpenAI(
            model=model,
            base_url=settings.base_url,
            # Without a key, the client would send OPENAI_API_KEY to whatever the base URL is.
            api_key=settings.api_key or SecretStr("none"),
            temperature=0,
            max_completion_tokens=MAX_TOKENS,
            timeout=settings.timeout,
            stream_chunk_timeout=settings.timeout,  # Keep-alive bytes are no progress.
            max_retries=0,  # The local path answers sooner than a retry would.
            stream_usage=True,
            use_responses_api=False,
            http_async_client=client,
        )

    async def complete(
        self, messages: Sequence[Message], usage: Usage, on_text: OnText | None = None
    ) -> str:
        attributes: dict[str, str | bool] = {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": "openai",
            "gen_ai.request.model": self.name,
            "gen_ai.request.stream": on_text is not None,
            "server.address": urlsplit(self._settings.base_url).hostname or "",
        }
        with stage("llm", "", attributes, title=f"chat {self.name}", kind=SpanKind.CLIENT) as span:
            try:
                if on_text:
                    reply = await self._stream(messages, on_text)
                else:
                    async with asyncio.timeout(self._settings.timeout):
                        reply = await self._llm.ainvoke(messages, extra_headers=trace_headers())
                    _checked(reply.text)
            except Exception as error:  # A reply of the wrong shape raises TypeError and the like.
                # The error's text may quote the prompt.
                cause = f"{type(error).__name__} {getattr(error, 'status_code', '')}".strip()
                log.warning("The model %s failed: %s", self.name, cause)
                raise OutageError(f"the model {self.name} failed: {cause}") from None
            if counts := reply.usage_metadata:
                usage.prompt_tokens += counts["input_tokens"]
                usage.completion_tokens += counts["output_tokens"]
                span.set_attribute("gen_ai.usage.input_tokens", counts["input_tokens"])
                span.set_attribute("gen_ai.usage.output_tokens", counts["output_tokens"])
            finish = reply.response_metadata.get("finish_reason")
            span.set_attribute("gen_ai.response.finish_reasons", [str(finish)])
            if finish and "</think>" in reply.text and "<think>" not in reply.text:
                self._opens_thinking = True
            # A stream that ends early but cleanly raises nothing, and has no finish reason.
            if finish in ("length", "content_filter") or (on_text and not finish):
                raise UnreadableReplyError(f"the reply of {self.name} was cut off")
            if not visible(reply.text):
                raise UnreadableReplyError(f"the reply of {self.name} was empty")
            return visible(reply.text)

    async def _stream(self, messages: Sequence[Message], on_text: OnText) -> AIMessage:
        text, last = "", AIMessageChunk(content="")
        stream = self._llm.astream(messages, extra_headers=trace_headers())
        async with aclosing(cast(AsyncGenerator[AIMessageChunk, None], stream)) as chunks:
            async for chunk in chunks:
                text = _checked(text + chunk.text)
                last.usage_metadata = chunk.usage_metadata or last.usage_metadata
                last.response_metadata |= chunk.response_metadata
                # Some chat templates open <think> themselves, so only its end is ever seen.
                if "</think>" in text or not self._opens_thinking:
                    on_text(visible(text))
        return last.model_copy(update={"content": text})
