"""Fitting the classifier to labelled questions."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.linear_model import LogisticRegression

from cragway.classifier.features import BUCKETS, buckets
from cragway.classifier.model import FORMAT, ROUTES, weighted
from cragway.config.errors import InvalidInputError
from cragway.config.files import naming
from cragway.knowledge.formats.labels import label_rows
from cragway.models.embedder import Embedder
from cragway.models.tensors import Floats, Tensors, save_tensors

REGULARISATION = 30.0
FEWEST = 5
SHORT = 25

Labelled = tuple[str, str]


def read_labelled(paths: Sequence[Path]) -> list[Labelled]:
    """A folder stands for each `train.jsonl` under it."""
    files = [
        f
        for path in paths
        for f in (sorted(path.rglob("train.jsonl")) if path.is_dir() else [path])
    ]
    labelled: list[Labelled] = []
    for file in files:
        with naming(file):
            labelled += _labelled(label_rows(file, ("question", "route")))
    counts = Counter(route for _, route in labelled)
    if short := [f"{counts[route]} {route}" for route in ROUTES if counts[route] < FEWEST]:
        raise InvalidInputError(
            f"each route needs {FEWEST} questions; there are {', '.join(short)}"
        )
    return labelled


def _labelled(rows: Iterator[tuple[int, dict[str, Any]]]) -> Iterator[Labelled]:
    for line, row in rows:
        question, route = (str(row.get(key) or "").strip() for key in ("question", "route"))
        if not question:
            raise InvalidInputError(f"line {line} has no question")
        if route.lower() not in ROUTES:
            raise InvalidInputError(f"line {line}: the route {route!r} is not {', '.join(ROUTES)}")
        # A short follow-up, such as "yes", takes its route from the turns before it.
        if not row.get("history") or (len(question) > SHORT and question.endswith(("?", "？"))):
            yield question, route.lower()


def fit(labelled: Sequence[Labelled], vectors: Floats) -> Tensors:
    found = [buckets(question) for question, _ in labelled]
    columns = np.concatenate(found)
    idf = np.log((1 + len(found)) / (1 + np.bincount(columns, minlength=BUCKETS))) + 1
    idf = idf.astype(np.float32)
    values = np.concatenate([weighted(row, idf) for row in found])
    grams = sparse.csr_matrix(
        (values, columns, np.cumsum([0, *map(len, found)])), (len(found), BUCKETS)
    )
    model = LogisticRegression(C=REGULARISATION, class_weight="balanced", max_iter=500)
    model.fit(sparse.hstack([grams, vectors], "csr"), [ROUTES.index(r) for _, r in labelled])
    return {
        "grams": model.coef_[:, :BUCKETS],
        "embedding": model.coef_[:, BUCKETS:],
        "bias": model.intercept_,
        "idf": idf[None],
    }


async def train(labelled: Sequence[Labelled], embedder: Embedder, out: Path) -> None:
    vectors = await embedder.embed([question for question, _ in labelled])
    save_tensors(out, fit(labelled, vectors), FORMAT, {"embedder": embedder.name})
