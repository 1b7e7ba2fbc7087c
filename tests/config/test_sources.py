"""The contract that files and Consul both keep, and what is special to files."""

import asyncio
import os
import stat
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import pytest
from support import write_policy
from support.consul import Prefix

from cragway.config import edits, history
from cragway.config.errors import ConfigurationError, InvalidInputError

GOOD = "thresholds: {correct: 0.9}\nweb: {mode: when_unsure}"
GARBAGE = b"\xff\x00{{"


@pytest.fixture(params=["files", "consul"])
def backend(request, tmp_path, open_centre):
    """`put` edits a key behind Cragway's back."""
    if request.param == "consul":
        prefix = Prefix(request.getfixturevalue("agent"))
        return SimpleNamespace(put=prefix.put, open=lambda: open_centre(prefix.settings()))

    def put(key, content):
        path = tmp_path / "policies" / f"{key}.yaml"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())

    return SimpleNamespace(put=put, open=open_centre)


@pytest.fixture
async def centre(backend):
    return await backend.open()


@pytest.fixture
def put(backend, centre):
    async def put_(key, content):
        backend.put(key, content)
        await centre.source.refresh()
        return centre.snapshot()

    return put_


def set_(centre, kb, *assignments, **options):
    return edits.set_values(centre.source, kb, edits.parse_assignments(assignments), **options)


def correct(centre, kb="hr"):
    return centre.snapshot().policy(kb).policy.thresholds.correct


async def test_an_empty_source_is_fine_at_first(centre):
    assert centre.source.entries() == {} and centre.source.problem() == ""
    assert centre.snapshot().policy("hr").version == "0"


@pytest.mark.parametrize("key", ["stores/hr", "keys/ab12", "kb/人事"])
async def test_writes_are_check_and_set(centre, key):
    source = centre.source
    assert await source.write(key, b"one", None)
    first = source.entries()[key]
    assert not await source.write(key, b"rival", None)
    assert await source.write(key, b"two", first)
    assert not await source.write(key, None, first)
    assert source.entries()[key].data == b"two"
    assert await source.write(key, None, source.entries()[key])
    assert source.entries() == {} and source.problem() == ""


@pytest.mark.parametrize(
    "content",
    [
        b"\xef\xbb\xbfthresholds:\r\n  correct: 0.9\r\n",
        b'\xef\xbb\xbf{\r\n\t"thresholds": {\r\n\t\t"correct":\t0.9\r\n\t}\r\n}\r\n',
    ],
)
async def test_policies_saved_on_windows_are_read_and_edited(centre, put, content):
    await put("kb/hr", content)
    await set_(centre, "hr", "abstain_message=请问人事: 分机 12")
    assert correct(centre) == 0.9
    assert centre.snapshot().policy("hr").policy.abstain_message == "请问人事: 分机 12"
    assert centre.source.entries()["kb/hr"].data.startswith(b"{") == (b"{" in content)


async def test_garbage_keeps_the_last_good_policy_without_the_web(backend, centre, put, caplog):
    await put("kb/it", GOOD)
    before = await put("kb/hr", GOOD)
    await put("kb/hr", GARBAGE)
    assert caplog.text.count("not UTF-8") == 1
    await centre.source.close()
    for snapshot in (centre.snapshot(), (await backend.open()).snapshot()):
        hr = snapshot.policy("hr")
        assert (hr.policy.thresholds.correct, hr.policy.web.mode) == (0.9, "never")
        assert hr.version == before.policy("hr").version and "kb/hr" in hr.error
        assert snapshot.policy("it") == before.policy("it")
    assert before.policy("hr").policy.web.mode == "when_unsure"


async def test_a_good_edit_that_no_request_saw_is_the_one_kept(backend, centre, put, until):
    await put("kb/hr", "thresholds: {correct: 0.5}")
    backend.put("kb/hr", GOOD)
    await until(lambda: centre.latest.policy("hr").policy.thresholds.correct == 0.9)
    await centre.source.close()
    backend.put("kb/hr", GARBAGE)
    assert correct(await backend.open()) == 0.9


async def test_only_the_broken_layer_is_held_back(centre, put):
    await put("defaults", "max_rewrites: 3\nweb: {mode: when_unsure}")
    await put("defaults", GARBAGE)
    hr = (await put("kb/hr", GOOD)).policy("hr").policy
    assert (hr.max_rewrites, hr.thresholds.correct, hr.web.mode) == (3, 0.9, "never")
    await put("kb/hr", GARBAGE)
    snapshot = await put("defaults", "max_rewrites: 0")
    assert (snapshot.policy("hr").policy.max_rewrites, correct(centre)) == (0, 0.9)
    assert list(snapshot.errors()) == ["kb/hr"]


async def test_a_broken_first_policy_keeps_what_was_inherited(backend, put):
    await put("defaults", GOOD)
    await put("kb/hr", "web: {mode: nevr}")
    hr = (await backend.open()).snapshot().policy("hr").policy
    assert (hr.thresholds.correct, hr.web.mode) == (0.9, "never")


async def test_with_no_good_policy_that_knowledge_base_alone_is_refused(backend):
    backend.put("kb/hr", "thresholds: {corect: 0.9}")
    centre = await backend.open()
    with pytest.raises(ConfigurationError, match=r"kb/hr.*did you mean thresholds\.correct"):
        correct(centre)
    assert correct(centre, "it") == 0.7


@pytest.mark.skipif(os.name != "posix", reason="permission bits")
async def test_what_is_remembered_is_private(centre, put):
    await put("kb/hr", GOOD)
    kept = [centre.source.state, *centre.source.state.glob("*.json")]
    assert len(kept) > 1 and {stat.S_IMODE(path.stat().st_mode) & 0o077 for path in kept} == {0}


async def test_operators_who_set_at_once_lose_nothing(backend):
    assignments = ["max_rewrites=4", "refine=false", "thresholds.correct=0.9", "judge.mode=never"]
    centres = [await backend.open() for _ in assignments]
    await asyncio.gather(*(set_(c, "hr", a) for c, a in zip(centres, assignments, strict=True)))
    centre = await backend.open()
    assert list(centre.snapshot().policy("hr").origins.values()).count("kb/hr") == 5  # And format.
    assert [r.number for r in history.revisions(centre.source, "kb/hr")] == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(("incorrect", "stored"), [(0.6, "kb/hr"), (0.4, "defaults kb/hr")])
async def test_new_defaults_are_checked_against_a_policy_that_got_in_first(
    backend, centre, monkeypatch, incorrect, stored
):
    rival, write_all = await backend.open(), centre.source.write_all

    async def overtaken(writes, expected):
        await set_(rival, "hr", f"thresholds.incorrect={incorrect}")
        return await write_all(writes, expected)

    monkeypatch.setattr(centre.source, "write_all", overtaken)
    with suppress(InvalidInputError):
        await edits.apply_text(centre.source, "defaults", "thresholds: {correct: 0.5}")
    snapshot = (await backend.open()).snapshot()
    assert (sorted(snapshot.entries), snapshot.errors()) == (stored.split(), {})


async def test_an_apply_that_loses_a_race_fails(backend, centre, monkeypatch):
    rival, write_all = await backend.open(), centre.source.write_all

    async def overtaken(writes, expected):
        await set_(rival, "hr", "thresholds.correct=0.8")
        return await write_all(writes, expected)

    monkeypatch.setattr(centre.source, "write_all", overtaken)
    with pytest.raises(edits.ConflictError):
        await edits.apply_text(centre.source, "hr", GOOD)
    assert correct(centre) == 0.8


async def test_a_write_from_an_old_version_is_refused(centre):
    seen = (await set_(centre, "hr", "thresholds.correct=0.8")).version
    now = (await set_(centre, "hr", "thresholds.correct=0.85", if_version=seen)).version
    with pytest.raises(edits.ConflictError, match=f"now at version {now}"):
        await edits.apply_text(centre.source, "hr", GOOD, if_version=seen)
    assert correct(centre) == 0.85


@pytest.mark.parametrize(
    ("kb", "assignment", "message"),
    [
        ("hr", "thresholds.corect=0.8", "did you mean thresholds.correct"),
        ("hr", "thresholds.corect=", "did you mean thresholds.correct"),
        ("hr", "thresholds.incorrect=0.6", "is above"),
        ("hr", "thresholds.correct", "is not KEY=VALUE"),
        ("hr", "web.blocked_terms=[机密，工资]", "ASCII comma"),
        ("../hr", "refine=false", "not a knowledge base name"),
        ("defaults", "thresholds.incorrect=0.6", "kb/hr.*is above"),
    ],
)
async def test_nothing_invalid_is_written(centre, put, kb, assignment, message):
    before = await put("kb/hr", "thresholds: {correct: 0.5}")
    with pytest.raises(InvalidInputError, match=message):
        await set_(centre, kb, assignment)
    assert centre.source.entries() == before.entries


async def test_set_repairs_a_policy_or_says_how(centre, put):
    await put("kb/hr", "thresholds: {corect: 0.9}\nmax_rewrites: lots\nweb: never")
    await set_(centre, "defaults", "refine=false")  # A broken heir does not block this.
    with pytest.raises(InvalidInputError, match=r"add `thresholds\.corect=`"):
        await set_(centre, "hr", "thresholds.correct=0.9")
    repairs = ["thresholds.corect=", "thresholds.correct=0.9", "max_rewrites=2", "web.mode=never"]
    await set_(centre, "hr", *repairs)
    assert correct(centre) == 0.9 and not centre.snapshot().errors()
    await put("kb/hr", GARBAGE)
    with pytest.raises(InvalidInputError, match="cragway policy rollback hr"):
        await set_(centre, "hr", "refine=true")
    await edits.roll_back(centre.source, "hr")
    assert correct(centre) == 0.9 and not centre.snapshot().errors()
    await set_(centre, "hr", "thresholds=")
    assert correct(centre) == 0.7


async def test_set_names_what_masks_it(centre):
    await set_(centre, "hr", "thresholds.correct=0.9")
    await set_(centre, "it", "routes.multi.thresholds.correct=0.9")
    assert (await set_(centre, "defaults", "thresholds.correct=0.8")).masked == [
        "thresholds.correct is overridden in kb/hr",
        "thresholds.correct is overridden by routes.multi.thresholds.correct in kb/it",
    ]
    assert (await set_(centre, "hr", "thresholds.correct=0.6")).masked == []


async def test_history_records_who_when_and_what_and_rolls_back(centre, put):
    await set_(centre, "hr", "thresholds.correct=0.8", who="first operator")
    await put("kb/hr", GOOD)
    await set_(centre, "hr", "thresholds.correct=0.6")
    _, first, direct, last = history.revisions(centre.source, "kb/hr")
    assert (first.who, first.changes) == ("first operator", ["thresholds.correct: 0.7 -> 0.8"])
    assert (direct.action, direct.text) == ("edited directly", GOOD)
    assert last.who == edits.operator() and last.when >= first.when
    await edits.roll_back(centre.source, "hr")
    assert correct(centre) == 0.9
    await edits.roll_back(centre.source, "hr", 0)
    assert centre.source.entries() == {} and centre.source.problem() == ""
    with pytest.raises(InvalidInputError, match="no revision 99"):
        await edits.roll_back(centre.source, "hr", 99)


async def test_history_is_bounded_and_the_largest_policy_fits(centre):
    for n in range(history.MAX_REVISIONS + 2):
        await set_(centre, "hr", f"abstain_message=try {n}")
    assert len(history.revisions(centre.source, "kb/hr")) == history.MAX_REVISIONS
    for n in range(5):
        await edits.apply_text(centre.source, "hr", f"#{n}".ljust(history.MAX_POLICY_BYTES, "x"))
    assert len(centre.source.read("history/kb/hr").data) <= history.MAX_HISTORY_BYTES
    with pytest.raises(InvalidInputError, match="the limit is 64,000"):
        await edits.apply_text(centre.source, "hr", "#" + "假" * 30_000)


async def test_a_history_of_another_format_is_not_overwritten(centre):
    await centre.source.write("history/kb/hr", b'{"format": 2}', None)
    with pytest.raises(ConfigurationError, match="newer Cragway"):
        await set_(centre, "hr", "refine=false")


async def test_two_files_for_one_policy_stop_that_knowledge_base_alone(tmp_path, open_centre):
    write_policy(tmp_path, "hr", GOOD).with_suffix(".json").write_text("{}")
    centre = await open_centre()
    with pytest.raises(ConfigurationError, match="both exist; keep one"):
        correct(centre)
    assert correct(centre, "it") == 0.7


async def test_a_policy_file_that_cannot_be_read_is_not_a_deleted_one(tmp_path, open_centre):
    path = write_policy(tmp_path, "hr", GOOD)
    centre = await open_centre()
    path.unlink()
    path.symlink_to(tmp_path / "gone.yaml")
    assert correct(centre) == 0.9 and "cannot read" in centre.snapshot().policy("hr").error


async def test_the_folder_is_not_listed_again_for_each_policy(tmp_path, open_centre, monkeypatch):
    for n in range(100):
        write_policy(tmp_path, f"kb{n}", GOOD)
    listed, iterdir = [], Path.iterdir
    monkeypatch.setattr(Path, "iterdir", lambda path: listed.append(path.name) or iterdir(path))
    centre = await open_centre()
    await set_(centre, "defaults", "refine=false")
    assert not centre.snapshot().policy("kb7").policy.refine
    assert listed.count("kb") < 50
