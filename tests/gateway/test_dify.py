import json
import shutil

import httpx2
import pytest
from support import ANSWERABLE, UNANSWERABLE, write_policy
from support.clients import bearer, new_key
from support.processes import serving
from support.scripted import Reply

from cragway.router import Cragway, Settings

OFFICES = {
    "leeds": {"site": "north-leeds", "floors": 2, "opened": "2019-05-01", "lead": "Ana"},
    "york": {"site": "north-york", "floors": 5, "opened": "2022-05-01"},
    "bath": {"site": "south-bath", "floors": 10, "opened": "2025-05-01", "lead": ""},
}
NEW_YEAR_2021 = 1609459200


@pytest.fixture(scope="module")
def client(indexed_examples, tmp_path_factory):
    """Every passage of `offices` counts as correct, so only the request decides what is sent."""
    folder = tmp_path_factory.mktemp("dify")
    home = shutil.copytree(indexed_examples, folder / "home")
    records = [
        {"id": name, "text": f"The {name} office opens at {hour} a.m."} | metadata
        for hour, (name, metadata) in enumerate(OFFICES.items(), 7)
    ]
    (folder / "offices.jsonl").write_text("\n".join(map(json.dumps, records)))
    with Cragway(Settings(home=home)) as gateway:
        gateway.ingest("offices", folder / "offices.jsonl")
    write_policy(home, "offices", "thresholds: {correct: 0, incorrect: 0}")
    headers = bearer(new_key(home, ["handbook", "offices"]))
    with (
        serving(Settings(home=home)) as url,
        httpx2.Client(base_url=url, headers=headers, timeout=60) as opened,
    ):
        yield opened


def post(client, kb="offices", query="When does the office open?", where=None, **setting):
    body = {
        "knowledge_id": kb,
        "query": query,
        "retrieval_setting": {"top_k": 10, "score_threshold": 0} | setting,
        "metadata_condition": where,
    }
    return client.post("/retrieval", json=body)


def records(client, *arguments, **options):
    return post(client, *arguments, **options).raise_for_status().json()["records"]


def condition(name, operator, value=None):
    return {"name": name, "comparison_operator": operator, "value": value}


def passing(client, *conditions, joined="and"):
    where = {"logical_operator": joined, "conditions": conditions}
    return {record["metadata"]["document"] for record in records(client, where=where)}


def test_a_record_has_what_dify_reads(client):
    best = records(client, "handbook", ANSWERABLE)[0]
    assert best.keys() == {"content", "score", "title", "metadata"}
    assert "four days" in best["content"]
    assert 0 <= best["score"] <= 1
    assert (best["metadata"]["kb"], best["metadata"]["document"]) == ("handbook", "time-off.md")


def test_no_match_is_an_empty_list(client):
    assert records(client, "handbook", UNANSWERABLE) == []


def test_top_k_and_score_threshold(client):
    every = records(client)
    scores = [record["score"] for record in every]
    assert len(every) == 3
    assert scores == sorted(scores, reverse=True)
    assert records(client, top_k=2) == every[:2]
    assert records(client, score_threshold=scores[0]) == every[: scores.count(scores[0])]


@pytest.mark.parametrize(
    ("name", "operator", "value", "expected"),
    [
        ("site", "contains", "th-b", "bath"),
        ("site", "not contains", "york", "leeds bath"),
        ("site", "start with", "north", "leeds york"),
        ("site", "end with", "york", "york"),
        ("site", "is", "North-York", "york"),
        (["site"], "is", "north-york", "york"),
        ("site", "is", "north", ""),
        ("site", "is not", "north-york", "leeds bath"),
        ("site", "in", ["north-york", "south-bath"], "york bath"),
        ("site", "in", "north-york, south-bath", "york bath"),
        ("site", "not in", ["north-york", "south-bath"], "leeds"),
        ("lead", "empty", None, "york bath"),
        ("lead", "not empty", None, "leeds"),
        ("floors", "=", 5.0, "york"),
        ("floors", "≠", 5, "leeds bath"),
        ("floors", ">", "5", "bath"),
        ("floors", "<", 5, "leeds"),
        ("floors", "≥", 5, "york bath"),
        ("floors", "≤", 5, "leeds york"),
        ("opened", "before", NEW_YEAR_2021, "leeds"),
        ("opened", "after", "2023-01-01", "bath"),
    ],
)
def test_every_operator(client, name, operator, value, expected):
    assert passing(client, condition(name, operator, value)) == set(expected.split())


def test_and_or_and_no_conditions(client):
    both = condition("site", "start with", "north"), condition("floors", ">", 2)
    assert passing(client, *both) == {"york"}
    assert passing(client, *both, joined="or") == passing(client) == OFFICES.keys()


@pytest.mark.parametrize(
    ("conditions", "message"),
    [
        ([condition("site", "like", "x")], "use one of: contains"),
        ([condition("site", "is")], "needs a value"),
        ([condition("site", "is", "x")] * 33, "at most 32"),
    ],
)
def test_a_bad_condition_is_refused_and_not_skipped(client, conditions, message):
    reply = post(client, where={"conditions": conditions})
    assert reply.status_code == reply.json()["error_code"] == 422
    assert message in reply.json()["error_msg"]


@pytest.mark.parametrize("body", [None, {"knowledge_id": "", "query": ""}])
def test_registration_checks_the_key_alone(client, body):
    assert client.post("/retrieval", json=body).json() == {"records": []}
    for header, expected in [("Basic x", (401, 1001)), ("Bearer wrong", (403, 1002))]:
        reply = client.post("/retrieval", json=body, headers={"Authorization": header})
        assert (reply.status_code, reply.json()["error_code"]) == expected


@pytest.mark.parametrize("kb", ["legal", "shouce", "not a name", ""])
def test_an_absent_knowledge_base_and_one_out_of_reach(client, kb):
    reply = post(client, kb)
    assert (reply.status_code, reply.json()["error_code"]) == (404, 2001)


def test_the_web_is_never_searched(home, scripted):
    write_policy(
        home, "handbook", "thresholds: {correct: 1, incorrect: 1}\nweb: {mode: when_unsure}"
    )
    scripted.reply = Reply({"results": []})
    settings = Settings(home=home, web={"provider": "searxng", "url": scripted.url})
    with serving(settings) as url, httpx2.Client(base_url=url, timeout=60) as client:
        assert records(client, "handbook", UNANSWERABLE) == scripted.requests == []
        client.post("/v1/retrieve", json={"question": UNANSWERABLE, "kb": "handbook"})
    assert len(scripted.requests) == 1
