"""From a finished request to its decision."""

import time
from dataclasses import dataclass, replace

from pydantic_core import to_json

from cragway.crag.stage import Finding, Stage
from cragway.router.access import Coverage
from cragway.router.contract import Query, Result
from cragway.router.decisions.record import Decision, Detail, Trail
from cragway.router.web import WebFallback

# A filter may fill a request's body, and thousands of decisions are held in memory at once.
MAX_FILTER_BYTES = 16_000


@dataclass(frozen=True)
class Course:
    """What a request that retrieved went through, beyond what its result tells."""

    question: str
    stage: Stage
    findings: list[Finding]
    final: Finding
    web: WebFallback | None


def capture(query: Query, coverage: Coverage, result: Result, course: Course | None) -> Decision:
    own = next((step.verdict for step in result.steps if step.action == "web"), result.verdict)
    unanswered = own in ("incorrect", "ambiguous") or result.reason == "llm_unsure"
    failed = list(dict.fromkeys(part.partition(":")[0] for part in result.degraded))
    detail = Detail(
        trace_id=result.trace_id,
        searched=list(result.policy),
        covered=list(dict.fromkeys([*coverage.policies, *coverage.broken])),
        policy=dict(result.policy),
        steps=[replace(step, query="") for step in result.steps],
        usage=result.usage,
        degraded=failed,
        gap=unanswered and "store" not in failed and result.reason != "deadline",
    )
    policies = [found.policy for found in coverage.policies.values()] or [coverage.policy]
    # A broken edit may have been meant to keep text out.
    if not coverage.broken and all(policy.log.text for policy in policies):
        too_long = len(to_json(conditions := query.conditions)) > MAX_FILTER_BYTES
        detail = replace(
            detail,
            steps=list(result.steps),
            question=course.question if course else query.question,
            filter=None if too_long else conditions,
            filter_left_out=too_long,
            answer=result.answer,
            evidence=list(result.evidence),
            nearest=next(iter(result.considered), None),
        )
    trail = Trail(
        id=result.id,
        time=time.time(),
        routes=(result.route,),
        outcome=result.outcome,
        reason=result.reason,
        verdict=result.verdict,
        confidence=None,
        shared=len(detail.covered) > 1,
    )
    return Decision(_retrieved(trail, result, course) if course else trail, detail)


def _retrieved(trail: Trail, result: Result, course: Course) -> Trail:
    stage, steps, web = course.stage, result.steps, course.web
    best = next(iter(course.final.grades), None)
    thresholds = stage.thresholds(best)
    confidence = own = best.confidence if best else None
    trail = replace(
        trail,
        routes=stage.routes,
        confidence=confidence,
        thresholds=(thresholds.correct, thresholds.incorrect),
        evaluator=stage.evaluator.identity,
        lead=(best.passage.kb if best else None) if trail.shared else stage.source,
        earlier=_earlier(result, course),
    )
    if stage.judge:
        ruled = any(step.evaluator == stage.judge.identity for step in steps)
        trail = replace(trail, judge="ruled" if ruled else "idle")
    if left := next((step for step in steps if step.action == "web"), None):
        own = left.confidence if any(finding.grades for finding in course.findings) else None
        return replace(trail, own=own, web="searched")
    closed = not web or web.blocked or result.degraded or stage.budget.seconds <= 0
    return replace(trail, own=own, web="closed" if closed else "open")


def _earlier(result: Result, course: Course) -> tuple[tuple[float, int], ...]:
    """A hop's step gives the confidence of its link, so that of its answer is the finding's."""
    if any(finding.need.question != course.question for finding in course.findings):
        return ()  # The steps of a plan each seek only a part.
    retried = [(s.confidence, s.hop, s.verdict) for s in result.steps if s.action == "rewrite"]
    left = [(f.confidence, f.need.hop, f.verdict) for f in course.findings[:-1]]
    return tuple((value, hop) for value, hop, was in retried + left if was != "correct" and value)
