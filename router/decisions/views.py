"""The log as charts and as a spreadsheet."""

import csv
import io
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from cragway.config.policy import RETRIEVING, Route
from cragway.router.decisions.record import Decision, Trail

_HEADER = (
    "id time question route verdict confidence outcome reason answer documents evaluator policy "
    "label supported answerable answers gold"
)


@dataclass(frozen=True)
class Period:
    start: float
    correct: int
    ambiguous: int
    incorrect: int
    direct: int
    web: int


@dataclass(frozen=True)
class Histogram:
    edges: list[float]
    counts: dict[Route, list[int]]
    """By the route finally taken."""


def over_time(trails: Iterable[Trail], start: float, end: float, seconds: int) -> list[Period]:
    """Periods start on multiples of `seconds` in Unix time. Empty ones are included."""
    counts: Counter[tuple[int, str]] = Counter()
    for trail in trails:
        period = int(trail.time // seconds)
        counts[period, trail.verdict or "direct"] += 1
        counts[period, "web"] += trail.web == "searched"
    _, *kinds = Period.__annotations__
    return [
        Period(period * seconds, *(counts[period, kind] for kind in kinds))
        for period in range(int(start // seconds), int(end // seconds) + 1)
    ]


def histogram(trails: Iterable[Trail], kb: str, bins: int) -> Histogram:
    """Of the confidences that this knowledge base's thresholds judged, before any web search."""
    counts = {route: [0] * bins for route in RETRIEVING}
    for trail in trails:
        if trail.lead == kb:
            # Rounded, or 0.58 * 50 would fall just short of its bin.
            place = int(round((trail.own or 0) * bins, 6))
            counts[trail.routes[-1]][min(place, bins - 1)] += 1
    return Histogram([edge / bins for edge in range(bins + 1)], counts)


def as_text(cell: object) -> object:
    """A spreadsheet runs a cell that starts like a formula, even in quotes or full width."""
    if not isinstance(cell, str):
        return cell
    plain = unicodedata.normalize("NFKC", cell)
    first = next((char for char in plain if char.isprintable() and not char.isspace()), "")
    return f"'{cell}" if first in set("=+-@") else cell


def as_csv(decisions: Sequence[Decision]) -> bytes:
    out = io.StringIO()
    writer = csv.writer(out, quoting=csv.QUOTE_ALL)  # So that no other separator splits a cell.
    writer.writerow(_HEADER.split())
    for decision in decisions:
        trail, detail = decision.trail, decision.detail
        cells: list[object] = [
            trail.id,
            datetime.fromtimestamp(trail.time, UTC).isoformat(timespec="seconds"),
            detail.question,
            trail.routes[-1],
            trail.verdict,
            trail.confidence,
            trail.outcome,
            trail.reason,
            detail.answer,
            " | ".join(dict.fromkeys(item.document for item in detail.evidence)),
            trail.evaluator,
            " | ".join(f"{kb}={version}" for kb, version in detail.policy.items()),
        ]
        if remark := decision.queue or decision.volunteered:
            said, origin = remark.feedback, "queue" if decision.queue else "volunteered"
            cells += [origin, said.supported, said.answerable]
            cells += [" | ".join(said.answers), " | ".join(said.gold)]
        writer.writerow(map(as_text, cells + [""] * (len(_HEADER.split()) - len(cells))))
    return out.getvalue().encode("utf-8-sig")  # Without the mark, Excel misreads Chinese.
