"""Ingest's rules, which all stores share, and what is special to the embedded one."""

import asyncio
import json
import shutil
from unittest.mock import AsyncMock

import pytest
from support import EXAMPLES
from support.scripted import Reply
from support.shelves import LetterEmbedder, write

from cragway.config.errors import (
    ConfigurationError,
    InvalidInputError,
    OtherEmbedderError,
    OutageError,
)
from cragway.config.settings import EMBEDDER
from cragway.knowledge import embedded, embedded_writer, ingest, stores
from cragway.knowledge.library import Library
from cragway.router.parts import Parts


@pytest.fixture
def docs(tmp_path):
    return write(tmp_path / "docs", {f"{name}.md": f"About {name}." for name in "abcd"})


async def test_a_folder_drops_only_its_own_deleted_documents(replica, docs, tmp_path):
    await replica.ingest(docs, write(tmp_path / "docs2", {"e.md": "About e."}))
    (tmp_path / "docs2" / "e.md").unlink()
    (docs / "a.md").unlink()
    assert (await replica.ingest(docs)).dropped == 1
    assert sorted(await replica.found()) == ["b.md", "c.md", "d.md", "e.md"]


async def test_dropping_more_than_half_needs_prune(replica, docs):
    await replica.ingest(docs)
    for name in "abc":
        (docs / f"{name}.md").unlink()
    write(docs, {"new.md": "New."})
    with pytest.raises(InvalidInputError, match=r"3 of the 4 .* --prune"):
        await replica.ingest(docs)
    assert sorted(await replica.found()) == ["a.md", "b.md", "c.md", "d.md"]
    assert (await replica.ingest(docs, prune=True)).dropped == 3
    assert sorted(await replica.found()) == ["d.md", "new.md"]


async def test_renaming_and_moving_need_no_prune(replica, docs, tmp_path):
    await replica.ingest(docs)
    for file in list(docs.iterdir()):
        file.rename(docs / f"new-{file.name}")
    assert (await replica.ingest(docs)).dropped == 4
    assert (await replica.ingest(docs.rename(tmp_path / "moved"))).updated == 4
    assert (await replica.summary()).documents == 4


async def test_two_sources_may_not_claim_one_id(replica, docs, tmp_path):
    other = write(tmp_path / "other", {"a.md": "Another a.", "z.md": "Z."})
    with pytest.raises(InvalidInputError, match=r"both claim the id 'a\.md'"):
        await replica.ingest(docs, other)
    assert await replica.names() == []
    await replica.ingest(docs)
    with pytest.raises(InvalidInputError, match=r"both claim the id 'a\.md'"):
        await replica.ingest(other)
    write(docs, {"r.jsonl": [{"id": 1, "text": "One."}, {"id": "1", "text": "Uno."}]})
    with pytest.raises(InvalidInputError, match=r"line 1 and .* line 2"):
        await replica.ingest(docs)
    assert (await replica.summary()).documents == 4


async def test_an_unreadable_file_keeps_its_stored_version(replica, docs):
    await replica.ingest(docs)
    (docs / "a.md").write_bytes(b"caf\xe9")
    write(docs, {"b.md": "Changed.", "c.md": ""})
    report = await replica.ingest(docs)
    assert "not UTF-8" in report.failed[docs / "a.md"]
    assert (report.updated, report.dropped) == (1, 1)
    assert await replica.texts() == ["About a.", "About d.", "Changed."]


async def test_an_empty_folder_creates_nothing(replica, tmp_path):
    with pytest.raises(InvalidInputError, match="no documents with text"):
        await replica.ingest(write(tmp_path / "empty", {"blank.md": " "}))
    assert await replica.names() == []


async def test_progress_is_shown_and_an_unchanged_folder_loads_no_model(replica, docs, monkeypatch):
    monkeypatch.setattr(ingest, "COMMIT_PASSAGES", 2)
    library, seen, loads = Library(replica.home / "indexes"), [], []

    async def load():
        loads.append(1)
        return replica.embedder

    for _ in range(2):
        report = await ingest.ingest(
            library, "kb", [docs], load, progress=lambda *p: seen.append(p)
        )
    assert (seen, loads, report.unchanged) == ([(2, 4), (4, 4)], [1], 4)


async def test_a_crash_leaves_the_old_version_and_the_next_ingest_finishes(
    replica, docs, monkeypatch
):
    await replica.ingest(docs)
    before = await replica.search("xabout")
    write(docs, {"a.md": "# One\n\nFirst.\n\n# Two\n\nSecond."})
    indexed = embedded_writer._indexed

    def failing(row, entry, passage):
        if passage.position:
            raise OSError("No space left on device")
        return indexed(row, entry, passage)

    with monkeypatch.context() as patch:
        patch.setattr(embedded_writer, "_indexed", failing)
        with pytest.raises(OutageError, match="No space left"):
            await replica.ingest(docs)
    assert await replica.search("xabout") == before
    assert (await replica.ingest(docs)).updated == 1
    assert [p.text for p in await replica.search("xsecondx", limit=1)] == ["Second."]


async def test_replacing_reuses_the_space_of_vectors(replica):
    for version in range(5):
        await replica.put("a", f"Version {version}.")
    size = (replica.home / "indexes" / "kb" / "vectors.f32").stat().st_size
    assert size == 2 * 4 * replica.embedder.dimensions


async def test_writers_take_turns(replica, docs, monkeypatch):
    await asyncio.gather(replica.ingest(docs), *(replica.put(f"n{n}", "Sent.") for n in range(4)))
    assert (await replica.summary()).documents == 8
    monkeypatch.setattr(stores, "UPLOAD_WAIT_SECONDS", 0.05)
    async with Library(replica.home / "indexes").lock("kb"):
        with pytest.raises(OutageError, match="busy with another write"):
            await asyncio.create_task(replica.put("late", "Late."))


async def test_a_damaged_or_newer_index_is_an_error(replica, docs):
    await replica.ingest(docs, kb="damaged")
    await replica.ingest(docs, kb="newer")
    shutil.rmtree(replica.home / "indexes" / "damaged" / "text")
    manifest = replica.home / "indexes" / "newer" / embedded.MANIFEST
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format": 2}))
    with pytest.raises(OutageError, match="the index of damaged failed"):
        await replica.search("a", kb="damaged")
    with pytest.raises(ConfigurationError, match="upgrade Cragway"):
        await replica.search("a", kb="newer")


def test_kb_list_reports_a_broken_one_beside_the_rest_and_delete_removes(cli, home):
    write(home / "policies" / "stores", {"broken.yaml": "connection: nowhere"})
    assert cli("kb", "delete", "shouce").returncode == 0
    listed = cli("kb", "list", "--json")
    assert [(kb["name"], kb["store"]) for kb in json.loads(listed.stdout)] == [
        ("handbook", "embedded")
    ]
    assert listed.returncode == 1
    assert "CRAGWAY_CONNECTIONS__NOWHERE__URL" in listed.stderr


async def test_an_unchanged_folder_tells_of_another_embedder(open_gateway, scripted, monkeypatch):
    scripted.reply = Reply({"data": [{"index": 0, "embedding": [1, 2]}]})
    other = open_gateway(remote_embedder={"url": scripted.url, "model": EMBEDDER})
    with pytest.raises(OtherEmbedderError, match="kb delete handbook"):
        await other.ingest("handbook", EXAMPLES / "handbook")
    monkeypatch.setattr(Parts, "local_embedder", AsyncMock(return_value=LetterEmbedder("other")))
    with pytest.raises(OtherEmbedderError, match="kb delete handbook"):
        await open_gateway(embedder="other").ingest("handbook", EXAMPLES / "handbook")
    assert (await open_gateway().ingest("handbook", EXAMPLES / "handbook")).unchanged
    Parts.local_embedder.assert_awaited_once()
