"""The corrective stage: retrieve, evaluate, and rewrite and retry while the policy allows."""

import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from cragway.config.policy import Policy, Route, Thresholds
from cragway.config.tracing import stage
from cragway.crag.evaluator import Evaluator, Grade, Pair
from cragway.crag.judge import Judge
from cragway.crag.rewrite import Rewriter
from cragway.crag.verdict import VERDICTS, Verdict, verdict
from cragway.knowledge.documents import Passage
from cragway.models.chat import Budget

Action = Literal["refine", "rewrite", "hop", "web", "abstain"]

CANDIDATES = 8
REWRITTEN = 6  # Candidates for a retry's new query, beside the first query's next ones.
FIRST_LOOK = 4  # Graded first; the rest only if none of these is beyond doubt.
BEYOND_DOUBT = 0.9


@dataclass(frozen=True)
class Lookup:
    text: str
    limit: int = CANDIDATES
    name: str = ""
    mentioned_in: Passage | None = None
    """Only passages whose heading this one names."""


Retrieve = Callable[[Lookup], Awaitable[list[Passage]]]


@dataclass(frozen=True)
class Need:
    """What one hop seeks, and where to look."""

    question: str
    lookups: Sequence[Lookup]
    hop: int = 1
    chain: tuple[Grade, ...] = ()
    """The links that earlier hops found."""
    carried: tuple[Passage, ...] = ()
    """Passages from earlier hops, to grade again in the light of the chain."""

    def links_to(self, passage: Passage) -> list[Grade]:
        """The chain as it bears on a passage: a link that names it does so with that strip."""
        links = []
        for link in self.chain:
            naming = link.passage.strips_naming(passage)
            if link.passage != passage:
                keep = not naming or link.link_strip in naming
                links.append(link if keep else replace(link, link_strip=naming[0]))
        return links

    def pair(self, passage: Passage) -> Pair:
        return Pair(self.question, passage, tuple(link.fact for link in self.links_to(passage)))


@dataclass(frozen=True)
class Finding:
    """A hop's grades so far, best first, and the attempt that last added to them."""

    need: Need
    grades: tuple[Grade, ...]
    verdict: Verdict
    query: str
    source: str
    ms: float
    suggestion: str = ""
    judged: bool = False

    @property
    def confidence(self) -> float:
        return self.grades[0].confidence if self.grades else 0.0


@dataclass(frozen=True)
class Step:
    query: str
    source: str
    verdict: Verdict
    confidence: float
    action: Action
    ms: int
    hop: int
    evaluator: str
    thresholds: tuple[float, float] | None = None
    """The `correct` and `incorrect` that the confidence was held against."""


@dataclass
class Stage:
    """One request's corrective stage."""

    retrieve: Retrieve
    evaluator: Evaluator
    judge: Judge | None
    rewriter: Rewriter
    policies: dict[str, Policy]
    policy: Policy
    """The strictest of `policies`, for what is not one knowledge base's to decide."""
    budget: Budget
    on_step: Callable[[Step], None]
    routes: tuple[Route, ...]

    @property
    def source(self) -> str:
        return ",".join(self.policies)

    def policy_of(self, passage: Passage) -> Policy:
        return self.policies.get(passage.kb or "", self.policy)

    def thresholds(self, grade: Grade | None) -> Thresholds:
        return (self.policy_of(grade.passage) if grade else self.policy).thresholds_for(
            *self.routes
        )

    def verdict(self, grade: Grade) -> Verdict:
        return verdict(grade.confidence, self.thresholds(grade))

    async def seek(
        self,
        need: Need,
        leads_on: Callable[[Finding], bool] = lambda _: False,
        first: Finding | None = None,
    ) -> Finding:
        """One hop, whose `first` attempt may have been made already.

        The caller records the last attempt, knowing what comes next.
        """
        with stage("hop", self.source, {"cragway.hop": need.hop}):
            finding, tried = first or await self.attempt(need, need.lookups), {need.lookups[0].text}
            while not leads_on(finding):
                finding = await self.settle(finding)
                if finding.verdict == "correct" or not self._may_rewrite():
                    break
                self.budget.rewrites += 1
                with stage("rewrite", self.source):
                    query = finding.suggestion or await self.rewriter.rewrite(need.lookups[0].text)
                if query in tried:
                    break
                tried.add(query)
                self.record(finding, "rewrite")
                # The first search's next passages are as likely to answer as a local rewrite's.
                lookups = [Lookup(query, REWRITTEN), need.lookups[0]]
                before, finding = finding, await self.attempt(need, lookups, finding)
                if len(finding.grades) == len(before.grades):
                    break
            return finding if leads_on(finding) else await self.settle(finding)

    def _may_rewrite(self) -> bool:
        return self.budget.rewrites < self.policy.max_rewrites and self.budget.seconds > 0

    async def attempt(
        self, need: Need, lookups: Sequence[Lookup], before: Finding | None = None
    ) -> Finding:
        """Retrieve passages that this hop has not seen, and grade them."""
        started = time.perf_counter()
        earlier = before.grades if before else ()
        seen = {grade.passage for grade in earlier}
        known = seen | {link.passage for link in need.chain}
        passages = [passage for passage in need.carried if passage not in seen]
        for lookup in lookups:
            found = await self.retrieve(replace(lookup, limit=lookup.limit + len(known)))
            passages += [passage for passage in found if passage not in known][: lookup.limit]
        grades = await self.grade(need, list(dict.fromkeys(passages)))
        fresh = lookups[:1] if before else lookups
        query = " | ".join(lookup.text for lookup in fresh if not lookup.mentioned_in)
        finding = self.conclude(need, [*earlier, *grades], query, self.source, started)
        if before and finding.grades[:1] == before.grades[:1]:  # Nothing better for a judge to see.
            return replace(finding, judged=before.judged)
        return finding

    async def grade(self, need: Need, passages: Sequence[Passage]) -> list[Grade]:
        pairs = [need.pair(passage) for passage in passages]
        # A multi-hop question needs every candidate's links, so there is no stopping early.
        cut = len(pairs) if "multi" in self.routes else FIRST_LOOK
        with stage("evaluate", self.source, {"cragway.evaluator": self.evaluator.identity}) as span:
            grades = await self.evaluator.grade(pairs[:cut])
            if not any(
                g.confidence >= BEYOND_DOUBT and self.verdict(g) == "correct" for g in grades
            ):
                grades += await self.evaluator.grade(pairs[cut:])
            best = max(grades, key=lambda grade: grade.confidence, default=None)
            span.set_attributes(self.describe(best) | {"cragway.passages": len(grades)})
        return grades

    def conclude(
        self, need: Need, grades: Sequence[Grade], query: str, source: str, started: float
    ) -> Finding:
        ranked = sorted(
            grades, key=lambda g: (-VERDICTS.index(self.verdict(g)), -g.confidence, -g.relevance)
        )
        ms = (time.perf_counter() - started) * 1000
        outcome = self.verdict(ranked[0]) if ranked else "incorrect"
        return Finding(need, tuple(ranked), outcome, query, source, ms)

    async def settle(self, finding: Finding, *, insist: bool = False) -> Finding:
        """Let the judge rule, if there is one and the policy calls for it."""
        if not self.judge or finding.judged or not finding.grades:
            return finding
        mode = self.policy_of(finding.grades[0].passage).judge.mode
        if mode == "never" or not (mode == "always" or insist or finding.verdict == "ambiguous"):
            return finding
        started = time.perf_counter() - finding.ms / 1000
        grades = [g for g in finding.grades if self.policy_of(g.passage).judge.mode != "never"]
        ruling = await self.judge.rule(grades, [link.fact for link in finding.need.chain])
        if ruling is None:
            return replace(finding, judged=True)
        grades = [*ruling.grades, *(grade for grade in finding.grades if grade not in grades)]
        ruled = self.conclude(finding.need, grades, finding.query, finding.source, started)
        return replace(ruled, suggestion=ruling.query[:500], judged=True)

    def record(self, finding: Finding, action: Action, link: Grade | None = None) -> None:
        """A hop that sought a link is graded on that link."""
        best = link or next(iter(finding.grades), None)
        confidence = link.link if link else finding.confidence
        held = self.thresholds(best)
        outcome = verdict(confidence, held) if link else finding.verdict
        evaluator = best.evaluator if best else self.evaluator.identity
        ms, hop = round(finding.ms), finding.need.hop
        query, source, pair = finding.query, finding.source, (held.correct, held.incorrect)
        self.on_step(Step(query, source, outcome, confidence, action, ms, hop, evaluator, pair))

    def describe(self, grade: Grade | None) -> dict[str, str | float]:
        thresholds = self.thresholds(grade)
        return {
            "cragway.verdict": self.verdict(grade) if grade else "incorrect",
            "cragway.confidence": grade.confidence if grade else 0.0,
            "cragway.thresholds.correct": thresholds.correct,
            "cragway.thresholds.incorrect": thresholds.incorrect,
        }
