"""The labels that one tuning rests on, and what its reader should know about them."""

from dataclasses import dataclass
from pathlib import Path

from cragway.router.decisions.labels import MAX_LABELS, Label, label_of, read_labels
from cragway.router.decisions.ledger import Selection
from cragway.router.decisions.log import DecisionLog


@dataclass(frozen=True)
class Sample:
    labels: list[Label]
    warnings: list[str]


def _sample(labels: list[Label], counted: dict[str, int]) -> Sample:
    warnings = [f"{what}: {count:,}." for what, count in counted.items() if count]
    if labels and all(label.answerable for label in labels):
        warnings.append(
            "Every labelled question is answerable. If people also ask some that are not, "
            "the real error will be higher."
        )
    return Sample(labels, warnings)


def from_file(file: Path) -> Sample:
    rows = read_labels(file)
    # A copy is no further evidence, though it would narrow the bound.
    distinct = {
        (" ".join(r.query.question.casefold().split()), str(r.query.history)): r for r in rows
    }
    labels = list(distinct.values())
    unchecked = sum(label.answerable and not (label.quotes or label.gold) for label in labels)
    counted = {
        "Repeated questions, left out": len(rows) - len(labels),
        "Answerable questions with no short answer or gold, so any evidence passes": unchecked,
    }
    return _sample(labels, counted)


async def from_log(log: DecisionLog, kb: str, *, volunteered: bool) -> Sample:
    found = await log.decisions(Selection(kb, limit=MAX_LABELS, only="labelled"))
    usable = [decision for decision in found if decision.labellable]
    labels = [
        label_of(decision, remark.feedback)
        for decision in usable
        if (remark := decision.queue or (decision.volunteered if volunteered else None))
    ]
    biased = (
        "Feedback that people volunteer is no random sample, so the bound may not hold. Used"
        if volunteered
        else "Feedback that people volunteer is no random sample (--volunteered uses it). Left out"
    )
    counted = {
        biased: sum(not decision.queue for decision in usable),
        "Labels on decisions that had no text, no retrieval, a long filter or several knowledge "
        "bases, left out": len(found) - len(usable),
    }
    return _sample(labels, counted)
