"""Making the confidence a probability: fitted after quantising, through the whole pipeline."""

import logging
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from sklearn.linear_model import LogisticRegression

from cragway.config.errors import InvalidInputError
from cragway.config.policy import Policy
from cragway.crag.evaluator import Evaluator, Grade, sigmoid
from cragway.crag.rewrite import Rewriter
from cragway.crag.stage import Stage
from cragway.knowledge.store import Store
from cragway.models.chat import Budget
from cragway.models.embedder import Embedder
from cragway.router.hops import follow
from cragway.router.scope import Scope
from cragway.training.suites import Question, Suite

log = logging.getLogger(__name__)

FEWEST = 20
PER_SUITE = 100
ROUNDS = 3
NOTABLE = 0.3  # A passage of this confidence or link probability may change a result.
STOPPED = 0.002  # The share of such passages that each exit may stop.


@dataclass
class Trial:
    answerable: bool
    multi: bool
    grades: list[Grade] = field(default_factory=list)


async def trials(
    suite: Suite, store: Store, embedder: Embedder, evaluator: Evaluator
) -> list[Trial]:
    """A multi-hop question runs twice: as it is, and with one of its documents taken away."""
    done = []
    for question in [q for q in suite.held_out if len(q.history) < 2][:PER_SUITE]:
        multi = question.route == "multi"
        for hidden in ([], question.gold[-1:]) if multi else ([],):
            scope = Scope(
                {suite.name: store}, embedder, question.question, None, Budget(float("inf"))
            )
            scope.outdated[suite.name] = {*hidden, *suite.foreign(question)}
            grades = await _run(question, scope, evaluator)
            done += [Trial(question.answerable and not hidden, multi, grades)] if grades else []
    return done


async def _run(question: Question, scope: Scope, evaluator: Evaluator) -> list[Grade]:
    rewriter = Rewriter(question.question, [("user", turn) for turn in question.earlier], None)
    policy = Policy()
    stage = Stage(
        scope.retrieve,
        evaluator,
        None,
        rewriter,
        dict.fromkeys(scope.stores, policy),
        policy,
        scope.budget,
        lambda step: None,
        ("multi",) if question.route == "multi" else ("single",),
    )
    return [
        grade
        for finding in await follow(stage, await rewriter.condense())
        for grade in finding.grades
    ]


def usable(suites: Sequence[Suite]) -> list[Suite]:
    """Those whose labels hold for a search of all their documents."""
    return [suite for suite in suites if not suite.standalone]


def check_enough(suites: Sequence[Suite]) -> None:
    """Before training, so that nobody learns of this an hour later."""
    counts = Counter(q.answerable for suite in usable(suites) for q in suite.held_out)
    if min(counts[True], counts[False]) < FEWEST:
        raise InvalidInputError(
            f"calibration needs {FEWEST} answerable and {FEWEST} unanswerable questions held out, "
            f"and there are {counts[True]} and {counts[False]}; add labels, or the folder `data`"
        )


def fit(held_out: Sequence[Trial], start: Sequence[float]) -> list[float]:
    """For a stream in which half the questions are answerable.

    A question's confidence is that of its best passage, and which is best depends on the fit.
    """
    labels = np.array([trial.answerable for trial in held_out])
    weights = np.array(start)
    for _ in range(ROUNDS):
        signals = [np.array([grade.signals for grade in trial.grades]) for trial in held_out]
        best = np.array([rows[(rows @ weights).argmax()] for rows in signals])
        model = LogisticRegression(class_weight="balanced").fit(best[:, :-1], labels)
        weights = np.append(model.coef_[0], model.intercept_)
    log.info("Calibrated on %d held-out questions", len(held_out))
    return [round(float(weight), 4) for weight in weights]


def floors(held_out: Sequence[Trial], calibration: Sequence[float]) -> list[float]:
    """The least promise with which a passage goes on past each exit."""
    grades = [grade for trial in held_out for grade in trial.grades]
    worth = np.array([max(g.link, sigmoid(np.dot(g.signals, calibration))) for g in grades])
    promise = np.array([grade.promise for grade in grades])[worth >= min(NOTABLE, worth.max())]
    return [math.floor(floor * 10) / 10 for floor in np.quantile(promise, STOPPED, axis=0)]
