"""What is special to clusters: discovery, bindings and index names."""

import pytest
from support import ANSWERABLE, EXAMPLES, UNANSWERABLE
from support.clusters import records, until
from support.shelves import Replica, write

from cragway.config.errors import (
    ConfigurationError,
    InvalidInputError,
)
from cragway.knowledge import catalogue
from cragway.knowledge.bindings import Binding
from cragway.knowledge.elastic import head_of, index_of
from cragway.knowledge.store import Search
from cragway.router import AsyncCragway, Settings


async def test_a_question_is_answered_from_the_cluster_as_from_the_embedded_store(
    proxy, gateway, tmp_path
):
    async with AsyncCragway(Settings(home=tmp_path / "writer", **proxy.settings)) as writer:
        await writer.ingest("handbook", EXAMPLES / "handbook")
        assert not list((tmp_path / "writer").rglob("index.json"))
    async with AsyncCragway(Settings(home=tmp_path / "empty", **proxy.settings)) as reader:
        result = await reader.ask(ANSWERABLE)
        assert (result.outcome, result.evidence[0].document) == ("answered", "time-off.md")
        for question in (ANSWERABLE, UNANSWERABLE, "Who supplies the flour?"):
            [vector] = await (await reader.parts.embedder()).embed([question])
            here, there = [
                await (await g.parts.stores.open("handbook", g.parts.centre.snapshot())).search(
                    Search(question, vector, 5)
                )
                for g in (gateway, reader)
            ]
            assert here == there


async def test_replicas_learn_of_knowledge_bases_without_asking_on_each_request(
    node, proxy, tmp_path, monkeypatch
):
    monkeypatch.setattr(catalogue, "POLL_SECONDS", 3600)
    assert await node.names() == []
    async with Replica(node.home, **proxy.settings) as command:
        await command.put("a", "One.")
    proxy.requests.clear()
    assert await node.names() == ["kb"]
    await node.open()
    assert proxy.requests == []

    monkeypatch.setattr(catalogue, "POLL_SECONDS", 0.05)
    async with Replica(tmp_path / "two", **proxy.settings) as other:
        assert await other.texts() == ["One."]
        await node.stores.delete("kb", node.snapshot())

        async def gone():
            return await other.names() == []

        await until(gone)


async def test_bindings_come_and_go_live_and_never_fall_back(proxy, tmp_path):
    connections = {"eu": proxy.settings["elasticsearch"]}
    async with Replica(tmp_path / "one", connections=connections) as node:
        folder = node.home / "policies" / "stores"
        await node.put("a", "Embedded.")
        await node.put("a", "Other.", kb="other")
        write(folder, {"kb.yaml": "connection: eu"})
        with pytest.raises(ConfigurationError, match="`cragway ingest kb PATH` creates it"):
            await node.texts()
        await node.put("a", "Bound.")
        assert await node.texts() == ["Bound."]
        for broken in ("connection: us", "conection: eu", "[", "", "{connection: eu, index: x}"):
            write(folder, {"kb.yaml": broken})
            assert await node.names() == ["kb", "other"]
            for attempt in (node.texts(), node.put("b", "Lost.")):
                with pytest.raises(ConfigurationError, match="invalid binding stores/kb"):
                    await attempt
            assert await node.texts(kb="other") == ["Other."]
        await node.stores.delete("kb", node.snapshot())
        assert (await node.texts(), records(proxy)) == (["Embedded."], 2)

        with pytest.raises(InvalidInputError, match="already a knowledge base"):
            await node.stores.bind("kb", node.snapshot(), Binding(connection="eu"))
        await node.stores.bind("new", node.snapshot(), Binding(connection="eu"))
        await node.put("a", "New.", kb="new")
        await node.stores.delete("new", node.snapshot())
        assert await node.names() == ["kb", "other"]
        assert proxy.upstream.get("/cragway-kb-new").status_code == 404


async def test_a_folder_gateway_ignores_clusters_and_bindings(scripted, tmp_path):
    write(tmp_path / "policies" / "stores", {"docs.yaml": "connection: default"})
    settings = Settings(home=tmp_path, elasticsearch={"url": scripted.url})
    gateway, _ = AsyncCragway.for_folder(tmp_path / "docs", settings)
    async with gateway:
        assert (await gateway.knowledge_bases(), scripted.requests) == ([], [])


async def test_an_index_of_someone_elses_is_never_written(node, proxy):
    proxy.upstream.put("/cragway-kb-kb").raise_for_status()
    assert await node.names() == []
    with pytest.raises(ConfigurationError, match="not made by Cragway"):
        await node.put("a", "One.")


def test_names_that_differ_only_in_case_get_their_own_legal_indexes():
    indexes = {index_of(name) for name in ("hr", "HR", "人" * 64, f"id-{head_of('HR')}")}
    assert len(indexes) == 4
    assert all(index == index.lower() and len(index.encode()) < 255 for index in indexes)
