"""Searching a knowledge base that Cragway keeps in Elasticsearch or OpenSearch.

A cluster has no transactions, so each document has a *head* record that names its live *revision*.
Writing the head is the commit: passages of any other revision are never returned.

    head      <hash of the document's id>
    revision  <head>:<random>
    passage   <revision>:<position>
"""

import hashlib
import json
import re
import time
from collections.abc import Collection

from cragway.config.errors import ConfigurationError
from cragway.knowledge.cluster import Cluster, MissingIndexError
from cragway.knowledge.documents import Passage
from cragway.knowledge.editions import Edition, Editions
from cragway.knowledge.shelf import check_embedder, check_format
from cragway.knowledge.store import VECTOR_WEIGHT, Search, Wording, fuse
from cragway.knowledge.tag_queries import passing
from cragway.knowledge.vectors import VECTORS, Json
from cragway.models.embedder import Embedder

FORMAT = 1
PREFIX = "cragway-"
RECHECK_SECONDS = 5  # How long an index is trusted not to have been made anew.
ATTEMPTS = 5  # A search starts again when it meets a document that is being replaced.


def index_of(name: str) -> str:
    """Index names have no capitals, and a limit in bytes."""
    if re.fullmatch(r"[a-z0-9_.-]+", name):
        return f"{PREFIX}kb-{name}"
    return f"{PREFIX}id-{head_of(name)}"


def head_of(document: str) -> str:
    return hashlib.blake2b(document.encode(errors="surrogatepass"), digest_size=16).hexdigest()


def head_in(key: str) -> str:
    return key.partition(":")[0]


def revision_of(passage_key: str) -> str:
    return passage_key.rpartition(":")[0]


def of_kind(kind: str) -> Json:
    return {"term": {"kind": {"value": kind}}}


async def manifests(cluster: Cluster, pattern: str) -> dict[str, Json | None]:
    """By index. One that Cragway did not make has none."""
    found = await cluster.call("GET", pattern, "_mapping", expand_wildcards="open,closed")
    try:
        return {name: at["mappings"].get("_meta", {}).get("cragway") for name, at in found.items()}
    except (LookupError, TypeError, AttributeError):
        raise cluster.outage("sent something other than mappings") from None


async def read_manifest(cluster: Cluster, name: str) -> Json:
    """Raises `MissingIndexError`."""
    index = index_of(name)
    try:
        found = await manifests(cluster, index)
    except MissingIndexError as error:
        raise MissingIndexError(f"{error}; `cragway ingest {name} PATH` creates it") from None
    if not found:
        raise cluster.outage(f"sent no mapping for {index}")
    if not (manifest := found.get(index)):
        raise ConfigurationError(f"the index {index} was not made by Cragway; use another name")
    check_format(name, manifest, FORMAT)
    return manifest


class ElasticStore:
    def __init__(self, cluster: Cluster, name: str, embedder: Embedder) -> None:
        self._cluster = cluster
        self._name = name
        self._index = index_of(name)
        self._embedder = embedder
        self._checked: tuple[float, Json] | None = None
        self._editions: tuple[object, Editions] | None = None

    async def search(self, search: Search) -> list[Passage]:
        stale: set[str] = set()
        for _ in range(ATTEMPTS):
            ranked = await self._rank(search, stale)
            best, revisions = ranked[: search.limit], stale | set(map(revision_of, ranked))
            heads = set(map(head_in, revisions))
            records = await self._cluster.get(self._index, [*heads, *best], "revision,passage")
            live = {records[head]["_source"]["revision"] for head in heads if head in records}
            passages = [
                Passage.from_stored(json.loads(records[key]["_source"]["passage"]))
                for key in best
                if key in records and revision_of(key) in live
            ]
            if revisions - live == stale and len(passages) == len(best):
                return passages
            stale = revisions - live
        if not passages:
            raise self._cluster.outage(f"is still being sent the documents of {self._name}")
        return passages

    async def editions(self) -> Editions:
        """Read again only if the count of such heads, or the sum of their random stamps, moved."""
        await self._manifest()
        query = {"exists": {"field": "stamp"}}
        sums = {"stamps": {"stats": {"field": "stamp"}}}
        [reply] = await self._cluster.search(
            self._index, {"query": query, "size": 0, "aggregations": sums}
        )
        if not self._editions or self._editions[0] != reply["aggregations"]:
            heads = self._cluster.scan(self._index, query, ["edition"])
            found = [Edition(**json.loads(head["_source"]["edition"])) async for head in heads]
            self._editions = reply["aggregations"], Editions(found)
        return self._editions[1]

    async def _manifest(self) -> Json:
        if not self._checked or time.monotonic() - self._checked[0] > RECHECK_SECONDS:
            manifest = await read_manifest(self._cluster, self._name)
            check_embedder(self._name, manifest, self._embedder)
            self._checked = time.monotonic(), manifest
        return self._checked[1]

    async def _rank(self, search: Search, stale: Collection[str]) -> list[str]:
        """Fused here, as the engines' own fusion needs a licence or a plugin."""
        allowed = {
            "bool": {
                "filter": [
                    of_kind("passage"),
                    *([passing(search.filter)] if search.filter else []),
                ],
                "must_not": [
                    {"terms": {"head": [head_of(document) for document in search.without]}},
                    {"terms": {"revision": [*stale]}},
                ],
            }
        }
        vectors = VECTORS[(await self._manifest())["vectors"]]
        nearest = vectors.search("vector", search.vector.tolist(), allowed, search.depth)
        wanted = [(w.weight, _by_words(w, allowed)) for w in search.wordings()]
        wanted.append((VECTOR_WEIGHT, nearest))
        common = {"size": search.depth, "_source": False, "track_total_hits": False}
        replies = await self._cluster.search(self._index, *(body | common for _, body in wanted))
        return fuse(
            (weight, [hit["_id"] for hit in reply["hits"]["hits"]])
            for (weight, _), reply in zip(wanted, replies, strict=True)
        )


def _by_words(wording: Wording, allowed: Json) -> Json:
    words = " ".join(wording.terms)
    fields = (("body", 1), ("heading", wording.heading_boost))
    either = [{"match": {field: {"query": words, "boost": boost}}} for field, boost in fields]
    return {"query": {"bool": {"should": either, "minimum_should_match": 1, "filter": [allowed]}}}
