"""What is special to clusters: discovery, bindings, failures, and each vendor's dialect."""

import asyncio
import json
import os
import ssl
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from jsonschema import Draft7Validator
from support import ANSWERABLE, EXAMPLES, UNANSWERABLE
from support.opensearch import Proxy, lines, opensearch  # noqa: F401
from support.processes import program
from support.scripted import HANG, Reply
from support.shelves import Replica, write

from cragway.config.errors import (
    ConfigurationError,
    InvalidInputError,
    OutageError,
    UnknownKnowledgeBaseError,
)
from cragway.knowledge import catalogue, cluster, elastic_shelf
from cragway.knowledge.bindings import Binding
from cragway.knowledge.elastic import head_of, index_of
from cragway.knowledge.filters import tag
from cragway.knowledge.store import Search
from cragway.knowledge.tag_queries import numbers
from cragway.router import AsyncCragway, Settings

DOWN = Reply(b"<html>Bad gateway</html>", 502, (("Content-Type", "text/html"),))
EITHER_CLIENT = pytest.mark.parametrize("proxy", [None, "elasticsearch"], indirect=True)


@pytest.fixture
def proxy(request):
    with Proxy(request.getfixturevalue("opensearch"), getattr(request, "param", None)) as opened:
        opened.settings = {"elasticsearch": {"url": opened.url, "timeout": 60}}
        yield opened


@pytest.fixture
async def replica(proxy, tmp_path):
    async with Replica(tmp_path / "one", **proxy.settings) as opened:
        yield opened


async def until(check):
    async with asyncio.timeout(60):
        while not await check():  # noqa: ASYNC110
            await asyncio.sleep(0.02)


def records(proxy):
    return proxy.upstream.get("/cragway-kb-kb/_count").json()["count"]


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
    replica, proxy, tmp_path, monkeypatch
):
    monkeypatch.setattr(catalogue, "POLL_SECONDS", 3600)
    assert await replica.names() == []
    async with Replica(replica.home, **proxy.settings) as command:
        await command.put("a", "One.")
    proxy.requests.clear()
    assert await replica.names() == ["kb"]
    await replica.open()
    assert proxy.requests == []

    monkeypatch.setattr(catalogue, "POLL_SECONDS", 0.05)
    async with Replica(tmp_path / "two", **proxy.settings) as other:
        assert await other.texts() == ["One."]
        await replica.stores.delete("kb", replica.snapshot())

        async def gone():
            return await other.names() == []

        await until(gone)


@EITHER_CLIENT
async def test_an_outage_touches_only_its_own_and_ends_without_a_restart(
    proxy, tmp_path, monkeypatch
):
    monkeypatch.setattr(catalogue, "POLL_SECONDS", 0.05)
    async with Replica(tmp_path / "one") as before:
        await before.put("a", "Local.", kb="local")
    async with Replica(tmp_path / "one", **proxy.settings) as running:
        await running.put("a", "Remote.")
        proxy.meddle = lambda request: DOWN
        async with (
            Replica(tmp_path / "one", **proxy.settings) as restarted,
            Replica(tmp_path / "two", **proxy.settings) as fresh,
        ):
            for each in (running, restarted):
                assert await each.names() == ["kb", "local"]
                assert await each.texts(kb="local") == ["Local."]
            for attempt in (running.texts, restarted.texts, fresh.texts, fresh.names):
                with pytest.raises(OutageError, match="'default' answered 502"):
                    await attempt()
            with pytest.raises(OutageError):
                await restarted.put("a", "Never stored elsewhere.", kb="new")
            assert isinstance(restarted.stores.missing("perhaps"), OutageError)
            proxy.meddle = lambda request: None

            async def listed():
                return isinstance(fresh.stores.missing("perhaps"), UnknownKnowledgeBaseError)

            await until(listed)
            for each in (running, restarted, fresh):
                assert await each.texts() == ["Remote."]


@EITHER_CLIENT
async def test_an_incomplete_reply_is_an_outage(replica, proxy):
    await replica.put("a", "One.")
    rejected = {
        "error": {"type": "rejected_execution_exception", "reason": "SECRET"},
        "status": 429,
    }
    damage = [
        ("_msearch", lambda r: r["responses"].__setitem__(1, rejected)),
        ("_msearch", lambda r: r["responses"][0]["_shards"].update(total=2, failed=1)),
        ("_msearch", lambda r: r["responses"][0]["_shards"].update(total=2)),
        ("_msearch", lambda r: r["responses"][0].update(timed_out=True)),
        ("_msearch", lambda r: r.clear()),
        ("_mget", lambda r: r["docs"].__setitem__(0, rejected)),
    ]
    for endpoint, spoil in damage:

        def meddle(request, endpoint=endpoint, spoil=spoil):
            reply = proxy.forward(request)
            if endpoint in request.path:
                spoil(reply.body)
            return reply

        proxy.meddle = meddle
        with pytest.raises(OutageError) as raised:
            await replica.search("one")
        assert "SECRET" not in str(raised.value)


async def test_a_closed_or_vanished_index_is_an_error(replica, proxy, monkeypatch):
    monkeypatch.setattr(catalogue, "POLL_SECONDS", 3600)
    await replica.put("a", "One.")
    await replica.search("one")
    proxy.upstream.post("/cragway-kb-kb/_close").raise_for_status()
    with pytest.raises(OutageError, match="index_closed_exception"):
        await replica.search("one")
    proxy.upstream.delete("/cragway-kb-kb").raise_for_status()
    with pytest.raises(ConfigurationError, match="has no index cragway-kb-kb"):
        await replica.search("one")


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


async def test_bindings_come_and_go_live_and_never_fall_back(proxy, tmp_path):
    connections = {"eu": proxy.settings["elasticsearch"]}
    async with Replica(tmp_path / "one", connections=connections) as replica:
        folder = replica.home / "policies" / "stores"
        await replica.put("a", "Embedded.")
        await replica.put("a", "Other.", kb="other")
        write(folder, {"kb.yaml": "connection: eu"})
        with pytest.raises(ConfigurationError, match="`cragway ingest kb PATH` creates it"):
            await replica.texts()
        await replica.put("a", "Bound.")
        assert await replica.texts() == ["Bound."]
        for broken in ("connection: us", "conection: eu", "[", "", "{connection: eu, index: x}"):
            write(folder, {"kb.yaml": broken})
            assert await replica.names() == ["kb", "other"]
            for attempt in (replica.texts(), replica.put("b", "Lost.")):
                with pytest.raises(ConfigurationError, match="invalid binding stores/kb"):
                    await attempt
            assert await replica.texts(kb="other") == ["Other."]
        await replica.stores.delete("kb", replica.snapshot())
        assert (await replica.texts(), records(proxy)) == (["Embedded."], 2)

        with pytest.raises(InvalidInputError, match="already a knowledge base"):
            await replica.stores.bind("kb", replica.snapshot(), Binding(connection="eu"))
        await replica.stores.bind("new", replica.snapshot(), Binding(connection="eu"))
        await replica.put("a", "New.", kb="new")
        await replica.stores.delete("new", replica.snapshot())
        assert await replica.names() == ["kb", "other"]
        assert proxy.upstream.get("/cragway-kb-new").status_code == 404


async def test_a_folder_gateway_ignores_clusters_and_bindings(scripted, tmp_path):
    write(tmp_path / "policies" / "stores", {"docs.yaml": "connection: default"})
    settings = Settings(home=tmp_path, elasticsearch={"url": scripted.url})
    gateway, _ = AsyncCragway.for_folder(tmp_path / "docs", settings)
    async with gateway:
        assert (await gateway.knowledge_bases(), scripted.requests) == ([], [])


async def test_an_index_of_someone_elses_is_never_written(replica, proxy):
    proxy.upstream.put("/cragway-kb-kb").raise_for_status()
    assert await replica.names() == []
    with pytest.raises(ConfigurationError, match="not made by Cragway"):
        await replica.put("a", "One.")


@pytest.mark.parametrize(
    ("reply", "error", "message"),
    [
        (Reply({}, 401), ConfigurationError, "check its credentials"),
        (Reply({"version": {"number": "7.17.0"}}), ConfigurationError, "needs Elasticsearch 8"),
        (Reply(b"<html>"), OutageError, "neither Elasticsearch nor OpenSearch"),
        (HANG, OutageError, "did not answer"),
    ],
)
async def test_a_server_that_will_not_do_is_named_with_the_cause(
    scripted, tmp_path, reply, error, message
):
    scripted.reply = reply
    connection = {"url": scripted.url, "timeout": 0.1 if reply is HANG else 60}
    async with Replica(tmp_path, elasticsearch=connection) as replica:
        with pytest.raises(error, match=message):
            await replica.names()


@pytest.mark.parametrize(
    ("pose", "credentials", "header"),
    [
        (None, {"username": "u", "password": "p"}, "Basic dTpw"),
        ("elasticsearch", {"api_key": "k"}, "ApiKey k"),
    ],
)
async def test_tls_credentials_and_a_path_prefix(request, tmp_path, pose, credentials, header):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    options = "req -x509 -nodes -newkey rsa:2048 -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    command = [program("openssl"), *options.split(), "-keyout", key, "-out", certificate]
    await asyncio.to_thread(subprocess.run, command, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    proxy, paths = Proxy(request.getfixturevalue("opensearch"), pose, tls), []

    def strip_prefix(request):
        paths.append(request.path)
        request.path = request.path.removeprefix("/search") or "/"

    proxy.meddle = strip_prefix
    connection = {"url": f"{proxy.url}/search", "timeout": 60, **credentials}
    with proxy:
        async with Replica(tmp_path, elasticsearch=connection) as wary:
            with pytest.raises(OutageError, match="CERTIFICATE_VERIFY_FAILED"):
                await wary.names()
        async with Replica(
            tmp_path, elasticsearch=connection | {"ca_certs": certificate}
        ) as replica:
            await replica.put("a", "One.")
            assert await replica.texts() == ["One."]
    assert {sent.headers["authorization"] for sent in proxy.requests} == {header}
    assert all(path.startswith("/search") for path in paths)
    assert proxy.requests[-1].headers["user-agent"].startswith(f"{pose or 'opensearch'}-py")


def strict(schema):
    """As published, `oneOf` refuses valid bodies whose branches overlap."""
    if isinstance(schema, list):
        return [strict(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    return {"anyOf" if key == "oneOf" else key: strict(value) for key, value in schema.items()}


@pytest.mark.parametrize("proxy", ["elasticsearch"], indirect=True)
async def test_bodies_for_elasticsearch_meet_its_specification(replica, proxy):
    path = os.environ.get("ELASTICSEARCH_OPENAPI") or pytest.skip("ELASTICSEARCH_OPENAPI is unset")
    spec = strict(json.loads(await asyncio.to_thread(Path(path).read_bytes)))

    def validator(body):
        schema = body["content"]["application/json"]["schema"]
        known = {"propertyNames": {"enum": [*schema["properties"]]}}
        return Draft7Validator(schema | known | {"components": spec["components"]})

    searches = validator(spec["components"]["requestBodies"]["search"])
    creations = validator(spec["paths"]["/{index}"]["put"]["requestBody"])
    await replica.put("a", "One.", year=2024, effective="2024-01-01")
    conditions = [{"key": "year", "operator": o, "value": 2024} for o in ("is", "contains", ">=")]
    await replica.search("one", name="a", where={"conditions": conditions}, without=["b"])
    await (await replica.open()).editions()
    await replica.summary()

    [creation] = [sent.json for sent in proxy.requests if sent.headers["x-method"] == "PUT"]
    creations.validate(creation)
    assert creation["mappings"]["properties"]["vector"]["type"] == "dense_vector"
    bodies = [
        b for sent in proxy.requests if "_msearch" in sent.path for b in lines(sent.body)[1::2]
    ]
    for body in bodies:
        searches.validate(body)
    [knn] = [body["knn"] for body in bodies if "knn" in body]
    assert knn["k"] <= knn["num_candidates"] <= 10_000
    assert {*knn} <= {*spec["components"]["schemas"]["_types.KnnSearch"]["properties"]}
    assert not searches.is_valid({"knn": knn | {"k": "ten"}})


@given(st.floats(allow_nan=False), st.floats(allow_nan=False))
def test_numbers_sort_as_text_as_they_do_by_value(a, b):
    first, second = numbers([tag("key", a), tag("key", b)])
    assert (first < second, first == second) == (a < b, a == b)


def test_names_that_differ_only_in_case_get_their_own_legal_indexes():
    indexes = {index_of(name) for name in ("hr", "HR", "人" * 64, f"id-{head_of('HR')}")}
    assert len(indexes) == 4
    assert all(index == index.lower() and len(index.encode()) < 255 for index in indexes)
