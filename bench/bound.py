"""Tune on half of some labelled questions, test on the rest, and count how often the limit breaks.

CRAGWAY_HOME=HOME python bench/bound.py SUITE...

A suite is a folder with dev.jsonl. HOME holds its documents, in a knowledge base of the folder's
name. The suites are pooled. A split that tuning does not support breaks nothing and covers nothing.
"""

import argparse
import asyncio
from pathlib import Path

import numpy as np
from harness import table

from cragway.config.policy import Policy
from cragway.router import AsyncCragway
from cragway.router.decisions.rehearsal import Bars, Rehearsal
from cragway.router.decisions.samples import from_file
from cragway.router.decisions.tuning import Goal, Tally, tally, tune

FIXED = Bars.of(Policy())


def row(limit: float, name: str, tests: list[tuple[Tally, Tally]], splits: int) -> dict[str, str]:
    """Each test is a tally of the held-out half and one of all the questions."""
    broken = [sum(t[side].errors > limit * t[side].correct for t in tests) for side in (0, 1)]
    correct = sum(test.correct for test, _ in tests)
    coverage = sum(test.correct / max(test.questions, 1) for test, _ in tests) / splits
    error = f"{sum(test.errors for test, _ in tests) / correct:.1%}" if correct else "-"
    return {
        "Limit": f"{limit:.0%}",
        "Thresholds": name,
        "Supported": f"{len(tests) / splits:.1%}",
        "Broken on test": f"{broken[0] / splits:.1%}",
        "Broken on all": f"{broken[1] / splits:.1%}",
        "Coverage": f"{coverage:.1%}",
        "Error": error,
    }


async def measure(args: argparse.Namespace) -> None:
    cases = [
        (suite.name, label)
        for suite in args.suites
        for label in from_file(suite / args.file).labels[: args.limit]
    ]
    async with AsyncCragway() as gateway:
        await gateway.parts.start()
        rehearsal = await Rehearsal.prepare(gateway.parts, gateway.parts.centre.snapshot(), cases)
        rows = []
        everything = np.ones(len(cases), bool)
        for limit in args.max_error:
            random = np.random.default_rng(args.seed)
            tuned, fixed = [], []
            for _ in range(args.splits):
                calibration = random.permutation(len(cases)) < len(cases) // 2
                found = await tune(rehearsal, FIXED, Goal(limit, max_lost=None), calibration)
                sides = (~calibration, everything)
                fixed.append(tuple([await tally(rehearsal, FIXED, side) for side in sides]))
                if found.supported:
                    # Every question counts, also on a route that kept its thresholds.
                    bars = found.bars(FIXED)
                    tuned.append(tuple([await tally(rehearsal, bars, side) for side in sides]))
            rows.append(row(limit, "tuned", tuned, args.splits))
            rows.append(row(limit, "0.7 / 0.3", fixed, args.splits))
    table(f"{len(cases):,} questions, {args.splits} splits, {rehearsal.evaluator}", rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="+", type=Path)
    parser.add_argument("--file", default="dev.jsonl")
    parser.add_argument("--max-error", type=float, nargs="+", default=[0.1, 0.2])
    parser.add_argument("--splits", type=int, default=200)
    parser.add_argument("--limit", type=int, help="use only the first N questions of each suite")
    parser.add_argument("--seed", type=int, default=0)
    asyncio.run(measure(parser.parse_args()))


if __name__ == "__main__":
    main()
