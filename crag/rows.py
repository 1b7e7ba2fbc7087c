"""Table rows. They look alike to the evaluator, which often points one row off, or misses that a
row links on. Their words settle which row is meant."""

import re
from collections import Counter

import numpy as np

from cragway.knowledge.documents import Passage
from cragway.knowledge.formats.tables import cells
from cragway.knowledge.text import terms, width
from cragway.models.tensors import Floats

TERM_ODDS, MOST_TERMS = 6.0, 3
NAME_WIDTHS = range(6, 41)


def focus(shares: Floats, passage: Passage, asked: str) -> Floats:
    """Share the rows' part out again, in favour of those that alone hold words that were asked."""
    rows = {
        i: set(terms(" ".join(c.values()))) for i, s in enumerate(passage.strips) if (c := cells(s))
    }
    if len(rows) < 2:
        return shares
    counts = Counter(term for held in rows.values() for term in held)
    telling = {term for term in terms(asked) if counts[term] == 1 and len(term) > 1}
    odds = [TERM_ODDS ** min(len(held & telling), MOST_TERMS) for held in rows.values()]
    places, focused = list(rows), shares.copy()
    weighted = (shares[places] + 0.01 * shares[places].sum() + 1e-9) * np.array(odds)
    focused[places] = weighted / weighted.sum() * shares[places].sum()
    return focused


def named(passage: Passage, asked: str) -> list[tuple[int, str]]:
    """Each row that alone has a value which was asked about, with the other names in that row."""
    rows = [[*cells(strip).values()] for strip in passage.strips]
    counts = Counter(value for row in rows for value in row)
    said = [value for value in counts if width(value) in NAME_WIDTHS and _says(asked, value)]
    # "Senior Engineer" does not name the row of "Engineer".
    whole = [name for name in said if not any(name in other != name for other in said)]
    found = []
    for index, row in enumerate(rows):
        keys = [name for name in row if name in whole and counts[name] == 1]
        others = [
            v for v in row if v not in keys and v[:1].isalpha() and width(v) < NAME_WIDTHS.stop
        ]
        if keys and others:
            found.append((index, others[0]))
    return found


def _says(text: str, name: str) -> bool:
    return bool(re.search(rf"(?<![a-z]){re.escape(name)}(?![a-z])", text, re.IGNORECASE))
