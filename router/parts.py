"""The one place that builds the object graph from settings. Models load when first needed."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import cached_property
from typing import Generic, TypeVar

from pydantic import SecretStr

from cragway.classifier import model as classifier
from cragway.config.centre import Centre
from cragway.config.settings import DecisionSettings, Settings
from cragway.config.sources import open_source
from cragway.crag import evaluator
from cragway.crag.remote import RemoteEvaluator
from cragway.knowledge.bindings import DEFAULT_CONNECTION
from cragway.knowledge.cluster import Cluster
from cragway.knowledge.library import Library
from cragway.knowledge.stores import Stores
from cragway.knowledge.web import WebSearch, web_search
from cragway.models.chat import ChatModel
from cragway.models.embedder import Embedder, LocalEmbedder
from cragway.models.encoder import load_encoder
from cragway.models.remote import RemoteEmbedder, Service
from cragway.models.tensors import load_tensors
from cragway.router.decisions.elastic import ElasticLedger
from cragway.router.decisions.embedded import EmbeddedLedger
from cragway.router.decisions.ledger import Ledger
from cragway.router.decisions.log import DecisionLog

Part = TypeVar("Part")


class Lazy(Generic[Part]):
    """Made once. A failure is not kept, so the next call tries again."""

    def __init__(self, make: Callable[[], Awaitable[Part]]) -> None:
        self._make = make
        self._made: list[Part] = []
        self._lock = asyncio.Lock()

    async def __call__(self) -> Part:
        async with self._lock:
            if not self._made:
                self._made.append(await self._make())
        return self._made[0]


@dataclass(frozen=True)
class Llm:
    writer: ChatModel
    judge: ChatModel
    judge_identity: str


class Parts:
    def __init__(self, settings: Settings, library: Library | None = None) -> None:
        """With a `library`, that is the only place where knowledge bases are."""
        self.settings = settings
        self.centre = Centre(open_source(settings))
        self.embedder: Lazy[Embedder] = Lazy(self._embedder)
        self.classifier = Lazy(self._classifier)
        self.evaluator: Lazy[evaluator.Evaluator] = Lazy(self._evaluator)
        self.stores = (
            Stores(library, self.embedder)
            if library
            else Stores.configured(settings, self.centre.source, self.embedder)
        )
        self.start = Lazy(self.centre.source.start)
        self._opened = AsyncExitStack()
        self._opened.push_async_callback(self.centre.source.close)
        self._opened.push_async_callback(self.stores.close)
        # One-off questions to a folder are nobody's traffic.
        kept = DecisionSettings(enabled=False) if library else settings.decisions
        self.decisions = DecisionLog(self._ledger(), kept)
        self._opened.push_async_callback(self.decisions.close)
        self._loading = asyncio.Lock()

    async def load(self) -> None:
        """Everything that the first question would otherwise wait for."""
        await self.classifier()
        await self.evaluator()
        _ = self.llm, self.web

    async def close(self) -> None:
        await self._opened.aclose()

    @cached_property
    def llm(self) -> Llm | None:
        if not (settings := self.settings.llm):
            return None
        import httpx2

        from cragway.models.openai_chat import OpenAIChat  # LangChain takes a second to import.

        client = httpx2.AsyncClient()
        self._opened.push_async_callback(client.aclose)
        judge = settings.judge_model or settings.model
        return Llm(
            OpenAIChat(settings, settings.model, client),
            OpenAIChat(settings, judge, client),
            f"judge:{judge}",
        )

    @cached_property
    def web(self) -> WebSearch | None:
        if not (web := self.settings.web):
            return None
        return web_search(web, self._service(web.provider, web.api_key, web.timeout))

    def _ledger(self) -> Ledger:
        if not self.settings.elasticsearch:
            return EmbeddedLedger(self.settings.home / "decisions")
        # With sockets of its own, so that a slow log takes none from the searches.
        cluster = Cluster(DEFAULT_CONNECTION, self.settings.elasticsearch)
        self._opened.push_async_callback(cluster.close)
        return ElasticLedger(cluster)

    def _service(self, name: str, key: SecretStr | None, timeout: float) -> Service:
        service = Service(name, key, timeout)
        self._opened.push_async_callback(service.close)
        return service

    async def local_embedder(self, name: str) -> Embedder:
        async with self._loading:  # One at a time, so that a shared tokenizer loads once.
            return LocalEmbedder(await asyncio.to_thread(load_encoder, name, self.settings.cache))

    async def _embedder(self) -> Embedder:
        if server := self.settings.remote_embedder:
            service = self._service("the embedding server", server.api_key, server.timeout)
            return await RemoteEmbedder.connect(server, service)
        return await self.local_embedder(self.settings.embedder)

    async def _classifier(self) -> classifier.Classifier:
        """It keeps the embedder that it was trained with, whichever the indexes use."""
        path = self.settings.classifier or classifier.SHIPPED
        weights, about = load_tensors(path, classifier.FORMAT)
        return classifier.Classifier(weights, await self.local_embedder(about["embedder"]))

    async def _evaluator(self) -> evaluator.Evaluator:
        if server := self.settings.remote_evaluator:
            return RemoteEvaluator(
                server, self._service("the rerank server", server.api_key, server.timeout)
            )
        path = self.settings.evaluator or evaluator.SHIPPED
        async with self._loading:
            return await asyncio.to_thread(evaluator.LocalEvaluator.load, path, self.settings.cache)
