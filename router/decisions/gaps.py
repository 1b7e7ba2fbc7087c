"""Unanswered questions by topic: the documents to write next."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from cragway.models.embedder import Embedder
from cragway.models.tensors import Floats
from cragway.router.decisions.ledger import Selection
from cragway.router.decisions.log import DecisionLog
from cragway.router.decisions.record import Decision

MAX_DECISIONS = 20_000
MAX_WORDINGS = 1000  # Each is embedded, on the cores that serve requests.
EXAMPLES = 5
# The mean cosine distance within a topic. With the default embedder, rewordings of a question are
# mostly nearer than this, and questions on different subjects further.
TOPIC_DISTANCE = 0.5


@dataclass(frozen=True)
class Gap:
    topic: str
    """The most typical of its questions."""
    count: int
    unsure: int
    """How many of them got a partial answer."""
    questions: list[str]
    nearest: str | None
    """The document that most often came closest."""
    last: float


@dataclass(frozen=True)
class Gaps:
    unanswered: int
    ungrouped: int
    """Those logged without text, and the rarest wordings if there are too many."""
    gaps: list[Gap]


async def find_gaps(log: DecisionLog, selection: Selection, embedder: Embedder, top: int) -> Gaps:
    decisions = await log.decisions(replace(selection, only="gaps", limit=MAX_DECISIONS))
    alike: dict[str, list[Decision]] = defaultdict(list)
    for decision in decisions:
        if question := decision.detail.question:
            alike[" ".join(question.casefold().split())].append(decision)
    wordings = sorted(alike.values(), key=len, reverse=True)[:MAX_WORDINGS]
    texts = [same[0].detail.question or "" for same in wordings]
    vectors = np.empty((len(texts), embedder.dimensions), np.float32)
    for start in range(0, len(texts), 16):  # Requests get their turn in between.
        vectors[start : start + 16] = await embedder.embed(texts[start : start + 16])
    gaps = [
        _gap([wordings[n] for n in topic], [texts[n] for n in topic], vectors[topic])
        for topic in await asyncio.to_thread(_topics, vectors)
    ]
    gaps.sort(key=lambda gap: (-gap.count, -gap.last))
    return Gaps(len(decisions), len(decisions) - sum(map(len, wordings)), gaps[:top])


def _topics(vectors: Floats) -> list[list[int]]:
    from sklearn.cluster import AgglomerativeClustering

    if len(vectors) < 2:
        return [[0]] * len(vectors)
    labels = AgglomerativeClustering(
        None, metric="cosine", linkage="average", distance_threshold=TOPIC_DISTANCE
    ).fit_predict(vectors)
    return [np.flatnonzero(labels == label).tolist() for label in np.unique(labels)]


def _gap(wordings: Sequence[list[Decision]], texts: list[str], vectors: Floats) -> Gap:
    centre = np.average(vectors, axis=0, weights=[len(same) for same in wordings])
    decisions = [decision for same in wordings for decision in same]
    return Gap(
        topic=texts[int(np.vecdot(vectors, centre).argmax())],
        count=len(decisions),
        unsure=sum(decision.trail.outcome == "partial" for decision in decisions),
        questions=texts[:EXAMPLES],
        nearest=Counter(decision.detail.nearest for decision in decisions).most_common(1)[0][0],
        last=max(decision.trail.time for decision in decisions),
    )
