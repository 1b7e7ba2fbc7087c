"""What a proposed policy would have done to logged traffic, with no model call."""

import asyncio
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Literal

from cragway.config.centre import Snapshot, layers_of
from cragway.config.edits import assigned, policy_key, untouched
from cragway.config.errors import ConfigurationError
from cragway.config.files import decode
from cragway.config.policy import (
    RETRIEVING,
    Layer,
    Policy,
    Thresholds,
    flatten,
    merge,
    parse_layer,
)
from cragway.crag.verdict import Verdict, verdict
from cragway.router.decisions.ledger import Selection
from cragway.router.decisions.log import DecisionLog
from cragway.router.decisions.record import Trail
from cragway.router.web import TRIGGERS

Doubt = Literal["retry", "web", "judge", "shared"]
DOUBTS: dict[Doubt, str] = {
    "retry": "are no longer correct, so a retry or hop that never ran might yet answer them",
    "web": "would go to the web, and what it would have found is unknown",
    "judge": "turn on the LLM judge, which would not be asked about the same questions",
    "shared": "covered other knowledge bases too, so only their best passage is judged again",
}
_FOLLOWED = ("thresholds.", ".tuned.", "web.mode", "abstain_message", "log.")


@dataclass(frozen=True)
class Mix:
    correct: int
    ambiguous: int
    incorrect: int
    direct: int
    web: int
    abstained: int


@dataclass(frozen=True)
class Flip:
    id: str
    confidence: float | None
    before: Verdict | None
    after: Verdict | None
    doubt: Doubt | None
    question: str | None = None


@dataclass(frozen=True)
class Replay:
    decisions: int
    before: Mix
    after: Mix
    flipped: int
    flips: list[Flip]
    """The newest of them."""
    unknown: dict[Doubt, int]
    """How many are counted in `after` by their logged confidence, but might end otherwise."""
    notes: list[str]


def propose(snapshot: Snapshot, kb: str, changes: Layer, whole: Layer | None = None) -> Policy:
    """The policy after `policy set` of the changes, on the stored one or else on `whole`."""
    key = policy_key(kb)
    if error := snapshot.policy(kb).error:
        raise ConfigurationError(f"invalid policy in {error}")
    stored = {n: parse_layer(decode(e.data)) for n, e in layers_of(snapshot.entries, key).items()}
    own = stored.pop(key, {})
    kept = untouched(own if whole is None else whole, changes)
    return merge([*stored.items(), (key, kept | assigned(changes))])[0]


class _Replayer:
    """It assumes one thing of the engine: that a correct attempt ends the search."""

    def __init__(self, kb: str, policy: Policy) -> None:
        self._kb = kb
        self._thresholds = cache(policy.thresholds_for)
        self._to_web = TRIGGERS[policy.web.mode]
        self._judging = policy.judge.mode != "never"

    def __call__(self, trail: Trail) -> tuple[Verdict | None, bool, Doubt | None]:
        """The verdict, whether the web is searched, and what is unknown about it."""
        searched = trail.web == "searched"
        if trail.verdict is None or trail.lead != self._kb:
            return trail.verdict, searched, None
        now = self._thresholds(*trail.routes)
        moved = trail.thresholds != (now.correct, now.incorrect)
        if trail.shared:
            found = _judged(trail.confidence, now)
            return found, searched, "shared" if found != trail.verdict else None
        doubt: Doubt | None = "judge" if moved and trail.judge == "ruled" else None
        for confidence, hop in trail.earlier:
            then = self._thresholds(trail.routes[0]) if hop == 1 else now
            if verdict(confidence, then) == "correct":
                return "correct", False, doubt
        own = _judged(trail.own, now)
        to_web = trail.web != "closed" and own in self._to_web
        if to_web and searched:
            found = _judged(trail.confidence, now)
            # Passages that are no longer incorrect stay beside the web's.
            kept = moved and own == "ambiguous" and found == "incorrect"
            return own if kept else found, True, doubt
        if own != trail.verdict == "correct" and not searched:
            doubt = "retry"
        elif own == "ambiguous" != trail.verdict and trail.judge == "idle" and self._judging:
            doubt = "judge"
        return own, to_web, "web" if to_web else doubt


def _judged(confidence: float | None, thresholds: Thresholds) -> Verdict:
    return "incorrect" if confidence is None else verdict(confidence, thresholds)


def _mix(endings: Iterable[tuple[Verdict | None, bool, str | None]]) -> Mix:
    """From each verdict, whether the web was searched, and the logged reason."""
    counts: Counter[str] = Counter()
    for (found, web, reason), count in Counter(endings).items():
        counts[found or "direct"] += count
        counts["web"] += count * web
        counts["abstained"] += count * (
            found == "incorrect" or reason in ("llm_unsure", "needs_llm")
        )
    return Mix(**{name: counts[name] for name in Mix.__annotations__})


def replay(trails: Sequence[Trail], kb: str, policy: Policy, shown: int = 20) -> Replay:
    endings = list(zip(trails, map(_Replayer(kb, policy), trails), strict=True))
    flips = [(t, after, doubt) for t, (after, _, doubt) in endings if after != t.verdict]
    unknown = Counter(doubt for _, (_, _, doubt) in endings if doubt)
    notes = [f"{count:,} {DOUBTS[doubt]}." for doubt, count in unknown.items()]
    if len(evaluators := {trail.evaluator for trail in trails} - {""}) > 1:
        names = ", ".join(sorted(evaluators))
        notes.append(f"The confidences come from several evaluators, and do not compare: {names}.")
    return Replay(
        len(trails),
        _mix((t.verdict, t.web == "searched", t.reason) for t in trails),
        _mix((after, web, t.reason) for t, (after, web, _) in endings),
        len(flips),
        [Flip(t.id, t.confidence, t.verdict, after, doubt) for t, after, doubt in flips[:shown]],
        dict(unknown),
        notes,
    )


def _without_effect(current: Policy, proposed: Policy) -> Iterator[str]:
    before, after = (dict(flatten(policy.model_dump())) for policy in (current, proposed))
    for path in (path for path in after if after[path] != before[path]):
        if not any(part in path for part in _FOLLOWED):
            yield f"The log cannot show the effect of {path}."
        for inner in (f"routes.{route}.{path}" for route in RETRIEVING):
            if after.get(inner) is not None:
                yield f"{path} is overridden by {inner}."


async def what_if(
    log: DecisionLog, selection: Selection, current: Policy, proposed: Policy, shown: int = 20
) -> Replay:
    trails = await log.trails(selection)
    found = await asyncio.to_thread(replay, trails, selection.kb, proposed, shown)
    flips = [
        replace(flip, question=(await log.find(flip.id, selection.allowed)).detail.question)
        for flip in found.flips
    ]
    notes = [*found.notes, *_without_effect(current, proposed)]
    if len(trails) == selection.limit:
        notes.append(f"Only the newest {selection.limit:,} decisions were replayed.")
    return replace(found, flips=flips, notes=notes)
