"""Choosing thresholds from labels, with a bound on the error among correct verdicts."""

from dataclasses import dataclass, replace
from math import ceil
from typing import Literal

import numpy as np

from cragway.config.errors import InvalidInputError
from cragway.config.policy import Layer, Route, Thresholds
from cragway.crag import bounds
from cragway.router.decisions.rehearsal import Bars, Flags, Rehearsal

# An escalated question meets the multi route's thresholds too, so those are settled first.
ORDER: tuple[Route, ...] = ("multi", "single")


@dataclass(frozen=True)
class Goal:
    max_error: float
    max_lost: float | None = 0.1
    """None leaves `incorrect` alone."""
    confidence: float = 0.95

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None and not 0 < value < 1:
                option = name.replace("_", "-")
                raise InvalidInputError(f"{option} is {value}; give a share between 0 and 1")


@dataclass(frozen=True)
class Tally:
    questions: int
    correct: int
    errors: int
    """Correct verdicts whose evidence is not known to hold the answer."""
    answerable: int
    lost: int
    """Abstentions that discarded evidence which held the answer, or may have."""
    bluffed: int
    """Unanswerable questions that did not end in abstention."""


@dataclass(frozen=True)
class Point:
    threshold: float
    correct: int
    errors: int
    certified: bool


@dataclass(frozen=True)
class RouteTuning:
    status: Literal["tuned", "too_few_labels", "error_too_high"]
    labels: int
    current: Thresholds
    curve: list[Point]
    labels_needed: int | None = None
    """In all, if further ones turn out like these."""
    correct: float | None = None
    error_bound: float | None = None
    incorrect: float | None = None
    """None if it was not tuned."""


@dataclass(frozen=True)
class Tuning:
    supported: bool
    thresholds: dict[Route, Thresholds]
    """Of the routes that were tuned. Empty unless supported."""
    routes: dict[Route, RouteTuning]
    goal: Goal
    evaluator: str
    before: Tally
    after: Tally

    def bars(self, current: Bars) -> Bars:
        for route, pair in self.thresholds.items():
            current = current.but(route, pair.correct, pair.incorrect)
        return current

    def changes(self) -> Layer:
        """For `policy set`."""
        layer: Layer = {}
        for route, pair in self.thresholds.items():
            found = self.routes[route]
            record = {"correct": found.correct, "incorrect": found.incorrect}
            layer |= {f"routes.{route}.thresholds.{name}": value for name, value in pair}
            layer |= {f"routes.{route}.tuned.{name}": value for name, value in record.items()}
            layer[f"routes.{route}.tuned.evaluator"] = self.evaluator
        return layer


async def tally(rehearsal: Rehearsal, bars: Bars, among: Flags) -> Tally:
    found = await rehearsal.under(bars)
    keeping_all = await rehearsal.under(Bars((bars.single[0], 0), (bars.multi[0], 0)))
    columns = (
        among,
        found.correct,
        found.correct & ~found.right,
        rehearsal.answerable,
        found.abstained & ~keeping_all.wrong,
        ~found.abstained & ~rehearsal.answerable,
    )
    return Tally(*(int((flags & among).sum()) for flags in columns))


async def tune(
    rehearsal: Rehearsal, current: Bars, goal: Goal, among: Flags | None = None
) -> Tuning:
    """`among` picks the questions to use."""
    among = np.ones_like(rehearsal.answerable) if among is None else among
    groups = {route: among & await rehearsal.starting_on(route, current) for route in ORDER}
    sizes = {route: int(group.sum()) for route, group in groups.items()}
    alpha = 1 - goal.confidence
    # A route that could not pass with no errors at all takes none of the confidence level.
    least = bounds.trials_needed(0, goal.max_error, alpha / len(bounds.STARTS))
    tried = {route: size for route, size in sizes.items() if least and size >= least}
    bars, routes, thresholds = current, {}, {}
    for route in ORDER:
        share = sizes[route] / sum(tried.values()) if route in tried else 1 / (1 + len(tried))
        found = await _correct(rehearsal, bars, route, groups[route], goal.max_error, alpha * share)
        if (correct := found.correct) is not None:
            bars = bars.but(route, correct, min(correct, found.current.incorrect))
            if goal.max_lost:
                incorrect = await _incorrect(
                    rehearsal, bars, route, groups[route], goal.max_lost, alpha * share
                )
                found = replace(found, incorrect=incorrect)
                bars = bars.but(route, correct, incorrect) if incorrect else bars
            thresholds[route] = Thresholds(correct=correct, incorrect=bars.on(route)[1])
        routes[route] = found
    # Thresholds for a minority of the questions would give a false assurance.
    supported = any(sizes[route] == max(sizes.values()) for route in thresholds)
    return Tuning(
        supported,
        dict(reversed(thresholds.items())) if supported else {},
        dict(reversed(routes.items())),
        goal,
        rehearsal.evaluator,
        await tally(rehearsal, current, among),
        await tally(rehearsal, bars if supported else current, among),
    )


async def _correct(
    rehearsal: Rehearsal, bars: Bars, route: Route, group: Flags, limit: float, alpha: float
) -> RouteTuning:
    """The certified threshold that gives the most correct verdicts, and the strictest of those."""
    labels, counts = int(group.sum()), []
    for threshold in bounds.CORRECT:
        found = await rehearsal.under(bars.but(route, threshold, 0))
        correct = found.correct & group
        counts.append((int((correct & ~found.right).sum()), int(correct.sum())))
    given = bounds.shares(limit, alpha)
    passed = bounds.certify(counts, given, limit)
    curve = [
        Point(t, counts[n][1], counts[n][0], n in passed) for n, t in enumerate(bounds.CORRECT)
    ]
    current = Thresholds(correct=bars.on(route)[0], incorrect=bars.on(route)[1])
    if passed:
        best = max(passed, key=lambda place: counts[place][1])
        bound = bounds.upper_bound(*counts[best], passed[best])
        return RouteTuning("tuned", labels, current, curve, None, bounds.CORRECT[best], bound)
    estimates = [
        max(ceil(needed * labels / trials), labels + 1)
        for (errors, trials), share in zip(counts, given, strict=True)
        if share and trials and (needed := bounds.trials_needed(errors / trials, limit, share))
    ]
    least = bounds.trials_needed(0, limit, max(given))
    if estimates or not least or labels < least:
        return RouteTuning("too_few_labels", labels, current, curve, min(estimates, default=least))
    return RouteTuning("error_too_high", labels, current, curve)


async def _incorrect(
    rehearsal: Rehearsal, bars: Bars, route: Route, group: Flags, limit: float, alpha: float
) -> float | None:
    """The highest that loses few enough answers. Every candidate has the same number of samples,
    and each loses more than the last, so one walk from the lowest will do."""
    correct, chosen = bars.on(route)[0], None
    certified = await tally(rehearsal, bars.but(route, correct, 0), group)
    for threshold in (candidate for candidate in bounds.INCORRECT if candidate <= correct):
        found = await tally(rehearsal, bars.but(route, correct, threshold), group)
        same = (found.correct, found.errors) == (certified.correct, certified.errors)
        if not (same and bounds.is_under(found.lost, found.answerable, limit, alpha)):
            break
        chosen = threshold
    return chosen
