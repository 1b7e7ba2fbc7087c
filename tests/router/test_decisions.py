"""The decision log, in a file and on a real OpenSearch."""

import asyncio
import csv
import io
import json
import os
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from uuid import uuid4

import pytest
from hypothesis import given
from hypothesis import strategies as st
from jsonschema import Draft7Validator
from support import ANSWERABLE, EXAMPLES, UNANSWERABLE, write_policy
from support.opensearch import Proxy, lines, opensearch  # noqa: F401

from cragway.config.errors import ConfigurationError, InvalidInputError
from cragway.config.settings import Connection, DecisionSettings
from cragway.knowledge.cluster import Cluster
from cragway.models.chat import Usage
from cragway.router import AsyncCragway, Settings, engine
from cragway.router.decisions import elastic, views
from cragway.router.decisions import log as logs
from cragway.router.decisions.embedded import EmbeddedLedger
from cragway.router.decisions.gaps import find_gaps
from cragway.router.decisions.ledger import Selection
from cragway.router.decisions.log import DAY, DecisionLog, UnknownDecisionError, row_of
from cragway.router.decisions.record import Decision, Detail, Feedback, Trail

HANDBOOK, HR = Selection("handbook"), Selection("hr")
YES, NO = Feedback(supported=True), Feedback(supported=False)


def decision(*kbs, age=0, question="Why?", gap=False, confidence=0.9):
    kbs, when = list(kbs or ["hr"]), time.time() - age
    trail = Trail(uuid4().hex, when, ("single",), "answered", None, "correct", confidence)
    trail = replace(trail, shared=len(kbs) > 1, lead=kbs[0], own=confidence)
    return Decision(trail, Detail("", kbs, kbs, {}, [], Usage(), [], gap, question))


@pytest.fixture(params=["file", "opensearch", "elasticsearch client"])
async def ledger(request, tmp_path):
    if request.param == "file":
        yield EmbeddedLedger(tmp_path / "decisions")
        return
    pose = None if request.param == "opensearch" else "elasticsearch"
    with Proxy(request.getfixturevalue("opensearch"), pose) as proxy:
        cluster = Cluster("default", Connection(url=proxy.url, timeout=60))
        yield elastic.ElasticLedger(cluster)
        await cluster.close()


@pytest.fixture
async def log(ledger):
    yield (opened := DecisionLog(ledger, DecisionSettings()))
    await opened.close()


def fill(log, *decisions):
    for each in decisions:
        log.add(lambda each=each: each)
    return [each.trail.id for each in decisions]


async def ids(log, selection):
    return [trail.id for trail in await log.trails(selection)]


async def test_a_reader_must_reach_every_knowledge_base_of_a_decision(log):
    assert await ids(log, HR) == []
    own, both, _ = fill(log, decision(age=1), decision("hr", "法务"), decision("hr-secret"))
    assert await ids(log, HR) == await ids(log, Selection("hr", ["法务", "hr"])) == [both, own]
    assert await ids(log, Selection("hr", ["hr", "it"])) == [own]
    assert await ids(log, Selection("法务")) == [both]
    for id_ in (both, uuid4().hex, "../x"):
        with pytest.raises(UnknownDecisionError):
            await log.volunteer(id_, YES, "someone", ["hr"])


async def test_queue_labels_and_volunteered_ones_are_kept_apart(log, monkeypatch):
    waiting = sorted(fill(log, *(decision() for _ in range(4))))
    fill(log, decision(question=None), decision("hr", "it"))
    queue = replace(HR, only="queue")
    assert await ids(log, queue) == waiting
    await log.label_from_queue("hr", waiting[0], YES, "admin")
    for id_ in waiting[:2]:
        await log.volunteer(id_, NO, "user")
    assert await ids(log, queue) == waiting[1:]
    assert sorted(await ids(log, replace(HR, only="labelled"))) == waiting[:2]
    found = await log.find(waiting[0])
    assert (found.queue.feedback, found.volunteered.feedback) == (YES, NO)
    monkeypatch.setattr(logs, "QUEUE_HEAD", 1)
    with pytest.raises(InvalidInputError, match="not at the head"):
        await log.label_from_queue("hr", waiting[-1], YES, "admin")


async def test_paging_repeats_and_retention(ledger, log, monkeypatch):
    monkeypatch.setattr(elastic, "PAGE", 2)
    rows = [row_of(decision(age=days * DAY, gap=days == 2)) for days in (0, 1, 2, 3, 4, 40)]
    for _ in range(2):
        await ledger.add(rows)
    assert await ids(log, HR) == [row.id for row in rows[:5]]
    assert await ids(log, replace(HR, limit=3)) == [row.id for row in rows[:3]]
    assert await ids(log, replace(HR, only="gaps")) == [rows[2].id]
    fill(log, decision("it"))
    await log.close()
    assert len(await ledger.select(HR, ["trail"])) == 5
    await ledger.prune(0, 3)
    assert await ids(log, HR) == [row.id for row in rows[:2]]


async def test_replicas_share_the_log_even_after_its_index_is_deleted(open_gateway, request):
    cluster = request.getfixturevalue("opensearch")
    one, two = (open_gateway(elasticsearch={"url": cluster.url, "timeout": 60}) for _ in "12")
    for _ in range(2):
        result = await one.ask(ANSWERABLE, kb="handbook")
        await one.parts.decisions.flush()
        assert await ids(two.parts.decisions, HANDBOOK) == [result.id]
        [(index, found)] = cluster.get(f"/{elastic.ALIAS}/_mapping").json().items()
        assert found["mappings"] == elastic.MAPPINGS
        cluster.delete(f"/{index}").raise_for_status()
    assert not (one.parts.settings.home / "decisions").exists()


async def test_bodies_for_elasticsearch_meet_its_specification(request):
    path = os.environ.get("ELASTICSEARCH_OPENAPI") or pytest.skip("ELASTICSEARCH_OPENAPI is unset")
    # As published, `oneOf` refuses valid bodies whose branches overlap.
    spec = json.loads((await asyncio.to_thread(Path(path).read_bytes)).replace(b"oneOf", b"anyOf"))
    with Proxy(request.getfixturevalue("opensearch"), "elasticsearch") as proxy:
        cluster = Cluster("default", Connection(url=proxy.url, timeout=60))
        ledger = elastic.ElasticLedger(cluster)
        await ledger.add([row_of(decision(age=age)) for age in (0, 1)])
        await ledger.select(Selection("hr", ["hr"], only="gaps"), ["trail"])
        await ledger.prune(0, 1)
        await cluster.close()
    searches = [lines(sent.body)[1] for sent in proxy.requests if "_msearch" in sent.path]
    schema = spec["components"]["requestBodies"]["search"]["content"]["application/json"]["schema"]
    assert len(searches) == 2
    for body in searches:
        Draft7Validator(schema | {"components": spec["components"]}).validate(body)


async def test_closing_flushes_to_a_private_file(open_gateway, home):
    first = open_gateway()
    result = await first.ask(ANSWERABLE, kb="handbook")
    await first.close()
    [found] = await open_gateway().parts.decisions.decisions(HANDBOOK)
    assert (found.trail.id, found.trail.confidence) == (result.id, result.confidence)
    assert (found.detail.steps, found.detail.policy) == (result.steps, result.policy)
    assert found.trail.evaluator == (await first.parts.evaluator()).identity
    folder = home / "decisions"
    assert [path.stat().st_mode & 0o077 for path in (folder, *folder.iterdir())] == [0, 0]


@pytest.mark.parametrize("policy", ["log: {text: false}", "log: {txet: false}"])
async def test_one_policy_keeps_all_text_out(gateway, home, policy):
    write_policy(home, "shouce", policy)
    result = await gateway.ask(ANSWERABLE)
    await gateway.parts.decisions.volunteer(result.id, Feedback(answers=["four days"]), "user")
    [found] = await gateway.parts.decisions.decisions(HANDBOOK)
    assert (found.trail.verdict, found.volunteered.feedback.answerable) == ("correct", True)
    data = (home / "decisions" / "log.sqlite").read_bytes()
    assert b"carry" not in data and b"four days" not in data


async def test_folder_questions_and_a_log_that_is_off_write_nothing(open_gateway, home):
    private, name = AsyncCragway.for_folder(EXAMPLES / "handbook/time-off.md", Settings(home=home))
    async with private, open_gateway(decisions={"enabled": False}) as off:
        await private.ingest(name, EXAMPLES / "handbook/time-off.md")
        await private.ask(ANSWERABLE, kb=name)
        await off.ask(ANSWERABLE, kb="handbook")
    assert not (home / "decisions").exists()


async def test_a_failure_to_log_fails_no_request(gateway, home, monkeypatch):
    monkeypatch.setattr(logs, "MAX_WAITING", 2)
    (home / "decisions").write_text("in the way")
    results = [await gateway.ask(ANSWERABLE, kb="handbook") for _ in range(3)]
    assert {(result.outcome, *result.degraded) for result in results} == {("answered",)}
    await gateway.parts.decisions.flush()
    (home / "decisions").unlink()
    await gateway.parts.decisions.close()
    assert await ids(gateway.parts.decisions, HANDBOOK) == [results[1].id, results[0].id]
    monkeypatch.setattr(engine, "capture", lambda *_: 1 / 0)
    assert (await gateway.ask(ANSWERABLE, kb="handbook")).outcome == "answered"


async def test_pruned_text_leaves_the_file_and_a_later_format_is_refused(tmp_path):
    ledger, file = EmbeddedLedger(tmp_path), tmp_path / "log.sqlite"
    await ledger.add([row_of(decision(age=9, question="zebra")), row_of(decision())])
    await ledger.prune(0, 1)
    assert b"zebra" not in file.read_bytes()
    with closing(sqlite3.connect(file)) as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(ConfigurationError, match="format 99"):
        await ledger.select(HR, ["trail"])


WRITER = """
import asyncio, pathlib, sys, uuid
from cragway.router.decisions.embedded import EmbeddedLedger, Row
ledger = EmbeddedLedger(pathlib.Path(sys.argv[1]))
print(flush=True), sys.stdin.read()
for _ in range(50):
    asyncio.run(ledger.add([Row(uuid.uuid4().hex, 1, ["hr"], ["hr"], False, False, "", "")]))
"""


def test_two_processes_write_one_new_file(tmp_path):
    command, pipes = [sys.executable, "-c", WRITER, tmp_path], {"stdin": -1, "stdout": -1}
    with subprocess.Popen(command, **pipes) as one, subprocess.Popen(command, **pipes) as two:
        one.stdout.readline(), two.stdout.readline()
        one.stdin.close(), two.stdin.close()
    assert (one.returncode, two.returncode) == (0, 0)
    assert len(asyncio.run(EmbeddedLedger(tmp_path).select(HR, ["trail"]))) == 100


async def test_gaps_are_grouped_by_topic_and_ranked(gateway, home):
    write_policy(home, "handbook", "{thresholds: {correct: 1, incorrect: 1}, max_rewrites: 0}")
    pension = [UNANSWERABLE, UNANSWERABLE.upper(), "Who provides the company pension?"]
    for question in [*pension, "What is the Wi-Fi password?", "Hello!"]:
        await gateway.ask(question, kb="handbook")
    found = await find_gaps(gateway.parts.decisions, HANDBOOK, await gateway.parts.embedder(), 5)
    assert (found.unanswered, [gap.count for gap in found.gaps]) == (4, [3, 1])
    assert found.gaps[0].topic in pension


def test_charts():
    trails = [decision(confidence=value).trail for value in (0, 0.58, 1)]
    counts = views.histogram(trails, "hr", 50).counts["single"]
    assert [place for place, count in enumerate(counts) if count] == [0, 29, 49]
    timed = [replace(trail, time=at) for trail, at in zip(trails, (5, 9, 25), strict=True)]
    periods = views.over_time(timed, 3, 29, 10)
    assert [(period.start, period.correct) for period in periods] == [(0, 2), (10, 0), (20, 1)]


@given(st.sampled_from(["", " ", "\t", "\r\n", "\ufeff"]), st.sampled_from("=+-@＝＋"), st.text())
def test_a_formula_stays_text_in_an_export(space, sign, rest):
    text = space + sign + rest
    data = views.as_csv([decision(question=text), decision(question=f"a{text}")])
    rows = csv.DictReader(io.StringIO(data.decode("utf-8-sig"), newline=""))
    assert [row["question"] for row in rows] == [f"'{text}", f"a{text}"]


async def test_the_defaults_keep_text_out_before_any_knowledge_base_exists(gateway, home):
    write_policy(home, "defaults", "log: {text: false}")
    result = await gateway.ask("What is 17 times 23?", allowed=["payroll"])
    assert (await gateway.parts.decisions.find(result.id)).detail.question is None


@pytest.mark.parametrize(("values", "kept"), [(10, True), (5000, False)])
async def test_a_long_filter_is_not_logged_nor_its_question_tuned_on(gateway, values, kept):
    teams = {"key": "team", "value": [f"team-{n}" for n in range(values)], "negated": True}
    result = await gateway.ask(ANSWERABLE, kb="handbook", filter={"conditions": [teams]})
    found = await gateway.parts.decisions.find(result.id)
    assert found.detail.question == ANSWERABLE and len(row_of(found).detail) < 5000
    assert (bool(found.detail.filter), found.labellable) == (kept, kept)
