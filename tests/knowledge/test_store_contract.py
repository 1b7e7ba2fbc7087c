"""What holds for every store. The last two run their clients against OpenSearch, by a proxy."""

import asyncio
from contextlib import ExitStack
from datetime import date

import pytest
from support.opensearch import Proxy
from support.shelves import LetterEmbedder, Replica, write

from cragway.config.errors import ConfigurationError, InvalidInputError, UnknownKnowledgeBaseError
from cragway.knowledge.uploads import IdClashError, UnknownDocumentError

FILES = {
    "leave.md": "# Leave\n\nYou may carry over four days.\n\n## Sickness\n\nPhone before nine.",
    "travel/trains.md": "# Trains\n\nBooking standard class is required.",
    "年假.md": "# 年假\n\n未休年假可以结转五天。",
}
RECORDS = [
    {"id": "a", "text": "One.", "team": "Sales", "year": 2024, "from": "2024-03-01"},
    {"id": "b", "text": "Two.", "team": ["Pre*sales", "Legal"], "year": 999.5},
    {"id": "c", "text": "Three.", "year": -3, "from": "2025-01-01T10:00:00+02:00", "open": True},
]
FILTERS = [
    ({"key": "Team", "value": "SALES"}, "a"),
    ({"key": "team", "value": ["legal", "sales"]}, "ab"),
    ({"key": "team", "value": []}, ""),
    ({"key": "team", "value": "sales", "negated": True}, "bc"),
    ({"key": "team", "operator": "contains", "value": "ale"}, "ab"),
    ({"key": "team", "operator": "contains", "value": "*"}, "b"),
    ({"key": "team", "operator": "contains", "value": "s?l"}, ""),
    ({"key": "team", "operator": "starts_with", "value": "sal"}, "a"),
    ({"key": "team", "operator": "ends_with", "value": "gal"}, "b"),
    ({"key": "team", "operator": "exists"}, "ab"),
    ({"key": "tea", "operator": "exists"}, ""),
    ({"key": "year", "value": "2024"}, "a"),
    ({"key": "year", "operator": ">", "value": 999.5}, "a"),
    ({"key": "year", "operator": ">=", "value": 999.5}, "ab"),
    ({"key": "year", "operator": "<", "value": -2}, "c"),
    ({"key": "year", "operator": "<=", "value": "soon"}, ""),
    ({"key": "from", "operator": "<", "value": "2024-12-31"}, "a"),
    ({"key": "open", "value": True}, "c"),
]


@pytest.fixture(params=["embedded", "opensearch", "elasticsearch", "knn"])
def settings(request):
    if request.param == "embedded":
        yield {}
        return
    cluster = request.getfixturevalue("opensearch")
    with ExitStack() as stack:
        if request.param != "opensearch":
            cluster = stack.enter_context(Proxy(cluster, request.param))
        yield {"elasticsearch": {"url": cluster.url, "timeout": 60}}


@pytest.fixture
async def replica(tmp_path, settings):
    async with Replica(tmp_path / "home", **settings) as opened:
        yield opened


@pytest.fixture
def docs(tmp_path):
    return write(tmp_path / "docs", FILES)


async def test_it_finds_by_stem_by_chinese_and_by_vector(replica, docs):
    await replica.ingest(docs)
    summary = await replica.summary()
    assert (summary.documents, summary.passages, summary.embedder) == (3, 4, "letters")
    [best] = await replica.search("phoning", limit=1)
    assert (best.document, best.headings) == ("leave.md", ("Leave", "Sickness"))
    assert best.text == "Phone before nine."
    assert await replica.found("年假能结转吗", limit=1) == ["年假.md"]
    assert await replica.found("xbooking xstandard", limit=1) == ["travel/trains.md"]
    assert await replica.found("days", name="Trains", limit=1) == ["travel/trains.md"]
    assert "leave.md" not in await replica.found("carry over", without={"leave.md"})
    for awkward in ("the", 'body:* AND "(', "".join(map(chr, range(0x4E00, 0x4E00 + 1100)))):
        assert len(await replica.search(awkward, name=awkward)) == 4


async def test_filters_mean_the_same(replica, tmp_path):
    await replica.ingest(write(tmp_path / "records", {"all.jsonl": RECORDS}))
    for condition, expected in FILTERS:
        found = await replica.found("one two three", where={"conditions": [condition]})
        assert "".join(sorted(found)) == expected, condition
    both = [{"key": "team", "operator": "exists", "negated": True}, {"key": "year", "value": 2024}]
    assert await replica.found(where={"conditions": both}) == []
    assert sorted(await replica.found(where={"conditions": both, "match": "any"})) == ["a", "c"]
    assert (await replica.search("two"))[0].metadata["team"] == ["Pre*sales", "Legal"]


async def test_an_open_store_follows_changes_and_only_those_are_embedded(replica, docs):
    await replica.ingest(docs)
    assert len(await replica.texts()) == 4
    write(docs, {"leave.md": "You may carry over six days.", "new.md": "Fresh."})
    (docs / "年假.md").unlink()
    replica.embedder.embedded = 0
    report = await replica.ingest(docs)
    assert (report.added, report.updated, report.unchanged, report.dropped) == (1, 1, 1, 1)
    assert replica.embedder.embedded == 2
    assert await replica.texts() == [
        "Booking standard class is required.",
        "Fresh.",
        "You may carry over six days.",
    ]


async def test_editions_follow_changes(replica):
    async def outdated():
        return (await (await replica.open()).editions()).not_in_force("", date(2030, 1, 1))

    await replica.put("old", "Four days.", effective="2020-01-01")
    assert await outdated() == set()
    await replica.put("new", "Six days.", supersedes="old")
    assert await outdated() == {"old"}
    await replica.put("new", "Six days.", supersedes="another")
    assert await outdated() == {"another"}


async def test_uploads_and_folders_leave_each_other_alone(replica, docs):
    await replica.ingest(docs)
    assert await replica.put("note.md", "Sent.") == {"note.md": "added"}
    assert (await replica.ingest(docs, prune=True)).dropped == 0
    with pytest.raises(IdClashError):
        await replica.put("leave.md", "Overwritten.")
    with pytest.raises(IdClashError):
        await replica.stores.drop("kb", replica.snapshot(), "leave.md")
    write(docs, {"note.md": "From a file."})
    with pytest.raises(InvalidInputError, match=r"an upload and .*note\.md both claim"):
        await replica.ingest(docs)
    assert "Sent." in await replica.texts()
    await replica.stores.drop("kb", replica.snapshot(), "note.md")
    with pytest.raises(UnknownDocumentError):
        await replica.stores.drop("kb", replica.snapshot(), "note.md")
    assert (await replica.ingest(docs)).added == 1


async def test_a_reader_sees_one_whole_version_while_it_is_replaced(replica):
    async def put(version):
        await replica.put("doc", "\n\n".join(f"# Part {n}\n\nv{version}" for n in range(version)))

    async def replace():
        for version in (5, 2, 4):
            await put(version)

    await put(3)
    writing = asyncio.create_task(replace())
    while not writing.done():
        texts = await replica.texts()
        assert texts and texts == [f"v{len(texts)}"] * len(texts)
    await writing
    assert await replica.texts() == ["v4"] * 4


async def test_an_index_refuses_another_embedder_until_deleted(replica, settings):
    await replica.put("a", "One.", kb="人事-HR")
    async with Replica(replica.home, LetterEmbedder("other"), **settings) as other:
        assert await other.names() == ["人事-HR"]
        with pytest.raises(ConfigurationError, match="embedder letters"):
            await other.search("one", kb="人事-HR")
        with pytest.raises(ConfigurationError, match="embedder letters"):
            await other.put("b", "Two.", kb="人事-HR")
        await other.stores.delete("人事-HR", other.snapshot())
        with pytest.raises(UnknownKnowledgeBaseError):
            await other.open("人事-HR")
        await other.put("b", "Two.", kb="人事-HR")
        assert await other.texts(kb="人事-HR") == ["Two."]
        await other.stores.drop("人事-HR", other.snapshot(), "b")
        assert await other.texts(kb="人事-HR") == []
