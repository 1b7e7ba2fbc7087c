"""`cragway eval` and `cragway tune`, which run labelled questions."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cragway.config.errors import InvalidInputError
from cragway.gateway.commands import shell
from cragway.gateway.commands.traffic import one_line

if TYPE_CHECKING:
    from cragway.config.policy import Policy
    from cragway.config.settings import Settings
    from cragway.router import AsyncCragway
    from cragway.router.decisions.tuning import RouteTuning, Tuning

LABELS = "JSON Lines, CSV or XLSX with `question`, and `answerable`, `answers` or `gold`."
MISSES_SHOWN = 10
BAR = 30


def evaluate(
    kb: str,
    file: Annotated[Path, typer.Argument(help=LABELS)],
    floors: Annotated[
        list[str] | None,
        typer.Option("--min", metavar="FIGURE=N", help="Exit 1 below this, as in answered=0.8."),
    ] = None,
    ceilings: Annotated[
        list[str] | None,
        typer.Option("--max", metavar="FIGURE=N", help="Exit 1 above this, as in error=0.1."),
    ] = None,
    as_json: shell.AsJson = False,
) -> None:
    """Report quality and cost on labelled questions."""
    from cragway.router.decisions import scores
    from cragway.router.decisions.labels import read_labels

    limits = scores.parse_limits(floors or ()), scores.parse_limits(ceilings or ())
    labels = read_labels(file)
    found = shell.with_gateway(lambda gateway: scores.evaluate(gateway.parts, kb, labels))
    broken = found.broken(*limits)
    if as_json:
        shell.show_json({"passed": not broken, "broken": broken} | vars(found))
    else:
        shell.show(f"{kb}: {found.questions:,} questions\n")
        for name, value in found.figures.items():
            if value is not None:
                shell.show(f"{name:15}{round(value, 3):8g}  {scores.FIGURES[name]}")
        shell.show(f"\nNot as labelled: {len(found.misses):,}")
        for miss in found.misses[:MISSES_SHOWN]:
            label = "answerable" if miss.answerable else "unanswerable"
            shell.show(f"  {label:13}{miss.verdict or 'direct':10}{one_line(miss.question)}")
    for line in broken:
        shell.complain(f"failed: {line}")
    raise typer.Exit(1 if broken else 0)


def tune(
    kb: str,
    labels: Annotated[
        Path | None, typer.Option(help=f"{LABELS} Default: the labels in the decision log.")
    ] = None,
    max_error: Annotated[
        float, typer.Option(help="The share of correct verdicts that may be wrong.")
    ] = 0.1,
    max_lost: Annotated[
        float, typer.Option(help="The share of answers that `incorrect` may discard.")
    ] = 0.1,
    confidence: Annotated[float, typer.Option(help="How sure each bound must be.")] = 0.95,
    volunteered: Annotated[
        bool, typer.Option("--volunteered", help="Also use feedback that people chose to send.")
    ] = False,
    apply: Annotated[bool, typer.Option("--apply", help="Write the policy, if supported.")] = False,
    as_json: shell.AsJson = False,
) -> None:
    """Find the thresholds that answer the most while holding the error under a limit."""
    from cragway.config.edits import operator, set_values
    from cragway.config.errors import ConfigurationError
    from cragway.router.access import require
    from cragway.router.decisions import samples, tuning
    from cragway.router.decisions.rehearsal import Bars, Rehearsal

    if labels and volunteered:
        raise InvalidInputError("give --labels or --volunteered, not both")
    goal = tuning.Goal(max_error, max_lost, confidence)
    given = samples.from_file(labels) if labels else None

    async def work(gateway: AsyncCragway) -> tuple[Tuning, list[str], str | None]:
        parts, snapshot = gateway.parts, gateway.parts.centre.snapshot()
        await require(parts.stores, snapshot, [kb])
        if (in_force := snapshot.policy(kb)).error:
            raise ConfigurationError(f"invalid policy in {in_force.error}")
        sample = given or await samples.from_log(parts.decisions, kb, volunteered=volunteered)
        shell.complain(f"Running {len(sample.labels):,} labelled questions")
        rehearsal = await Rehearsal.prepare(parts, snapshot, [(kb, x) for x in sample.labels])
        found = await tuning.tune(rehearsal, Bars.of(in_force.policy), goal)
        warnings = [*sample.warnings, *_caveats(found, in_force.policy, parts.settings)]
        if not (apply and found.supported):
            return found, warnings, None
        # The bound holds for the policy that was rehearsed, so a change since then is a conflict.
        who = f"{operator()} (tune, error under {max_error:g})"
        edit = await set_values(parts.centre.source, kb, found.changes(), who, in_force.version)
        return found, warnings, edit.version

    found, warnings, version = shell.with_gateway(work)
    if as_json:
        shell.show_json(vars(found) | {"warnings": warnings, "applied": version})
    else:
        for line in _report(found):
            shell.show(line)
        if not found.supported:
            shell.show("\nThese labels do not support the limit. The policy is unchanged.")
        elif version:
            shell.show(f"\nApplied as version {version}. `cragway policy rollback {kb}` undoes it.")
        else:
            values = (f"{k}={v}" for k, v in found.changes().items() if ".thresholds." in k)
            shell.show(f"\n--apply writes them. To preview: cragway replay {kb} {' '.join(values)}")
    for warning in warnings:
        shell.complain(f"warning: {warning}")


def _caveats(found: Tuning, policy: Policy, settings: Settings) -> Iterator[str]:
    if settings.llm and policy.judge.mode != "never":
        yield "The bound does not cover the LLM judge's verdicts; judge.mode=never turns it off."
    if settings.web and policy.web.mode != "never":
        yield "The bound does not cover answers from the web."
    for route, tuned in found.routes.items():
        if found.supported and route not in found.thresholds and tuned.labels:
            yield f"The {route} route keeps its thresholds, and the bound does not cover it."
        elif route in found.thresholds and tuned.incorrect is None:
            yield f"Lost answers on the {route} route have no bound; `incorrect` was not tuned."


def _report(found: Tuning) -> Iterator[str]:
    goal = found.goal
    yield f"Limit: {goal.max_error:.1%} of correct verdicts, at {goal.confidence:.1%} confidence"
    for route, tuned in found.routes.items():
        yield f"\n{route}: {tuned.labels:,} labels"
        yield from _curve(tuned, goal.max_error)
        now = f"correct {tuned.current.correct:g}, incorrect {tuned.current.incorrect:g}"
        if pair := found.thresholds.get(route):
            yield f"  {now} -> correct {pair.correct:g}, incorrect {pair.incorrect:g}"
            yield f"  The error is at most {tuned.error_bound:.1%}."
            continue
        why = {
            "tuned": "it is within the limit, but most questions take the other route",
            "error_too_high": "the error is too high wherever the test starts",
            "too_few_labels": f"too few labels; about {tuned.labels_needed or 0:,} are needed"
            if tuned.labels_needed
            else "no likely number of labels would do",
        }
        yield f"  Keeps {now}: {why[tuned.status]}."
    yield f"\n{'':10}{'correct':>9}{'errors':>9}{'lost':>9}{'bluffed':>9}"
    for name, tally in [("now", found.before), ("tuned", found.after)][: 1 + found.supported]:
        yield f"{name:10}{tally.correct:9,}{tally.errors:9,}{tally.lost:9,}{tally.bluffed:9,}"


def _curve(tuned: RouteTuning, limit: float) -> Iterator[str]:
    """Risk against coverage, at every fifth candidate and at the chosen one."""
    points = [
        point
        for place, point in enumerate(tuned.curve)
        if point.correct and (place % 5 == 3 or point.threshold == tuned.correct)
    ]
    if points:
        yield f"  {'threshold':>9}  {'coverage':{BAR + 6}}error"
    for point in points:
        coverage, risk = point.correct / tuned.labels, point.errors / point.correct
        mark = "certified" if point.certified else "over" if risk > limit else ""
        mark = "chosen" if point.threshold == tuned.correct else mark
        bar = "#" * round(coverage * BAR)
        yield f"  {point.threshold:9g}  {coverage:4.0%} {bar:{BAR}}{risk:6.1%}  {mark}".rstrip()
