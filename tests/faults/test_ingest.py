"""Writing the embedded store through crashes, full disks, rival writers and searches."""

import asyncio
import os
import random
import signal
import subprocess
import sys
from contextlib import contextmanager
from itertools import groupby

import pytest
from support import ROOT
from support.shelves import write

from cragway.knowledge import embedded
from cragway.knowledge.store import Search

DOCUMENTS, SECTIONS = 24, 3
# Prints how many documents are committed, after each commit. Arguments: home, folder, and the
# size that no file may pass, which fails a write as a full disk does.
INGEST = """
import asyncio, resource, sys
from pathlib import Path
from support.shelves import Replica
from cragway.config.errors import CragwayError
from cragway.knowledge import ingest

async def main(home, folder, size):
    async with Replica(Path(home)) as replica:
        if size != "any":
            resource.setrlimit(resource.RLIMIT_FSIZE, (int(size), int(size)))
        await replica.stores.ingest(
            "kb", replica.snapshot(), [Path(folder)], prune=False,
            progress=lambda done, total: print(done, flush=True),
        )

ingest.COMMIT_PASSAGES = 12
try:
    asyncio.run(main(*sys.argv[1:]))
except CragwayError as error:
    sys.exit(f"{type(error).__name__}: {error}")
"""


@pytest.fixture
def docs(tmp_path):
    return tmp_path / "docs"


def edition(folder, version, prefix="d"):
    def text(number):
        return "".join(f"# {s}\n\n{version} of {prefix}{number}x{s}\n\n" for s in range(SECTIONS))

    return write(folder, {f"{prefix}{n:02}.md": text(n) for n in range(DOCUMENTS)})


@contextmanager
def ingesting(replica, folder, size="any"):
    with subprocess.Popen(
        [sys.executable, "-c", INGEST, replica.home, folder, str(size)],
        env=os.environ | {"PYTHONPATH": str(ROOT / "tests")},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


async def versions(replica):
    """Each document's version, in order of id. Every one must be whole, and of one version."""
    passages = sorted(await replica.search("anything", limit=1000), key=lambda p: p.document)
    found = []
    for _, group in groupby(passages, key=lambda p: p.document):
        words = [passage.text.split()[0] for passage in group]
        assert words == words[:1] * SECTIONS
        found.append(words[0])
    return found


async def assert_a_rerun_completes(replica, docs, version):
    assert not (await replica.ingest(docs)).failed
    assert await versions(replica) == [version] * DOCUMENTS
    store = await replica.open()
    for passage in await replica.search("anything", limit=1000):
        [vector] = await replica.embedder.embed([f"{passage.title}\n{passage.text}"])
        assert await store.search(Search("", vector, 1)) == [passage]


async def test_kill_9_loses_nothing_that_was_acknowledged(replica, docs):
    for version, commits, pause in (("first", 1, 0), ("second", 2, 0.004), ("third", 3, 0.012)):
        with ingesting(replica, edition(docs, version)) as process:
            done = [int(process.stdout.readline()) for _ in range(commits)][-1]
            await asyncio.sleep(pause)
            process.kill()
            assert process.wait() in (-signal.SIGKILL, 0)
        found = await versions(replica)
        assert found[:done] == [version] * done
        assert version == "first" or len(found) == DOCUMENTS
        await assert_a_rerun_completes(replica, docs, version)


async def test_a_crash_on_the_brink_of_a_commit_does_not_block_the_same_commit(replica, docs):
    """All of the commit's files are there, but `meta.json` does not name them yet."""
    await replica.ingest(edition(docs, "old"))
    commit = replica.home / "indexes" / "kb" / "text" / "meta.json"
    before = commit.read_bytes()
    (docs / "d00.md").unlink()
    await replica.ingest(docs)
    commit.write_bytes(before)
    assert await versions(replica) == ["old"] * DOCUMENTS
    assert (await replica.ingest(docs)).dropped == 1
    assert await versions(replica) == ["old"] * (DOCUMENTS - 1)


@pytest.mark.parametrize(
    ("stored", "size"), [(False, 100), (False, 30_500), (True, 100_500)], ids=str
)
async def test_a_full_disk_is_named_and_a_rerun_completes(replica, docs, stored, size):
    if stored:
        await replica.ingest(edition(docs, "old"))
    with ingesting(replica, edition(docs, "new"), size) as process:
        printed, error = process.communicate(timeout=120)
    assert error.startswith("OutageError: the index of kb failed") and "too large" in error
    done = max(map(int, printed.split()), default=0)
    assert (done > 0) == (size > 100)
    if done:
        assert await versions(replica) == ["new"] * done + ["old"] * stored * (DOCUMENTS - done)
    await assert_a_rerun_completes(replica, docs, "new")


async def test_a_disk_that_fills_within_the_text_index(replica, docs):
    await replica.ingest(edition(docs, "old"))
    noise = random.Random(0).randbytes(100_000).hex()  # Stored, and it does not compress.
    write(docs, {"big.jsonl": [{"id": "big", "text": "Big.", "noise": noise}]})
    with ingesting(replica, docs, 76_000) as process:
        _, error = process.communicate(timeout=120)
    assert error.startswith("OutageError: the index of kb failed") and "too large" in error
    assert await versions(replica) == ["old"] * DOCUMENTS
    assert (await replica.ingest(docs)).added == 1


async def test_two_ingests_at_once_while_searching(replica, docs, tmp_path):
    other = tmp_path / "other"
    await replica.ingest(edition(docs, "old"), edition(other, "old", "e"))
    with (
        ingesting(replica, edition(docs, "new")) as one,
        ingesting(replica, edition(other, "new", "e")) as two,
    ):
        updated = 0
        async with asyncio.timeout(120):
            while one.poll() is None or two.poll() is None:
                found = await versions(replica)
                assert len(found) == 2 * DOCUMENTS
                assert updated <= (updated := found.count("new"))
                await asyncio.sleep(0.01)
        assert (one.returncode, two.returncode) == (0, 0)
    assert await versions(replica) == ["new"] * 2 * DOCUMENTS


async def test_a_search_is_not_misled_by_rows_that_are_reused_under_it(replica, monkeypatch):
    await replica.put("a", "Parking permits.")
    await replica.put("b", "Parking meters.")
    loop, distances = asyncio.get_running_loop(), embedded.Snapshot.distances

    async def reuse_the_row_of_a():
        await replica.put("a", "Parking permits!")
        await replica.put("c", "Zebra quiz.")

    def overtaken(snapshot, vector):
        monkeypatch.undo()
        asyncio.run_coroutine_threadsafe(reuse_the_row_of_a(), loop).result()
        return distances(snapshot, vector)

    monkeypatch.setattr(embedded.Snapshot, "distances", overtaken)
    assert await replica.found("xparking xpermits", limit=1) == ["a"]
