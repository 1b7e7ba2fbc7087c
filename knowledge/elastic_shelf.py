"""Creating, changing and deleting a knowledge base on a cluster. `elastic` explains the layout."""

import asyncio
import json
import secrets
import time
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import asdict

from cragway.knowledge.cluster import Action, Cluster, IndexExistsError, MissingIndexError
from cragway.knowledge.elastic import (
    FORMAT,
    ElasticStore,
    head_in,
    head_of,
    index_of,
    of_kind,
    read_manifest,
    revision_of,
)
from cragway.knowledge.filters import tags
from cragway.knowledge.shelf import (
    Entry,
    Origin,
    Summary,
    check_embedder,
    new_manifest,
    searchable,
)
from cragway.knowledge.tag_queries import numbers
from cragway.knowledge.vectors import VECTORS, Json, Vectors
from cragway.models.embedder import Embedder
from cragway.models.tensors import Floats

DROPS = 1000  # Documents dropped in one step.
# No write is still under way after this long, even by a clock in the wrong time zone.
ABANDONED_SECONDS = 24 * 3600
OVERTAKEN = "another writer changed it at the same moment"


class ElasticShelf:
    def __init__(self, cluster: Cluster, name: str) -> None:
        self.cluster = cluster
        self._name = name
        self._index = index_of(name)

    def store(self, embedder: Embedder) -> ElasticStore:
        return ElasticStore(self.cluster, self._name, embedder)

    async def summary(self) -> Summary:
        manifest = await read_manifest(self.cluster, self._name)
        sums = {"passages": {"stats": {"field": "passages"}}}
        [reply] = await self.cluster.search(self._index, {"size": 0, "aggregations": sums})
        found, place = reply["aggregations"]["passages"], f"{self.cluster.name}/{self._index}"
        return Summary(self._name, found["count"], int(found["sum"]), manifest["embedder"], place)

    async def origins(self, ids: Collection[str] | None = None) -> dict[str, Origin]:
        try:
            await read_manifest(self.cluster, self._name)
        except MissingIndexError:
            return {}
        if ids is None:
            found = self.cluster.scan(self._index, of_kind("head"), ["document", "origin"])
            heads = [head async for head in found]
        else:
            keys = [head_of(id_) for id_ in ids]
            heads = [*(await self.cluster.get(self._index, keys, "document,origin")).values()]
        return {h["_source"]["document"]: Origin(**h["_source"]["origin"]) for h in heads}

    @asynccontextmanager
    async def writer(self, embedder: Embedder) -> AsyncIterator["ElasticWriter"]:
        try:
            manifest = await read_manifest(self.cluster, self._name)
        except MissingIndexError:
            body = _new_index(self._name, embedder, await self.cluster.vector_kind())
            with suppress(IndexExistsError):
                await self.cluster.call("PUT", self._index, body=body)
            manifest = await read_manifest(self.cluster, self._name)
        check_embedder(self._name, manifest, embedder)
        writer = ElasticWriter(self.cluster, self._name, VECTORS[manifest["vectors"]])
        await writer.sweep()
        yield writer

    async def delete(self) -> None:
        with suppress(MissingIndexError):
            await read_manifest(self.cluster, self._name)  # Refuses an index of someone else's.
            await self.cluster.call("DELETE", self._index)


def _new_index(name: str, embedder: Embedder, vectors: str) -> Json:
    keywords = ("kind", "key", "head", "revision", "tag", "number")
    words = {"type": "text", "analyzer": "whitespace", "index_options": "freqs"}
    properties = {
        **{field: {"type": "keyword"} for field in keywords},
        "written": {"type": "long"},
        "stamp": {"type": "integer"},
        "passages": {"type": "integer"},
        "body": words,
        "heading": words,
        "vector": VECTORS[vectors].mapping(embedder.dimensions),
    }
    manifest = new_manifest(FORMAT, embedder) | {"name": name, "vectors": vectors}
    return {
        "settings": {"index.knn": True} if vectors == "knn_vector" else {},
        "mappings": {"dynamic": "false", "_meta": {"cragway": manifest}, "properties": properties},
    }


class ElasticWriter:
    """Writers on other machines share no lock, so a head changes only if it is as it was read."""

    def __init__(self, cluster: Cluster, name: str, vectors: Vectors) -> None:
        self._cluster = cluster
        self._name = name
        self._index = index_of(name)
        self._vectors = vectors

    async def commit(
        self, drop: Sequence[str], entries: Sequence[Entry], vectors: Floats
    ) -> Mapping[str, str]:
        refused = await self._apply([], entries, vectors) if entries else {}
        for start in range(0, len(drop), DROPS):
            refused |= await self._apply(drop[start : start + DROPS], [], vectors[:0])
        return refused

    async def sweep(self) -> None:
        """Delete the passages that interrupted writes left, if there are more than heads count."""
        aged = {"range": {"written": {"lt": int(time.time()) - ABANDONED_SECONDS}}}
        passages = {"bool": {"filter": [aged, of_kind("passage")]}}
        sums = {"counted": {"sum": {"field": "passages"}}}
        found, heads = await self._cluster.search(
            self._index,
            {"size": 0, "query": passages, "track_total_hits": True},
            {"size": 0, "query": aged, "aggregations": sums},
        )
        if found["hits"]["total"]["value"] <= heads["aggregations"]["counted"]["value"]:
            return
        keys = [hit["_id"] async for hit in self._cluster.scan(self._index, passages, [])]
        for start in range(0, len(keys), DROPS):
            some = keys[start : start + DROPS]
            owners = await self._heads(set(map(head_in, some)))
            live = {head["_source"]["revision"] for head in owners.values()}
            await self._delete([key for key in some if revision_of(key) not in live])

    async def _apply(
        self, drop: Sequence[str], entries: Sequence[Entry], vectors: Floats
    ) -> dict[str, str]:
        """Write the new passages, then the heads, then delete whichever passages lost."""
        ids = {head_of(id_): id_ for id_ in [*drop, *(entry.id for entry in entries)]}
        new = {head_of(entry.id): entry for entry in entries}
        revisions = {head: f"{head}:{secrets.token_hex(8)}" for head in new}
        # Writing to an index that was deleted meanwhile would create one with no mapping.
        await read_manifest(self._cluster, self._name)
        before = await self._heads(ids)
        # Listed before the commit, these can only be the old revision, the remains of a crash,
        # or the work of a writer whose own commit will now fail.
        listed = self._cluster.scan(self._index, {"terms": {"head": [*ids]}}, [])
        old = [hit["_id"] async for hit in listed]

        records = await asyncio.to_thread(self._passages, new, revisions, vectors)
        keys, now = [record["key"] for record in records], {"written": int(time.time())}
        failed = await self._bulk([({"index": {"_id": r["key"]}}, r | now) for r in records])
        refused = {head_in(keys[number]): cause for number, cause in failed.items()}
        for head in new.keys() & before.keys():
            if Origin(**before[head]["_source"]["origin"]).uploaded != new[head].origin.uploaded:
                refused[head] = OVERTAKEN

        moving = [head for head in ids if head not in refused and (head in new or head in before)]
        records = [_head(h, new[h], revisions[h]) | now if h in new else {} for h in moving]
        failed = await self._bulk(
            [_swap(h, before.get(h), record) for h, record in zip(moving, records, strict=True)]
        )
        # Read back, because a request that the client sent twice conflicts with itself.
        after = await self._heads([moving[number] for number in failed])
        for number, cause in failed.items():
            head = moving[number]
            if after.get(head, {}).get("_source", {}).get("revision") != revisions.get(head):
                refused[head] = OVERTAKEN if cause.startswith("version_conflict") else cause

        won = set(moving) - refused.keys()
        lost = [key for key in old if head_in(key) in won]
        await self._delete(lost + [key for key in keys if head_in(key) in refused])
        return {ids[head]: cause for head, cause in refused.items()}

    async def _heads(self, heads: Collection[str]) -> dict[str, Json]:
        return await self._cluster.get(self._index, [*heads], "revision,origin")

    async def _delete(self, passages: Sequence[str]) -> None:
        """Any that stay are never returned, and a later sweep takes them."""
        await self._bulk([({"delete": {"_id": key}},) for key in passages])

    async def _bulk(self, actions: Sequence[Action]) -> dict[int, str]:
        return await self._cluster.bulk(self._index, actions)

    def _passages(
        self, entries: Mapping[str, Entry], revisions: Mapping[str, str], vectors: Floats
    ) -> list[Json]:
        placed = ((head, p) for head, entry in entries.items() for p in entry.passages)
        return [
            {
                "kind": "passage",
                "key": f"{revisions[head]}:{passage.position}",
                "head": head,
                "revision": revisions[head],
                "tag": (tagged := tags(passage.metadata)),
                "number": numbers(tagged),
                "vector": self._vectors.value(vector),
                # As text, so that the cluster has no opinion on the metadata's keys and numbers.
                "passage": json.dumps(passage.stored(), ensure_ascii=False, default=str),
                **searchable(passage),
            }
            for (head, passage), vector in zip(placed, vectors.tolist(), strict=True)
        ]


def _head(head: str, entry: Entry, revision: str) -> Json:
    record = {
        "kind": "head",
        "key": head,
        "revision": revision,
        "document": entry.id,
        "origin": asdict(entry.origin),
        "passages": len(entry.passages),
    }
    if entry.edition:
        record |= {"edition": json.dumps(asdict(entry.edition)), "stamp": secrets.randbits(31)}
    return record


def _swap(head: str, before: Json | None, record: Json) -> Action:
    """An empty `record` deletes."""
    if not before:
        return {"create": {"_id": head}}, record
    same = {"_id": head, "if_seq_no": before["_seq_no"], "if_primary_term": before["_primary_term"]}
    return ({"index": same}, record) if record else ({"delete": same},)
