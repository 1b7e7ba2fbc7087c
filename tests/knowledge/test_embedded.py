"""The embedded store's search by vector is exact, whichever way it finds the allowed rows."""

import numpy as np
import pytest
from support.shelves import LetterEmbedder

from cragway.knowledge.documents import Passage
from cragway.knowledge.embedded import EmbeddedStore
from cragway.knowledge.embedded_writer import Writer
from cragway.knowledge.filters import Filter
from cragway.knowledge.shelf import Entry, Origin
from cragway.knowledge.store import Search

COUNT, DROPPED = 2000, 100


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    """Documents are numbered from the nearest to the query, and the very nearest are dropped."""
    folder, embedder, random = (
        tmp_path_factory.mktemp("kb"),
        LetterEmbedder(),
        np.random.default_rng(0),
    )
    query, *vectors = random.standard_normal((COUNT + 1, embedder.dimensions), np.float32)
    ranks = np.argsort(np.argsort(-np.array(vectors) @ query)).tolist()
    passages = [Passage(str(n), 0, (), ("Text.",), {"rank": n, "odd": n % 2}) for n in ranks]
    writer = Writer(folder, embedder)
    writer.commit([], [Entry(Origin("", ""), None, [p]) for p in passages], np.array(vectors))
    writer.commit([str(n) for n in range(DROPPED)], [], np.empty((0, embedder.dimensions)))
    writer.close()
    return EmbeddedStore(folder, embedder), query


@pytest.mark.parametrize(
    ("condition", "without", "expected"),
    [
        (None, (), range(100, 130)),
        (None, range(500), range(500, 530)),
        ({"key": "odd", "value": 1}, [101], range(103, 163, 2)),
        ({"key": "rank", "operator": ">=", "value": 1200}, (), range(1200, 1230)),
        ({"key": "rank", "value": [7, 1999, 300]}, (), [300, 1999]),
        ({"key": "rank", "value": 300}, [300], []),
    ],
)
async def test_the_nearest_allowed_passages_are_found(index, condition, without, expected):
    store, query = index
    wanted = condition and Filter(conditions=[condition])
    found = await store.search(Search("", query, 30, "", wanted, [str(n) for n in without]))
    assert [int(passage.document) for passage in found] == list(expected)
