import json

import httpx2
import pytest
from support import ANSWERABLE, UNANSWERABLE, write_policy
from support.processes import serving
from support.scripted import CutOff, Reply

from cragway.router import Cragway, Settings

CONTRACT = {
    *("id", "trace_id", "outcome", "reason", "answer", "route", "verdict", "confidence"),
    *("evidence", "considered", "steps", "policy", "usage", "degraded"),
}


@pytest.fixture
def client(url):
    with httpx2.Client(base_url=url, timeout=60) as opened:
        yield opened


def stable(result):
    steps = [step | {"ms": 0} for step in result["steps"]]
    return result | {"id": "", "trace_id": "", "steps": steps}


def events(reply):
    blocks = (block.split("\n") for block in reply.text.strip().split("\n\n"))
    return [(name[7:], json.loads(data[6:])) for name, data in blocks]


def test_health_and_openapi(client):
    assert client.get("/healthz").status_code == client.get("/readyz").status_code == 200
    assert {"/v1/ask", "/v1/retrieve", "/v1/route"} <= client.get("/openapi.json").json()[
        "paths"
    ].keys()


async def test_every_interface_gives_the_same_result(client, gateway, home, cli):
    from pydantic_core import to_jsonable_python

    over_http = client.post("/v1/ask", json={"question": ANSWERABLE, "kb": "handbook"}).json()
    with Cragway(Settings(home=home)) as blocking:
        others = [
            to_jsonable_python(blocking.ask(ANSWERABLE, kb="handbook")),
            to_jsonable_python(await gateway.ask(ANSWERABLE, kb="handbook")),
            json.loads(cli("ask", ANSWERABLE, "--kb", "handbook", "--json").stdout),
        ]
    assert over_http.keys() == CONTRACT
    assert "four days" in over_http["answer"]
    assert [stable(other) for other in others] == [stable(over_http)] * 3


def test_retrieve_writes_no_answer(client):
    found = client.post("/v1/retrieve", json={"question": ANSWERABLE}).json()
    assert (found["answer"], found["evidence"][0]["document"]) == ("", "time-off.md")
    missing = client.post("/v1/retrieve", json={"question": UNANSWERABLE}).json()
    assert (missing["answer"], missing["outcome"], missing["evidence"]) == ("", "abstained", [])


def test_route_needs_no_knowledge_base(tmp_path):
    with serving(Settings(home=tmp_path)) as url:
        routing = httpx2.post(f"{url}/v1/route", json={"question": "Good morning!"}).json()
        refused = httpx2.post(f"{url}/v1/ask", json={"question": ANSWERABLE})
    assert routing["route"] == "direct"
    assert sum(routing["probabilities"].values()) == pytest.approx(1, abs=0.001)
    assert refused.status_code == 404
    assert "no knowledge bases yet" in refused.json()["error"]["message"]


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        ('{"question": "  "}', 422, "question: it is empty"),
        (json.dumps({"question": "x" * 4001}), 422, "the limit is 4,000"),
        ('{"question": "a\\ud800"}', 422, "question"),
        ('{"question": "Why?", "kb": "legal"}', 404, "no knowledge base 'legal'"),
        ('{"question": "Why?", "kb": "../home"}', 422, "not a knowledge base name"),
        ('{"question": "Why?", "kbs": ["handbook"]}', 422, "kbs: unknown key"),
        ('{"question": ', 422, "not valid JSON at character 14: Expecting value"),
        ("[" * 40_000, 400, "parsing"),
        (json.dumps({"question": "x" * 3_000_000}), 413, "over the limit"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_requests_get_a_clear_message(client, body, status, message):
    reply = client.post("/v1/ask", content=body, headers={"content-type": "application/json"})
    assert reply.status_code == status
    assert message in reply.json()["error"]["message"]


def test_a_body_that_is_not_labelled_as_json_is_told_so(client):
    as_curl_sends_it = {"content-type": "application/x-www-form-urlencoded"}
    reply = client.post("/v1/ask", content='{"question": "Why?"}', headers=as_curl_sends_it)
    assert reply.status_code == 422
    assert "Content-Type: application/json" in reply.json()["error"]["message"]


def test_a_chunked_body_has_the_same_limit(client):
    assert client.post("/v1/ask", content=iter([b" " * 1_100_000] * 2)).status_code == 413


def test_a_policy_typo_is_named(home):
    write_policy(home, "handbook", "treshold: 1")
    with serving(Settings(home=home)) as url:
        reply = httpx2.post(f"{url}/v1/ask", json={"question": ANSWERABLE, "kb": "handbook"})
    assert reply.status_code == 409
    assert "unknown key treshold" in reply.json()["error"]["message"]


def test_a_running_server_sees_an_ingest(client, cli, tmp_path):
    asked = {"question": UNANSWERABLE, "kb": "handbook"}
    assert client.post("/v1/ask", json=asked).json()["outcome"] == "abstained"
    (tmp_path / "pension.md").write_text("# Pension\n\nOur pension provider is Aldgate Mutual.")
    assert cli("ingest", "handbook", "pension.md").returncode == 0
    assert "Aldgate Mutual" in client.post("/v1/ask", json=asked).json()["answer"]


def test_streaming_sends_steps_then_text_then_the_result(client):
    sent = events(client.post("/v1/ask", json={"question": ANSWERABLE, "stream": True}))
    assert [name for name, _ in sent] == ["step", "delta", "result"]
    assert sent[1][1]["text"] == sent[2][1]["answer"]
    refused = client.post("/v1/ask", json={"question": "Why?", "kb": "legal", "stream": True})
    assert refused.status_code == 404


def test_a_stream_that_breaks_off_is_reset(home, llm):
    llm.script = {"ANSWER": CutOff("Four days [1]. They expire")}
    with serving(Settings(home=home, llm=llm.settings)) as url:
        sent = events(
            httpx2.post(f"{url}/v1/ask", json={"question": ANSWERABLE, "stream": True}, timeout=60)
        )
    assert [name for name, _ in sent] == ["step", "delta", "reset", "delta", "result"]
    assert sent[3][1]["text"] == sent[4][1]["answer"]


def test_a_wrong_filter_operator_is_named_briefly(client):
    wrong = {"conditions": [{"key": "site", "operator": "resembles", "value": "York"}]}
    reply = client.post("/v1/ask", json={"question": ANSWERABLE, "filter": wrong})
    assert reply.is_client_error and "conditions.0.operator" in reply.text
    assert len(reply.text) < 500


def test_a_wrong_address_or_method_is_named(client):
    absent, other = client.post("/chat/completions"), client.get("/v1/ask")
    assert (absent.status_code, other.status_code, other.headers["allow"]) == (404, 405, "POST")
    assert "POST /chat/completions" in absent.json()["error"]["message"]
    assert "GET /v1/ask" in other.json()["error"]["message"]


def test_dropped_strips_are_given_only_by_explain(client):
    found = client.post("/v1/explain", json={"question": ANSWERABLE}).json()
    assert "strips" not in found["result"]["evidence"][0]
    assert {strip["kept"] for strip in found["strips"][0]} == {True, False}
    logged = client.get("/v1/decisions/handbook").json()[0]["detail"]["evidence"]
    assert logged == found["result"]["evidence"]


def test_no_interface_calls_a_knowledge_base_absent_while_its_cluster_is_down(home, scripted):
    scripted.reply = Reply(status=503)
    with (
        serving(Settings(home=home, elasticsearch={"url": scripted.url})) as url,
        httpx2.Client(base_url=url, timeout=60) as client,
    ):
        replies = [
            client.post("/v1/retrieve", json={"question": ANSWERABLE, "kb": "legal"}),
            client.post("/retrieval", json={"query": ANSWERABLE, "knowledge_id": "legal"}),
            client.get("/v1/models/legal"),
            client.get("/v1/decisions/legal"),
        ]
    assert [reply.status_code for reply in replies] == [503] * 4
