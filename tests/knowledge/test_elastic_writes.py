"""Writes to a cluster that are refused, interrupted, repeated or overtaken."""

import asyncio
import json

import pytest
from support.clusters import DOWN, records
from support.opensearch import lines
from support.scripted import Reply
from support.shelves import Replica, write

from cragway.config.errors import (
    OutageError,
)
from cragway.knowledge import cluster, elastic_shelf
from cragway.knowledge.elastic import head_of


async def test_a_refused_item_leaves_its_document_as_it_was(replica, proxy, tmp_path):
    docs = write(tmp_path / "docs", {"a.md": "Old a.", "b.md": "Old b."})
    await replica.ingest(docs)
    write(docs, {"a.md": "# One\n\nFine.\n\n# Two\n\nPoison.", "b.md": "New b."})

    def meddle(request):
        if "_bulk" in request.path:
            sent = [
                r | {"stamp": "x"} if "poison" in r.get("body", "") else r
                for r in lines(request.body)
            ]
            request.body = "".join(json.dumps(line) + "\n" for line in sent).encode()

    proxy.meddle = meddle
    report = await replica.ingest(docs)
    assert report.failed == {docs / "a.md": "the store refused 'a.md': mapper_parsing_exception"}
    assert (report.updated, await replica.texts(), records(proxy)) == (1, ["New b.", "Old a."], 4)


async def test_a_full_queue_is_waited_for_and_large_lists_are_paged(
    replica, proxy, tmp_path, monkeypatch
):
    monkeypatch.setattr(cluster, "BULK_PAUSES", (0,))
    monkeypatch.setattr(cluster, "BULK_BYTES", 3000)
    monkeypatch.setattr(cluster, "PAGE", 2)

    def meddle(request):
        if "_bulk" in request.path:
            proxy.meddle = lambda request: None
            full = {"index": {"status": 429, "error": {"type": "rejected_execution_exception"}}}
            return Reply({"errors": True, "items": [full] * (len(lines(request.body)) // 2)})
        return None

    proxy.meddle = meddle
    docs = write(tmp_path / "docs", {f"{n}.md": f"Text {n}." for n in range(5)})
    assert (await replica.ingest(docs)).added == 5
    assert (await replica.ingest(docs)).unchanged == 5
    assert len(await replica.texts()) == 5


async def test_a_write_that_dies_halfway_shows_nothing_and_is_cleared_up(replica, proxy):
    await replica.put("a", "Old.")
    proxy.meddle = lambda request: DOWN if b'"kind":"head"' in request.body else None
    with pytest.raises(OutageError):
        await replica.put("a", "# One\n\nNew.\n\n# Two\n\nNewer.")
    assert records(proxy) == 4
    assert [passage.text for passage in await replica.search("new", limit=1)] == ["Old."]
    proxy.meddle = lambda request: None
    await replica.put("a", "Newest.")
    assert (await replica.texts(), records(proxy)) == (["Newest."], 2)


async def test_passages_that_outlive_their_document_are_hidden_then_swept(
    replica, proxy, monkeypatch
):
    await replica.put("a", "Deleted.")
    await replica.put("b", "Kept.")
    passage = f'{{"delete":{{"_id":"{head_of("a")}:'.encode()
    proxy.meddle = lambda request: DOWN if passage in request.body else None
    with pytest.raises(OutageError):
        await replica.stores.drop("kb", replica.snapshot(), "a")
    proxy.meddle = lambda request: None
    await replica.put("c", "Too soon to sweep.")
    assert (sorted(await replica.found()), records(proxy)) == (["b", "c"], 5)
    monkeypatch.setattr(elastic_shelf, "ABANDONED_SECONDS", -60)
    await replica.stores.drop("kb", replica.snapshot(), "c")
    assert (await replica.texts(), records(proxy)) == (["Kept."], 2)


async def test_of_two_writers_on_different_machines_one_wins_wholly(replica, proxy, tmp_path):
    await replica.put("a", "Old.")
    loop = asyncio.get_running_loop()
    async with Replica(tmp_path / "two", **proxy.settings) as other:

        def overtake(request):
            if b'"kind":"head"' in request.body:
                proxy.meddle = lambda request: None
                asyncio.run_coroutine_threadsafe(other.put("a", "Quick."), loop).result()

        proxy.meddle = overtake
        with pytest.raises(OutageError, match="another writer"):
            await replica.put("a", "Slow.")
    assert (await replica.texts(), records(proxy)) == (["Quick."], 2)


async def test_a_commit_that_is_sent_twice_still_counts(replica, proxy):
    proxy.meddle = lambda r: DOWN if b'"kind":"head"' in r.body and once(r) else None

    def once(request):
        proxy.meddle = lambda request: None
        return proxy.forward(request)

    assert await replica.put("a", "One.") == {"a": "added"}
    assert await replica.texts() == ["One."]
