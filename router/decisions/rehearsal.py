"""The real engine on labelled questions under many thresholds, with each attempt made once.

There is no LLM and no web, and nothing is logged.
"""

import asyncio
import time
from bisect import bisect_left
from collections.abc import Awaitable, Callable, Hashable, Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray
from opentelemetry import trace

from cragway.classifier.model import Routing
from cragway.config.centre import Snapshot
from cragway.config.policy import RETRIEVING, Layer, Policy, Route, flatten, merge
from cragway.crag.evaluator import Grade, Pair
from cragway.knowledge.documents import Passage
from cragway.knowledge.editions import Editions
from cragway.knowledge.store import Search
from cragway.models.chat import Budget
from cragway.models.embedder import Embedded
from cragway.models.tensors import Floats
from cragway.router.access import Coverage, cover
from cragway.router.decisions.labels import Label
from cragway.router.decisions.log import UNTRACED
from cragway.router.engine import Request
from cragway.router.parts import Parts

Value = TypeVar("Value")
Flags = NDArray[np.bool_]
AT_ONCE = 4  # Keeps the cores busy while a question searches.


@dataclass(frozen=True)
class Bars:
    """Each route's `correct` and `incorrect`."""

    single: tuple[float, float]
    multi: tuple[float, float]

    @classmethod
    def of(cls, policy: Policy) -> "Bars":
        single, multi = (policy.thresholds_for(route) for route in RETRIEVING)
        return cls((single.correct, single.incorrect), (multi.correct, multi.incorrect))

    def on(self, route: Route) -> tuple[float, float]:
        return self.multi if route == "multi" else self.single

    def but(self, route: Route, correct: float, incorrect: float) -> "Bars":
        return replace(self, **{str(route): (correct, incorrect)})

    def layer(self) -> Layer:
        return {
            f"routes.{route}.thresholds.{name}": value
            for route in RETRIEVING
            for name, value in zip(("correct", "incorrect"), self.on(route), strict=True)
        }


@dataclass(frozen=True)
class Outcomes:
    """One flag for each question."""

    correct: Flags
    abstained: Flags
    right: Flags
    """The evidence is known to hold the answer."""
    wrong: Flags
    """It is known not to."""


class _Memo:
    """Stands in for the classifier, embedder, stores and evaluator, for one question."""

    fingerprint = "memo"

    def __init__(self, parts: Parts, kb: str, snapshot: Snapshot, identity: str) -> None:
        self.identity = identity
        self.seen: set[float] = set()
        self._parts, self._kb, self._snapshot = parts, kb, snapshot
        self._kept: dict[Hashable, Any] = {}
        self._grades: dict[Pair, Grade] = {}

    def parts(self) -> Parts:
        async def itself() -> _Memo:
            return self

        parts = cast(Any, copy(self._parts))
        parts.llm = parts.web = None
        parts.classifier = parts.embedder = parts.evaluator = itself
        parts.stores = self
        return cast(Parts, parts)

    async def _once(self, key: Hashable, make: Callable[[], Awaitable[Value]]) -> Value:
        if key not in self._kept:
            self._kept[key] = await make()
        return cast(Value, self._kept[key])

    async def open(self, name: str, snapshot: Snapshot) -> "_Memo":
        return self

    async def classify(self, question: str, embedded: Embedded) -> Routing:
        classifier = await self._parts.classifier()
        return await self._once(
            ("route", question), lambda: classifier.classify(question, embedded)
        )

    async def embed(self, texts: Sequence[str]) -> Floats:
        embedder = await self._parts.embedder()
        return await self._once(("vectors", *texts), lambda: embedder.embed(texts))

    async def editions(self) -> Editions:
        async def read() -> Editions:
            return await (await self._parts.stores.open(self._kb, self._snapshot)).editions()

        return await self._once("editions", read)

    async def search(self, search: Search) -> list[Passage]:
        async def read() -> list[Passage]:
            return await (await self._parts.stores.open(self._kb, self._snapshot)).search(search)

        return await self._once(("search", search.text, search.name, search.limit), read)

    async def grade(self, pairs: Sequence[Pair]) -> list[Grade]:
        if new := [pair for pair in pairs if pair not in self._grades]:
            grades = await (await self._parts.evaluator()).grade(new)
            self._grades.update(zip(new, grades, strict=True))
        grades = [self._grades[pair] for pair in pairs]
        self.seen.update(value for grade in grades for value in (grade.confidence, grade.link))
        return grades


@dataclass(frozen=True)
class _Run:
    """The engine meets a threshold only in `verdict`, so a run stands for all thresholds that
    fall between the same two of the confidences that it saw."""

    routes: tuple[Route, ...]
    seen: list[float]
    bars: Bars
    flags: tuple[bool, ...]

    def stands_for(self, bars: Bars) -> bool:
        return all(
            one == other or bisect_left(self.seen, one) == bisect_left(self.seen, other)
            for route in self.routes
            for one, other in zip(self.bars.on(route), bars.on(route), strict=True)
        )


class Rehearsal:
    def __init__(
        self,
        parts: Parts,
        snapshot: Snapshot,
        cases: Sequence[tuple[str, Label]],
        coverages: dict[str, Coverage],
        evaluator: str,
    ) -> None:
        self.evaluator = evaluator
        self.answerable: Flags = np.array([label.answerable for _, label in cases], bool)
        self._snapshot, self._cases, self._coverages = snapshot, cases, coverages
        self._memos = [_Memo(parts, kb, snapshot, evaluator) for kb, _ in cases]
        self._runs: list[list[_Run]] = [[] for _ in cases]
        self._outcomes: dict[Bars, Outcomes] = {}

    @classmethod
    async def prepare(
        cls, parts: Parts, snapshot: Snapshot, cases: Sequence[tuple[str, Label]]
    ) -> "Rehearsal":
        """Each case is a knowledge base and a question for it."""
        names = {kb for kb, _ in cases}
        coverages = {kb: await cover(parts.stores, snapshot, [kb], None) for kb in names}
        return cls(parts, snapshot, cases, coverages, (await parts.evaluator()).identity)

    async def starting_on(self, route: Route, bars: Bars) -> Flags:
        """The classifier's choice, which no threshold changes."""
        await self.under(bars)
        return np.array([runs[0].routes[:1] == (route,) for runs in self._runs], bool)

    async def under(self, bars: Bars) -> Outcomes:
        if bars not in self._outcomes:
            found = [next((r for r in runs if r.stands_for(bars)), None) for runs in self._runs]
            coverages = {kb: self._coverage(kb, bars) for kb in self._coverages}
            todo = (place for place, run in enumerate(found) if not run)

            async def work() -> None:
                for place in todo:
                    found[place] = await self._run(place, bars, coverages)

            with trace.use_span(UNTRACED):
                workers = [asyncio.create_task(work()) for _ in range(AT_ONCE)]
            try:
                await asyncio.gather(*workers)
            finally:
                for worker in workers:
                    worker.cancel()
            table = np.array([run.flags for run in found if run], bool).reshape(-1, 4)
            self._outcomes[bars] = Outcomes(*table.T)
        return self._outcomes[bars]

    def _coverage(self, kb: str, bars: Bars) -> Coverage:
        in_force = self._coverages[kb].policies[kb]
        values = dict(flatten(in_force.policy.model_dump())) | bars.layer()
        policy = merge([("rehearsal", {p: v for p, v in values.items() if ".tuned." not in p})])[0]
        return Coverage({kb: replace(in_force, policy=policy)}, policy, [])

    async def _run(self, place: int, bars: Bars, coverages: dict[str, Coverage]) -> _Run:
        (kb, label), memo = self._cases[place], self._memos[place]
        parts, query = memo.parts(), label.query.model_copy(update={"kb": kb})
        memo.seen.clear()
        budget = Budget(time.monotonic() + parts.settings.deadline)
        request = Request(parts, query, self._snapshot, coverages[kb], budget, True, None)
        result = await request.run()
        held = label.borne_out(result)
        flags = (result.verdict == "correct", not result.evidence, held is True, held is False)
        routes = request.course.stage.routes if request.course else ()
        self._runs[place].append(run := _Run(routes, sorted(memo.seen), bars, flags))
        return run
