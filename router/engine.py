"""One question, from start to finish."""

import logging
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cache
from uuid import uuid4

from cragway.config import tracing
from cragway.config.centre import Snapshot
from cragway.config.errors import CragwayError, UnknownKnowledgeBaseError
from cragway.config.policy import Route
from cragway.crag.judge import Judge
from cragway.crag.rewrite import Rewriter
from cragway.crag.stage import BEYOND_DOUBT, Finding, Lookup, Need, Stage, Step
from cragway.crag.verdict import VERDICTS
from cragway.models.chat import Budget, Chat
from cragway.models.embedder import Embedded
from cragway.router import hops, metrics, plan, writer
from cragway.router.access import Allowed, Coverage, cover
from cragway.router.contract import Draft, Listener, Query, Reason, Result
from cragway.router.decisions.capture import Course, capture
from cragway.router.evidence import considered, support
from cragway.router.parts import Parts
from cragway.router.phrases import greeting, say
from cragway.router.scope import Scope
from cragway.router.web import WebFallback

log = logging.getLogger(__name__)


async def answer(
    parts: Parts,
    query: Query,
    allowed: Allowed = None,
    *,
    write: bool = True,
    listener: Listener | None = None,
    logged: bool = True,
) -> Result:
    """Without `write` the result has evidence but no answer, and the direct path is closed to a
    caller who named a knowledge base."""
    await parts.start()
    snapshot = parts.centre.snapshot()
    coverage = await cover(parts.stores, snapshot, query.named, allowed)
    await parts.load()
    with tracing.stage(
        "request", ",".join(query.named), title="ask" if write else "retrieve"
    ) as span:
        budget = Budget(time.monotonic() + parts.settings.deadline)
        request = Request(parts, query, snapshot, coverage, budget, write, listener)
        result = await request.run()
        metrics.record(span, result, query.question if parts.settings.trace_content else None)
    if logged:
        parts.decisions.add(lambda: capture(query, coverage, result, request.course))
    return result


@cache  # So that it is said once.
def _warn_of_tuning(kb: str, evaluator: str) -> None:
    log.warning(
        "The thresholds of %s were tuned with another evaluator than %s; run `cragway tune` again",
        kb,
        evaluator,
    )


@dataclass
class Request:
    parts: Parts
    query: Query
    snapshot: Snapshot
    coverage: Coverage
    budget: Budget
    write: bool
    listener: Listener | None
    steps: list[Step] = field(default_factory=list)
    embedded: Embedded = field(default_factory=Embedded)
    course: Course | None = None

    def __post_init__(self) -> None:
        llm, budget = self.parts.llm, self.budget
        self.writer = Chat(llm.writer, budget, "llm") if llm else None
        self.helper = Chat(llm.judge, budget, "judge") if llm else None
        history = [(turn.role, turn.content) for turn in self.query.history or ()]
        self.rewriter = Rewriter(self.query.question, history, self.helper)
        for name in self.coverage.broken:
            budget.degrade(f"policy:{name}")

    async def run(self) -> Result:
        question = await self.rewriter.condense()
        route = await self._classify(question)
        if route == "direct" and (result := await self._direct()):
            return result
        stage = await self._stage(question, "single" if route == "direct" else route)
        findings = await self._hops(stage, question)
        finding = self._best(stage, findings)
        web = self._web()
        if web:
            finding = await web.correct(stage, question, finding)
        stage.record(finding, "abstain" if finding.verdict == "incorrect" else "refine")
        self.course = Course(question, stage, findings, finding, web)
        result = replace(
            self._blank(stage.routes[-1], stage.policies),
            verdict=finding.verdict,
            confidence=finding.confidence,
            considered=considered(findings, finding),
        )
        if finding.verdict == "incorrect":
            late: Reason = "deadline" if self.budget.seconds <= 0 else "not_found"
            return self._abstain(result, "web_blocked" if web and web.blocked else late)
        return await self._respond(result, stage, question, finding)

    async def _classify(self, question: str) -> Route:
        routes, classifier = self.coverage.policy.routes, await self.parts.classifier()
        with tracing.stage("classify") as span:
            routing = await classifier.classify(self.query.question, self.embedded)
            route = routing.route
            if question != self.query.question and not (
                route == "direct" and greeting(self.query.question)
            ):
                # A follow-up goes direct only if it would, both by itself and in its context.
                in_context = await classifier.classify(question, self.embedded)
                route = "direct" if route == in_context.route == "direct" else routing.retrieving
            if route == "direct" and not (
                routes.direct.enabled and (self.write or not self.query.named)
            ):
                route = routing.retrieving
            route = "single" if route == "multi" and not routes.multi.enabled else route
            span.set_attribute("cragway.route", route)
        return route

    async def _direct(self) -> Result | None:
        """None if the LLM says that this is a question for the documents after all."""
        question, written = self.query.question, None
        if self.write and self.writer:
            written = await writer.converse(
                self.writer, question, self.rewriter.history, self._drafts
            )
            if written and written.refused:
                return None
        result = self._blank("direct", self.coverage.policies)
        if text := written.text if written else greeting(question):
            return replace(result, answer=text if self.write else "")
        return self._abstain(result, "needs_llm") if self.write else result

    async def _stage(self, question: str, route: Route) -> Stage:
        parts, coverage = self.parts, self.coverage
        stores, failure = {}, None
        for name in coverage.policies:
            try:
                stores[name] = await parts.stores.open(name, self.snapshot)
            except CragwayError as error:
                failure = error
                self.budget.degrade(f"store:{name}")
        if not stores:
            raise failure or UnknownKnowledgeBaseError(
                "there are no knowledge bases yet; `cragway ingest KB PATH` creates one"
            )
        evaluator, embedder = await parts.evaluator(), await parts.embedder()
        scope = Scope(stores, embedder, question, self.query.conditions, self.budget, self.embedded)
        if not self.query.named:
            if parts.stores.incomplete:  # One that cannot be seen may hold the answer.
                self.budget.degrade("store")
            await scope.narrow(evaluator)
        policies = {name: coverage.policies[name].policy for name in scope.stores}
        for name, policy in policies.items():
            # They stay in force, as the inherited ones may well be looser.
            if policy.tuned_with() - {evaluator.identity}:
                self.budget.degrade(f"tuning:{name}")
                _warn_of_tuning(name, evaluator.identity)
        criteria = " ".join(dict.fromkeys(policy.judge.criteria for policy in policies.values()))
        judge = (
            Judge(self.helper, parts.llm.judge_identity, criteria.strip())
            if self.helper and parts.llm
            else None
        )
        return Stage(
            scope.retrieve,
            evaluator,
            judge,
            self.rewriter,
            policies,
            coverage.policy,
            self.budget,
            self._step,
            (route,),
        )

    async def _hops(self, stage: Stage, question: str) -> list[Finding]:
        """The LLM's plan for a multi-hop question; local hops if there is none, or it fails."""
        if not (self.helper and stage.routes == ("multi",)):
            return await hops.follow(stage, question)
        # One passage may do after all, and finding that out costs no LLM call.
        first = await stage.attempt(Need(question, [Lookup(question)]), [Lookup(question)])
        findings: list[Finding] = []
        if first.verdict != "correct" or first.confidence < BEYOND_DOUBT:
            waves = await plan.plan(self.helper, question, stage.policy.routes.multi.max_hops)
            findings = await plan.run(stage, waves) if waves else []
            if findings and findings[-1].verdict != "incorrect":
                return findings
        return findings + await hops.follow(stage, question, first)

    def _best(self, stage: Stage, findings: list[Finding]) -> Finding:
        """A hop that led nowhere does not undo an earlier one. All meet the final thresholds."""
        last, now = findings[-1], time.perf_counter()
        rivals = [f for f in findings[:-1] if f.need.question == last.need.question]
        again = [stage.conclude(f.need, f.grades, f.query, f.source, now) for f in rivals]
        best = max([last, *again], key=lambda f: (VERDICTS.index(f.verdict), f.confidence))
        if best is not last and not last.judged:
            stage.record(last, "hop")
            return best
        return last

    def _web(self) -> WebFallback | None:
        provider, policies = self.parts.web, self.coverage.policies.values()
        wanted = provider and self.query.web
        return (
            WebFallback(provider, [p.policy.web for p in policies]) if provider and wanted else None
        )

    async def _respond(
        self, result: Result, stage: Stage, question: str, finding: Finding
    ) -> Result:
        with tracing.stage("refine", stage.source, stage.describe(finding.grades[0])):
            found = support(stage, finding)
        result, opening = replace(result, evidence=found.evidence), ""
        if finding.verdict == "ambiguous":
            result = replace(result, outcome="partial", reason="unsure")
            opening = say("unsure", self.query.question)
        if not self.write:
            return result
        drafts, written = self._drafts, None
        if self.writer:
            hedged = (lambda text: drafts(opening + text)) if drafts else None
            written = await writer.write(self.writer, question, found.evidence, hedged)
        result = replace(result, degraded=list(self.budget.degraded))
        if written and written.refused:
            return self._abstain(result, "llm_unsure")
        return replace(result, answer=opening + (written.text if written else found.extract))

    def _abstain(self, result: Result, reason: Reason) -> Result:
        question = self.query.question
        if reason == "needs_llm":
            text = say(reason, question)
        else:
            text = self.coverage.policy.abstain_message or say("not_found", question)
        return replace(
            result,
            outcome="abstained",
            reason=reason,
            answer=text if self.write else "",
            evidence=[],
        )

    def _blank(self, route: Route, names: Iterable[str]) -> Result:
        return Result(
            id=uuid4().hex,
            trace_id=tracing.trace_id() or uuid4().hex,
            outcome="answered",
            reason=None,
            answer="",
            route=route,
            verdict=None,
            confidence=None,
            evidence=[],
            considered=[],
            steps=self.steps,
            policy={name: self.coverage.policies[name].version for name in names},
            usage=self.budget.usage,
            degraded=list(self.budget.degraded),
        )

    def _step(self, step: Step) -> None:
        self.steps.append(step)
        if self.listener:
            self.listener(step)

    @property
    def _drafts(self) -> Callable[[str], None] | None:
        listener = self.listener
        return (lambda text: listener(Draft(text))) if listener else None
