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


async def test_a_refused_item_leaves_its_document_as_it_was(node, proxy, tmp_path):
    docs = write(tmp_path / "docs", {"a.md": "Old a.", "b.md": "Old b."})
    await node.ingest(docs)
    write(docs, {"a.md": "# One\n\nFine.\n\n# Two\n\nPoison.", "b.md": "New b."})

    def meddle(request):
        if "_bulk" in request.path:
            sent = [
                r | {"stamp": "x"} if "poison" in r.get("body", "") else r
                for r in lines(request.body)
            ]
            request.body = "".join(json.dumps(line) + "\n" for line in sent).encode()

    proxy.meddle = meddle
    report = await node.ingest(docs)
    assert report.failed == {docs / "a.md": "the store refused 'a.md': mapper_parsing_exception"}
    assert (report.updated, await node.texts(), records(proxy)) == (1, ["New b.", "Old a."], 4)


async def test_a_full_queue_is_waited_for_and_large_lists_are_paged(
    node, proxy, tmp_path, monkeypatch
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
    assert (await node.ingest(docs)).added == 5
    assert (await node.ingest(docs)).unchanged == 5
    assert len(await node.texts()) == 5


async def test_a_write_that_dies_halfway_shows_nothing_and_is_cleared_up(node, proxy):
    await node.put("a", "Old.")
    proxy.meddle = lambda request: DOWN if b'"kind":"head"' in request.body else None
    with pytest.raises(OutageError):
        await node.put("a", "# One\n\nNew.\n\n# Two\n\nNewer.")
    assert records(proxy) == 4
    assert [passage.text for passage in await node.search("new", limit=1)] == ["Old."]
    proxy.meddle = lambda request: None
    await node.put("a", "Newest.")
    assert (await node.texts(), records(proxy)) == (["Newest."], 2)


async def test_passages_that_outlive_their_document_are_hidden_then_swept(node, proxy, monkeypatch):
    await node.put("a", "Deleted.")
    await node.put("b", "Kept.")
    passage = f'{{"delete":{{"_id":"{head_of("a")}:'.encode()
    proxy.meddle = lambda request: DOWN if passage in request.body else None
    with pytest.raises(OutageError):
        await node.stores.drop("kb", node.snapshot(), "a")
    proxy.meddle = lambda request: None
    await node.put("c", "Too soon to sweep.")
    assert (sorted(await node.found()), records(proxy)) == (["b", "c"], 5)
    monkeypatch.setattr(elastic_shelf, "ABANDONED_SECONDS", -60)
    await node.stores.drop("kb", node.snapshot(), "c")
    assert (await node.texts(), records(proxy)) == (["Kept."], 2)


async def test_of_two_writers_on_different_machines_one_wins_wholly(node, proxy, tmp_path):
    await node.put("a", "Old.")
    loop = asyncio.get_running_loop()
    async with Replica(tmp_path / "two", **proxy.settings) as other:

        def overtake(request):
            if b'"kind":"head"' in request.body:
                proxy.meddle = lambda request: None
                asyncio.run_coroutine_threadsafe(other.put("a", "Quick."), loop).result()

        proxy.meddle = overtake
        with pytest.raises(OutageError, match="another writer"):
            await node.put("a", "Slow.")
    assert (await node.texts(), records(proxy)) == (["Quick."], 2)


async def test_a_commit_that_is_sent_twice_still_counts(node, proxy):
    proxy.meddle = lambda r: DOWN if b'"kind":"head"' in r.body and once(r) else None

    def once(request):
        proxy.meddle = lambda request: None
        return proxy.forward(request)

    assert await node.put("a", "One.") == {"a": "added"}
    assert await node.texts() == ["One."]
