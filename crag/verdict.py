"""The verdict: a pure function of confidence and policy."""

from typing import Literal, get_args

from cragway.config.policy import Thresholds

Verdict = Literal["incorrect", "ambiguous", "correct"]
VERDICTS: tuple[Verdict, ...] = get_args(Verdict)
"""From worst to best."""


def verdict(confidence: float, thresholds: Thresholds) -> Verdict:
    if confidence >= thresholds.correct:
        return "correct"
    return "incorrect" if confidence < thresholds.incorrect else "ambiguous"
