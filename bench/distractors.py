"""Large knowledge bases without the wait to embed them: real passages among synthetic ones."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby, islice
from pathlib import Path
from random import Random

import numpy as np
from harness import Question, Suite

from cragway.knowledge.documents import Passage
from cragway.knowledge.library import EmbeddedShelf, Library
from cragway.knowledge.shelf import Entry, Origin, whole
from cragway.models.tensors import Floats
from cragway.router import AsyncCragway

COMMIT_PASSAGES = 2000
NOISE = 0.5  # The length of what is added to a unit vector.
ORIGIN = Origin(file="", digest="")
NOTE = (
    "The rest are synthetic distractors: sentences of passages that no question is about, "
    "recombined, with perturbed vectors."
)


def synthetic(donors: Sequence[tuple[Passage, Floats]]) -> Iterator[tuple[Entry, Floats]]:
    """Half of each of two passages' sentences, and a vector near the middle of theirs."""
    random, noise, seen = Random(0), np.random.default_rng(0), set[int]()
    while True:
        (first, one), (second, other) = random.sample(donors, 2)
        strips = tuple(
            strip
            for donor in (first, second)
            for strip in random.sample(donor.strips, (len(donor.strips) + 1) // 2)
        )
        if hash(strips) not in seen:
            seen.add(hash(strips))
            passage = Passage(f"synthetic-{len(seen)}", 0, first.headings, strips)
            vector = (one + other) / 2 + noise.normal(0, NOISE / len(one) ** 0.5, len(one))
            yield Entry(ORIGIN, None, [passage]), vector / np.linalg.norm(vector)


async def build(
    home: Path, suites: Sequence[Suite], asked: Sequence[Question], sizes: Mapping[str, int]
) -> int:
    """Each knowledge base gets the suites' passages, and distractors up to its size.

    Returns the bytes of one vector.
    """
    real = [passage for suite in suites for passage in suite.passages]
    if len(real) > min(sizes.values()):
        raise SystemExit(f"the suites have {len(real):,} passages, more than the size asked for")
    about = {document for question in asked for document in question.about}
    documents = [Entry(ORIGIN, None, [*own]) for _, own in groupby(real, lambda p: p.document)]
    library = Library(home / "indexes")
    async with AsyncCragway() as gateway:
        embedder = await gateway.parts.embedder()
        vectors = await embedder.embed([whole(passage) for passage in real])
        donors = [pair for pair in zip(real, vectors, strict=True) if pair[0].document not in about]
        if len(donors) ** 2 < 2 * max(sizes.values()):
            raise SystemExit(f"{len(donors)} passages are too few to recombine; add a suite")
        for name, size in sizes.items():
            async with library.lock(name), EmbeddedShelf(library, name).writer(embedder) as writer:
                await writer.commit([], documents, vectors)
                filling = islice(synthetic(donors), size - len(real))
                while batch := list(islice(filling, COMMIT_PASSAGES)):
                    entries, rows = zip(*batch, strict=True)
                    await writer.commit([], entries, np.array(rows, np.float32))
    return int(vectors[0].nbytes)
