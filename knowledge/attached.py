"""An index that someone else keeps. It is only read, and documents are cut as they are found."""

import asyncio
import math
import re
import time
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import islice
from typing import Any, NoReturn

from cragway.config.errors import ConfigurationError, InvalidInputError
from cragway.knowledge.bindings import Fields
from cragway.knowledge.cluster import Cluster
from cragway.knowledge.documents import Content, Passage, cut
from cragway.knowledge.editions import Editions
from cragway.knowledge.elastic import RECHECK_SECONDS
from cragway.knowledge.filters import Condition, as_text
from cragway.knowledge.formats.markdown import text_blocks
from cragway.knowledge.shelf import Summary, whole
from cragway.knowledge.store import MAX_TERMS, VECTOR_WEIGHT, Search, Wording, fuse
from cragway.knowledge.tag_queries import NOTHING, combine
from cragway.knowledge.text import terms
from cragway.knowledge.vectors import VECTORS, Json
from cragway.models.embedder import Embedder

MAX_TEXT_CHARS = 100_000  # Of each document found; cutting them is on the request's path.
MAX_FILTER_VALUES = 10_000
_TOKEN = re.compile(r"[A-Za-z0-9]+|[^\W_]")  # At worst, an analyser makes a token of each of these.


class AttachedShelf:
    def __init__(
        self, cluster: Cluster, name: str, index: str, fields: Fields, embedder: str | None
    ) -> None:
        self.cluster, self.name, self.index, self.fields = cluster, name, index, fields
        self.embedder = embedder
        self._checked: tuple[float, Json] | None = None

    def store(self, embedder: Embedder) -> "AttachedStore":
        if self.embedder not in (None, embedder.name):
            raise ConfigurationError(
                f"the vectors of {self.name} were made by {self.embedder}, and the embedder is "
                f"{embedder.name}; change one, or attach the index without its vectors"
            )
        return AttachedStore(self)

    async def summary(self) -> Summary:
        await self.types()
        [reply] = await self.cluster.search(self.index, {"size": 0, "track_total_hits": True})
        count, place = reply["hits"]["total"]["value"], f"{self.cluster.name}/{self.index}"
        return Summary(self.name, count, None, self.embedder or "text only", f"{place}, attached")

    async def origins(self, ids: Collection[str] | None = None) -> NoReturn:
        raise self._read_only()

    def writer(self, embedder: Embedder) -> NoReturn:
        raise self._read_only()

    async def delete(self) -> None:
        """The index is not Cragway's to delete."""

    async def types(self) -> Json:
        """Each field's abilities, by type. A search of an absent field would just find nothing."""
        if self._checked and time.monotonic() - self._checked[0] < RECHECK_SECONDS:
            return self._checked[1]
        fields = self.fields
        searched = [name for name in (fields.text, fields.title) if name]
        named = [name for name in (*searched, fields.id, fields.vector, *fields.metadata) if name]
        asked = ",".join([*named, *(f"{name}.keyword" for name in fields.metadata)])
        reply = await self.cluster.call("GET", self.index, "_field_caps", fields=asked)
        if "fields" not in reply or reply.get("failures") or not reply.get("indices"):
            raise self.cluster.outage(f"could not describe the index {self.index}")
        found: Json = reply["fields"]
        for name in named:
            if name not in found:
                raise self._unfit(f"has no field {name!r}")
        for name in searched:
            if not all("text" in kind and able["searchable"] for kind, able in found[name].items()):
                raise self._unfit(f"does not hold {name!r} as searchable text")
        if fields.vector and [*found[fields.vector]] not in (["dense_vector"], ["knn_vector"]):
            raise self._unfit(f"does not hold {fields.vector!r} as a dense_vector or knn_vector")
        self._checked = time.monotonic(), found
        return found

    def _unfit(self, what: str) -> ConfigurationError:
        return ConfigurationError(f"the index {self.index} {what}; fix the binding of {self.name}")

    def _read_only(self) -> InvalidInputError:
        return InvalidInputError(f"{self.name} is an attached index, which Cragway only reads")


class AttachedStore:
    def __init__(self, shelf: AttachedShelf) -> None:
        self._shelf = shelf
        self._fields = shelf.fields

    async def editions(self) -> Editions:
        """Telling editions apart takes a reading of every document, which only ingest does."""
        return Editions([])

    async def search(self, search: Search) -> list[Passage]:
        shelf, fields, types = self._shelf, self._fields, await self._shelf.types()
        allowed: Json = {"match_all": {}}
        if search.filter:
            meeting = [await self._meeting(c, types) for c in search.filter.conditions]
            allowed = combine(search.filter, meeting)
        wanted = [(w.weight, self._by_words(w, allowed)) for w in search.wordings()]
        if fields.vector:
            vectors = VECTORS[next(iter(types[fields.vector]))]
            nearest = vectors.search(fields.vector, search.vector.tolist(), allowed, search.limit)
            wanted.append((VECTOR_WEIGHT, nearest))
        source = [name for name in (fields.text, fields.title, fields.id, *fields.metadata) if name]
        common = {"size": search.limit, "_source": {"includes": source}, "track_total_hits": False}
        replies = await shelf.cluster.search(shelf.index, *(body | common for _, body in wanted))
        rankings = [{(h["_index"], h["_id"]): h for h in r["hits"]["hits"]} for r in replies]
        hits = {key: hit for ranking in rankings for key, hit in ranking.items()}
        order = fuse((w, [*ranking]) for (w, _), ranking in zip(wanted, rankings, strict=True))
        documents = await asyncio.to_thread(lambda: [self._cut(hits[key]) for key in order])
        if documents and not any(documents):
            raise ConfigurationError(
                f"the documents found in {shelf.index} have no {fields.text!r} in their _source"
            )
        documents = [d for d in documents if d and d[0].document not in search.without]
        return await asyncio.to_thread(_best, documents, search)

    def _by_words(self, wording: Wording, allowed: Json) -> Json:
        """The index's own analysers apply, so the words go as typed, up to the clause limit."""
        excess = next(islice(_TOKEN.finditer(wording.text), MAX_TERMS, None), None)
        words = wording.text[: excess.start() if excess else None]
        fields = ((self._fields.text, 1), (self._fields.title, wording.heading_boost))
        either = [{"match": {f: {"query": words, "boost": boost}}} for f, boost in fields if f]
        return {
            "query": {"bool": {"should": either, "minimum_should_match": 1, "filter": [allowed]}}
        }

    async def _meeting(self, condition: Condition, types: Json) -> Json:
        """The field's values are listed and matched here, so a filter means what it always does."""
        name = next((n for n in self._fields.metadata if as_text(n) == as_text(condition.key)), "")
        if not name:
            return NOTHING
        listable = (
            field
            for field in (name, f"{name}.keyword")
            if field in types and all(able["aggregatable"] for able in types[field].values())
        )
        if not (field := next(listable, None)):
            raise InvalidInputError(f"cannot filter by {name!r}: the index holds it as free text")
        listing = {"values": {"terms": {"field": field, "size": MAX_FILTER_VALUES}}}
        [reply] = await self._shelf.cluster.search(
            self._shelf.index, {"size": 0, "aggregations": listing}
        )
        found = reply["aggregations"]["values"]
        if found["sum_other_doc_count"]:
            raise InvalidInputError(
                f"cannot filter by {name!r}: it has over {MAX_FILTER_VALUES:,} distinct values"
            )
        values = (bucket.get("key_as_string", bucket["key"]) for bucket in found["buckets"])
        return {"terms": {field: [v for v in values if v != "" and condition.matches(as_text(v))]}}

    def _cut(self, hit: Json) -> list[Passage]:
        source, fields = hit.get("_source", {}), self._fields
        text = "\n\n".join(map(str, _values(source, fields.text)))[:MAX_TEXT_CHARS]
        title = " ".join(map(str, _values(source, fields.title)))
        document = str(next(iter(_values(source, fields.id)), hit["_id"]))
        found = {name: _values(source, name) for name in fields.metadata}
        metadata = {name: v if v[1:] else v[0] for name, v in found.items() if v}
        return cut(document, title, Content(text_blocks(text), title, metadata))


def _values(source: Any, path: str | None) -> list[Any]:
    """A dotted name may be one key or a path through objects, and any step may be a list."""
    if source is None or path is None:
        return []
    if isinstance(source, list):
        return [value for item in source for value in _values(item, path)]
    if not isinstance(source, dict):
        return [] if path else [source]
    return [
        value
        for key, item in source.items()
        if f"{path}.".startswith(f"{key}.")
        for value in _values(item, path[len(key) + 1 :])
    ]


def _best(documents: Sequence[Sequence[Passage]], search: Search) -> list[Passage]:
    """The cluster ranked whole documents. Rare words of the search pick the passages in them."""
    asked = {term for wording in search.wordings() for term in wording.terms}
    shared = {p: asked.intersection(terms(whole(p))) for document in documents for p in document}
    counts = Counter(term for found in shared.values() for term in found)
    scores = {
        passage: math.fsum(math.log(1 + len(shared) / counts[term]) for term in found)
        for passage, found in shared.items()
    }
    leaders = [max(document, key=scores.__getitem__) for document in documents]
    matching = sorted((p for p in scores if scores[p]), key=lambda p: -scores[p])
    return fuse([(1, leaders), (1, matching)])[: search.limit]
