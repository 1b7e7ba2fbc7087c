"""An existing index, attached read-only."""

import asyncio
import json

import pytest
from support import ANSWERABLE
from support.opensearch import Proxy
from support.scripted import Reply
from support.shelves import Replica

from cragway.config.errors import ConfigurationError, InvalidInputError
from cragway.knowledge.bindings import as_binding
from cragway.knowledge.vectors import VECTORS

FILLER = "\n\n".join(f"## Topic {n}\n\nNothing of note in part {n}." for n in range(40))
PAGES = [
    {
        "page": {"body": f"{FILLER}\n\n## Leave\n\nYou can carry over up to four days of leave."},
        "name": "Handbook",
        "slug": "handbook",
        "team": "People Ops",
        "year": 2024,
        "salary": "not mapped",
    },
    {"page.body": ["Leave bicycles in the yard."], "name": "Bikes", "team": ["Site"], "year": 999},
    {"page": {"body": "未休年假可以结转五天。"}, "slug": "nianjia", "day": "2025-02-03"},
]
FIELDS = {"text": "page.body", "title": "name", "id": "slug", "metadata": ["team", "year", "day"]}


@pytest.fixture
def proxy(request):
    cluster = request.getfixturevalue("opensearch")
    for number, page in enumerate(PAGES):
        cluster.put(f"/test-wiki/_doc/{number}?refresh=true", json=page).raise_for_status()
    with Proxy(cluster, getattr(request, "param", None)) as opened:
        yield opened


@pytest.fixture
async def replica(proxy, tmp_path):
    async with Replica(tmp_path, connections={"wiki": {"url": proxy.url, "timeout": 60}}) as opened:
        yield opened


async def attach(replica, index="test-wiki", embedder=None, **fields):
    values = {"connection": "wiki", "index": index, "fields": FIELDS | fields, "embedder": embedder}
    await replica.stores.bind("kb", replica.snapshot(), as_binding(values))


@pytest.mark.parametrize("proxy", [None, "elasticsearch"], indirect=True)
async def test_it_finds_the_passage_inside_a_long_document_and_filters(replica):
    await attach(replica)
    [best] = await replica.search("carry over leave", limit=1)
    assert (best.document, best.title) == ("handbook", "Handbook > Leave")
    assert best.metadata == {"team": "People Ops", "year": 2024}
    assert await replica.found("bicycles") == ["1"]
    assert await replica.found("年假" + "".join(map(chr, range(0x7000, 0x7500)))) == ["nianjia"]
    for condition, expected in [
        ({"key": "Team", "value": "people ops"}, ["handbook"]),
        ({"key": "team", "operator": "exists", "negated": True}, ["nianjia"]),
        ({"key": "year", "operator": "<", "value": 1000}, ["1"]),
        ({"key": "day", "operator": ">", "value": "2025-01-01"}, ["nianjia"]),
        ({"key": "salary", "operator": "exists"}, []),
    ]:
        assert await replica.found("leave 年假", where={"conditions": [condition]}) == expected


async def test_it_is_never_written_and_deleting_removes_only_the_binding(replica, proxy, tmp_path):
    await attach(replica)
    assert (await replica.summary()).documents == 3
    for change in (
        replica.put("a", "One."),
        replica.ingest(tmp_path),
        replica.stores.drop("kb", replica.snapshot(), "1"),
    ):
        with pytest.raises(InvalidInputError, match="only reads"):
            await change
    await replica.stores.delete("kb", replica.snapshot())
    assert await replica.names() == []
    assert proxy.upstream.get("/test-wiki/_count").json()["count"] == 3
    assert all(r.headers["x-method"] == "GET" or "_msearch" in r.path for r in proxy.requests)


async def test_a_mapping_that_could_only_find_nothing_is_refused(replica):
    for wrong, message in [
        ({"index": "test-absent"}, "has no index test-absent"),
        ({"index": "test-*"}, "index: String should match"),
        ({"text": "bdoy"}, "has no field 'bdoy'"),
        ({"text": "year"}, "searchable text"),
        ({"vector": "year"}, "go together"),
        ({"vector": "year", "embedder": "letters"}, "dense_vector or knn_vector"),
    ]:
        with pytest.raises((ConfigurationError, InvalidInputError), match=message):
            await attach(replica, **wrong)
    assert await replica.names() == []


@pytest.mark.parametrize("proxy", ["elasticsearch"], indirect=True)
async def test_its_vectors_are_searched_if_the_embedder_is_the_same(replica, proxy):
    script, texts = VECTORS["script"], ["Booking trains.", "Parking bicycles."]
    mappings = {"properties": {"v": script.mapping(0)}}
    proxy.upstream.put("/test-vectors", json={"mappings": mappings}).raise_for_status()
    for text, vector in zip(texts, await replica.embedder.embed(texts), strict=True):
        page = {"body": text, "v": script.value(vector)}
        proxy.upstream.post("/test-vectors/_doc?refresh=true", json=page).raise_for_status()

    def as_dense(request):
        reply = proxy.forward(request)
        text = json.dumps(reply.body).replace('"binary"', '"dense_vector"')
        return Reply(json.loads(text), reply.status, reply.headers)

    proxy.meddle = as_dense
    fields = {"text": "body", "title": None, "id": None, "metadata": [], "vector": "v"}
    with pytest.raises(ConfigurationError, match="were made by another"):
        await attach(replica, "test-vectors", "another", **fields)
    await attach(replica, "test-vectors", "letters", **fields)
    assert [p.text for p in await replica.search("xbicyclesx", limit=1)] == ["Parking bicycles."]


async def test_a_running_gateway_answers_from_what_the_command_attached(proxy, cli, open_gateway):
    gateway = open_gateway(elasticsearch={"url": proxy.url, "timeout": 60})
    assert "wiki" not in await gateway.knowledge_bases()
    arguments = ["kb", "attach", "wiki", "test-wiki", "--text", "page.body", "--id", "slug"]
    done = await asyncio.to_thread(cli, *arguments, CRAGWAY_ELASTICSEARCH__URL=proxy.url)
    assert (done.returncode, done.stderr) == (0, "")
    result = await gateway.ask(ANSWERABLE, kb="wiki")
    assert "four days" in result.answer
    assert result.evidence[0].document == "handbook"
