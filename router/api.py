"""The Python API. The command line and the server are built on it."""

import asyncio
import hashlib
import re
from collections.abc import AsyncGenerator, Coroutine, Sequence
from pathlib import Path
from threading import Thread
from typing import Any, Self, TypeVar

from pydantic import ValidationError

from cragway.classifier.model import Routing
from cragway.config.errors import InvalidInputError, describe
from cragway.config.settings import Settings, load_settings
from cragway.knowledge.ingest import IngestReport, Progress
from cragway.knowledge.library import Library
from cragway.router import engine
from cragway.router.access import Allowed, usable
from cragway.router.contract import Draft, Event, Query, Result
from cragway.router.parts import Parts

Value = TypeVar("Value")


def as_query(question: str | Query, **options: Any) -> Query:
    try:
        return question if isinstance(question, Query) else Query(question=question, **options)
    except ValidationError as error:
        raise InvalidInputError(describe(error.errors())) from None


class AsyncCragway:
    """`options` are the other fields of `Query`: `kb`, `history`, `filter` and `web`."""

    def __init__(self, settings: Settings | None = None, library: Library | None = None) -> None:
        self.parts = Parts(settings or load_settings(), library)

    @classmethod
    def for_folder(cls, path: Path, settings: Settings) -> tuple[Self, str]:
        """A private index of one folder or file, which no server lists, and its name."""
        path = path.expanduser().resolve()
        library = Library(settings.home / "folders" / hashlib.sha256(bytes(path)).hexdigest()[:16])
        return cls(settings, library), re.sub(r"\W+", "-", path.stem)[:64].strip("-") or "docs"

    async def ask(
        self, question: str | Query, *, allowed: Allowed = None, **options: Any
    ) -> Result:
        return await engine.answer(self.parts, as_query(question, **options), allowed)

    async def retrieve(
        self, question: str | Query, *, allowed: Allowed = None, **options: Any
    ) -> Result:
        """Graded, refined evidence, with no answer written."""
        return await engine.answer(self.parts, as_query(question, **options), allowed, write=False)

    async def route(self, question: str | Query) -> Routing:
        return await (await self.parts.classifier()).classify(as_query(question).question)

    async def stream(
        self, question: str | Query, *, allowed: Allowed = None, **options: Any
    ) -> AsyncGenerator[Event, None]:
        """Steps and drafts as they happen, then the result. Closing the stream cancels the work."""
        events: asyncio.Queue[Event | None] = asyncio.Queue()
        query, draft = as_query(question, **options), Draft("")
        work = asyncio.create_task(
            engine.answer(self.parts, query, allowed, listener=events.put_nowait)
        )
        work.add_done_callback(lambda _: events.put_nowait(None))
        try:
            while event := await events.get():
                if event != draft:
                    yield event
                draft = event if isinstance(event, Draft) else draft
            result = await work
            if result.answer != draft.text:
                yield Draft(result.answer)
            yield result
        finally:
            work.cancel()

    async def ingest(
        self,
        kb: str,
        *paths: Path | str,
        prune: bool = False,
        progress: Progress = lambda done, total: None,
    ) -> IngestReport:
        await self.parts.start()
        snapshot, roots = self.parts.centre.snapshot(), [Path(path) for path in paths]
        # A server's model is always checked: that loads nothing, and it may have a local's name.
        name = "" if self.parts.settings.remote_embedder else self.parts.settings.embedder
        return await self.parts.stores.ingest(
            kb, snapshot, roots, prune=prune, progress=progress, embedder_name=name
        )

    async def knowledge_bases(self, allowed: Allowed = None) -> Sequence[str]:
        await self.parts.start()
        return await usable(self.parts.stores, self.parts.centre.snapshot(), allowed)

    async def close(self) -> None:
        await self.parts.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.close()


class Cragway:
    """`AsyncCragway` on a thread of its own, so it also works inside a running event loop."""

    def __init__(self, settings: Settings | None = None) -> None:
        self._inner = AsyncCragway(settings)
        self._loop = asyncio.new_event_loop()
        self._thread = Thread(target=self._loop.run_forever, name="cragway", daemon=True)
        self._thread.start()

    def ask(self, question: str | Query, **options: Any) -> Result:
        return self._run(self._inner.ask(question, **options))

    def retrieve(self, question: str | Query, **options: Any) -> Result:
        return self._run(self._inner.retrieve(question, **options))

    def route(self, question: str | Query) -> Routing:
        return self._run(self._inner.route(question))

    def ingest(self, kb: str, *paths: Path | str, prune: bool = False) -> IngestReport:
        return self._run(self._inner.ingest(kb, *paths, prune=prune))

    def knowledge_bases(self) -> Sequence[str]:
        return self._run(self._inner.knowledge_bases())

    def close(self) -> None:
        if not self._loop.is_closed():
            self._run(self._inner.close())
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _run(self, work: Coroutine[Any, Any, Value]) -> Value:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()
