"""What every store offers to the pipeline."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar

from cragway.knowledge.documents import Passage
from cragway.knowledge.editions import Editions
from cragway.knowledge.filters import Filter
from cragway.knowledge.text import terms
from cragway.models.tensors import Floats

Key = TypeVar("Key", bound=Hashable)

# Lower than the customary 60: with a handful of candidates graded, a first place on one list must
# beat middling places on both.
FUSION_OFFSET = 3
DEPTH = 30  # How far down each ranking fusion looks.
MAX_TERMS = 256  # In two fields, this stays under Lucene's limit of 1,024 clauses.
VECTOR_WEIGHT = 1.0


@dataclass(frozen=True)
class Wording:
    """One BM25 ranking, over each passage's heading path and text, and its headings once more."""

    text: str
    weight: float
    heading_boost: float

    @property
    def terms(self) -> list[str]:
        return list(dict.fromkeys(terms(self.text)))[:MAX_TERMS]


@dataclass(frozen=True)
class Search:
    text: str
    vector: Floats
    limit: int
    name: str = ""
    """Something that the passage should be about, such as a bridge entity."""
    filter: Filter | None = None
    without: Collection[str] = ()
    """Documents to leave out."""
    mentions: str = ""
    """A text that may name the passage's heading."""

    @property
    def depth(self) -> int:
        return max(DEPTH, self.limit)

    def wordings(self) -> list[Wording]:
        named = [Wording(self.name, weight=2, heading_boost=2)] if self.name else []
        named += [Wording(self.mentions, weight=2, heading_boost=100)] if self.mentions else []
        return [Wording(self.text, weight=1, heading_boost=0.5), *named]


class Store(Protocol):
    async def search(self, search: Search) -> list[Passage]:
        """The best passages first. A failure is an `OutageError`, never an empty list."""

    async def editions(self) -> Editions: ...


def fuse(rankings: Iterable[tuple[float, Sequence[Key]]]) -> list[Key]:
    """Weighted reciprocal rank fusion, which needs no common scale between the lists."""
    scores: dict[Key, float] = defaultdict(float)
    for weight, ranking in rankings:
        for rank, key in enumerate(ranking):
            scores[key] += weight / (FUSION_OFFSET + rank)
    return sorted(scores, key=lambda key: -scores[key])
