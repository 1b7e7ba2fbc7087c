"""Refinement: decompose a passage into strips, filter them, and recompose them in order."""

import re
from collections.abc import Iterable, Sequence

from cragway.knowledge.documents import Passage
from cragway.knowledge.text import terms, width

GAP = "… "
EVIDENCE_ROOM = 600  # The width that one passage may take.
_LEANS_BACK = re.compile(
    r"(?:It|Its|They|Their|This|These|That|Those|Such|Otherwise|However|Then)\b|[它该此其]|这|否则|但"
)
_QUALIFIES = re.compile(r"(?:However|But|Except|Unless|This does not|The exception)\b|但|除非|不过")
_COMPARES = re.compile(
    r"\b(?:or|than|versus|vs|both|compared?|differen(?:ce|t))\b|还是|相比|比.*[多少高低长短早晚]|分别|区别|哪[个家边种].?更",
    re.IGNORECASE,
)


def compares(question: str) -> bool:
    return bool(_COMPARES.search(question))


def choose(
    passage: Passage, shares: Sequence[float], least: float, room: int, question: str = ""
) -> set[int]:
    """The best strip, then while there is room: those that it leans on, those with at least this
    share of the answer, and those that alone hold a word of the question."""
    strips = passage.strips
    ranked = sorted(range(len(strips)), key=lambda index: -shares[index])
    best = ranked[0]
    wanted = [index for index in ranked[1:] if shares[index] >= least]
    words = [set(terms(strip)) for strip in strips] if question else []
    for term in dict.fromkeys(terms(question)):
        holding = [index for index, held in enumerate(words) if term in held]
        wanted += holding if len(holding) == 1 and len(term) > 1 else []
    if best > 0 and _LEANS_BACK.match(strips[best]):
        wanted.insert(0, best - 1)
    if best + 1 < len(strips) and _QUALIFIES.match(strips[best + 1]):
        wanted.insert(0, best + 1)
    kept = {best}
    if strips[best].rstrip().endswith((":", "：")):  # It only introduces a list.
        return kept.union(range(best, len(strips)))
    for index in wanted:
        if sum(width(strips[i]) for i in kept | {index}) <= room:
            kept.add(index)
    return kept


def recompose(passage: Passage, kept: Iterable[int]) -> str:
    order = sorted(kept)
    return "".join(
        (GAP if place and index - 1 != order[place - 1] else "") + passage.strips[index]
        for place, index in enumerate(order)
    ).strip()
