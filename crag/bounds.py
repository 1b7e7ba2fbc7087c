"""Exact binomial tests that stay valid although many thresholds are tried."""

from collections.abc import Sequence

import numpy as np
from scipy.special import bdtr, betaincinv

CORRECT = (0.999, 0.997, 0.995, *(n / 100 for n in (*range(99, 80, -1), *range(80, 19, -2))))
"""Candidates for `correct`, strictest first."""
INCORRECT = (0.01, 0.02, 0.03, *(n / 100 for n in range(5, 51, 5)))
"""Candidates for `incorrect`, from the one that loses the fewest answers."""
# A walk starts where the doubt, 1 - threshold, is this multiple of the error limit. They are about
# evenly spaced in log-odds. Each further start would take a share of the confidence level.
STARTS = (0.3, 0.8, 1.6, 3)
_SIZES = np.concatenate([np.arange(1, 1000), np.geomspace(1000, 100_000, 200).astype(int)])

Count = tuple[int, int]
"""Failures, and the trials that they are among."""


def upper_bound(failures: int, trials: int, alpha: float) -> float:
    """Clopper and Pearson's: the true rate is above it with probability at most `alpha`."""
    if failures >= trials:
        return 1.0
    return float(betaincinv(failures + 1, trials - failures, 1 - alpha))


def is_under(failures: int, trials: int, limit: float, alpha: float) -> bool:
    return trials > 0 and bool(bdtr(failures, trials, limit) <= alpha)


def shares(limit: float, alpha: float) -> list[float]:
    """What each of `CORRECT` is given of `alpha`. No label or score has a say in it."""
    given = [0.0] * len(CORRECT)
    for multiple in STARTS:
        given[int(np.abs(np.array(CORRECT) - (1 - multiple * limit)).argmin())] += alpha
    return [share / len(STARTS) for share in given]


def certify(counts: Sequence[Count], given: Sequence[float], limit: float) -> dict[int, float]:
    """The places whose rate is under the limit, each with the level that it was tested at.

    A test that passes hands its level on to the next, and one that fails loses it. So a first
    wrong pass spends only the shares given since the previous rate over the limit, and the chance
    of any is at most the sum of `given`, however the rates rise and fall.
    """
    passed, level = {}, 0.0
    for place, (count, share) in enumerate(zip(counts, given, strict=True)):
        level += share
        if level and is_under(*count, limit, level):
            passed[place] = level
        else:
            level = 0.0
    return passed


def trials_needed(rate: float, limit: float, alpha: float) -> int | None:
    """The fewest that pass if they fail at this rate. None if no likely number would."""
    passing = bdtr(np.ceil(rate * _SIZES).astype(int), _SIZES, limit) <= alpha
    return int(_SIZES[passing.argmax()]) if rate < limit and passing.any() else None
