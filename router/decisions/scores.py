"""Quality and cost on labelled questions, under the policy and models in force."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from cragway.config.errors import InvalidInputError
from cragway.router import engine
from cragway.router.contract import Result
from cragway.router.decisions.labels import Label
from cragway.router.parts import Parts

FIGURES = {
    "answered": "answerable questions whose evidence holds the answer",
    "confident": "answerable questions judged correct",
    "error": "correct verdicts that are unanswerable or whose evidence lacks the answer",
    "missed": "answerable questions that got no evidence",
    "bluffed": "unanswerable questions that did not end in abstention",
    "auroc": "how well confidence ranks answerable above unanswerable questions",
    "wrongly_direct": "questions for the documents that skipped retrieval",
    "direct_recall": "direct questions that skipped retrieval",
    "degraded": "questions during which a part failed",
    "web": "questions sent to the web",
    "llm_calls": "LLM calls for each question",
    "tokens": "LLM tokens for each question",
    "p50_ms": "median time",
    "p95_ms": "95th percentile of time",
}


@dataclass(frozen=True)
class Miss:
    question: str
    answerable: bool
    verdict: str | None
    confidence: float | None
    answer: str


@dataclass(frozen=True)
class Scores:
    questions: int
    figures: dict[str, float | None]
    """None where no question bears on it."""
    misses: list[Miss]

    def broken(self, floors: dict[str, float], ceilings: dict[str, float]) -> list[str]:
        """A limit on a figure that could not be measured is broken too."""
        return [
            f"{name} could not be measured"
            if value is None
            else f"{name} {value:g} is {side} {at:g}"
            for limits, side, sign in ((floors, "below", -1), (ceilings, "above", 1))
            for name, at in limits.items()
            if (value := self.figures[name]) is None or sign * (value - at) > 0
        ]


def parse_limits(limits: Iterable[str]) -> dict[str, float]:
    parsed = {}
    for limit in limits:
        name, _, text = limit.partition("=")
        if name not in FIGURES:
            raise InvalidInputError(f"there is no figure {name!r}; there are {', '.join(FIGURES)}")
        if not text.replace(".", "", 1).isdecimal():
            raise InvalidInputError(f"{limit!r} is not FIGURE=NUMBER, as in answered=0.8")
        parsed[name] = float(text)
    return parsed


def _mean(values: Iterable[float]) -> float | None:
    return round(float(np.mean(listed)), 4) if (listed := list(values)) else None


def _auroc(yes: Sequence[Result], no: Sequence[Result]) -> float | None:
    from sklearn.metrics import roc_auc_score

    truth, scores = [1] * len(yes) + [0] * len(no), [r.confidence or 0 for r in (*yes, *no)]
    return round(float(roc_auc_score(truth, scores)), 4) if yes and no else None


async def evaluate(parts: Parts, kb: str, labels: Sequence[Label]) -> Scores:
    """One question at a time, so that the times are those of an idle gateway. None is logged."""
    await parts.load()
    pairs, ms = [], []
    for label in labels:
        started = time.perf_counter()
        query = label.query.model_copy(update={"kb": kb})
        pairs.append((label, await engine.answer(parts, query, logged=False)))
        ms.append((time.perf_counter() - started) * 1000)
    results = [result for _, result in pairs]
    needing = [(label, result) for label, result in pairs if label.route != "direct"]
    yes = [result for label, result in needing if label.answerable]
    no = [result for label, result in needing if not label.answerable]
    figures = {
        "answered": _mean(bool(label.borne_out(r)) for label, r in needing if label.answerable),
        "confident": _mean(r.verdict == "correct" for r in yes),
        "error": _mean(not label.borne_out(r) for label, r in pairs if r.verdict == "correct"),
        "missed": _mean(not r.evidence for r in yes),
        "bluffed": _mean(r.outcome != "abstained" for r in no),
        "auroc": _auroc(yes, no),
        "wrongly_direct": _mean(r.route == "direct" for _, r in needing),
        "direct_recall": _mean(
            r.route == "direct" for label, r in pairs if label.route == "direct"
        ),
        "degraded": _mean(bool(r.degraded) for r in results),
        "web": _mean(any(step.action == "web" for step in r.steps) for r in results),
        "llm_calls": _mean(r.usage.llm_calls for r in results),
        "tokens": _mean(r.usage.prompt_tokens + r.usage.completion_tokens for r in results),
        "p50_ms": round(float(np.percentile(ms, 50)), 1),
        "p95_ms": round(float(np.percentile(ms, 95)), 1),
    }
    misses = [
        Miss(label.query.question, label.answerable, r.verdict, r.confidence, r.answer)
        for label, r in needing
        if (not label.borne_out(r) if label.answerable else r.outcome != "abstained")
    ]
    return Scores(len(pairs), figures, misses)
