"""Feedback and the decision log over HTTP, and the commands that tune."""

import json
import re

import httpx2
import pytest
from support import ANSWERABLE, EXAMPLES, UNANSWERABLE
from support.clients import bearer, new_key
from support.processes import CRAGWAY, free_port, running

BASE = "/v1/decisions/handbook"


@pytest.fixture
def client(url):
    with httpx2.Client(base_url=url, timeout=120) as opened:
        yield opened


def ask(client, question, kb="handbook"):
    return client.post("/v1/ask", json={"question": question, "kb": kb}).json()["id"]


def test_what_a_console_reads(client):
    answered, abstained = ask(client, ANSWERABLE), ask(client, f"={UNANSWERABLE}")
    assert [found["trail"]["id"] for found in client.get(BASE).json()] == [abstained, answered]
    periods = client.get(f"{BASE}/mix?days=1&hours=6").json()["periods"]
    assert (len(periods), sum(period["correct"] for period in periods)) == (5, 1)
    chart = client.get(f"{BASE}/histogram?bins=2").json()
    assert chart["histogram"]["counts"]["single"] == [1, 1]
    assert chart["thresholds"]["single"] == {"correct": 0.7, "incorrect": 0.3}
    found = client.post(f"{BASE}/what-if", json={"values": {"thresholds.incorrect": 0}}).json()
    assert [(flip["id"], flip["after"]) for flip in found["flips"]] == [(abstained, "ambiguous")]
    assert [gap["topic"] for gap in client.get(f"{BASE}/gaps").json()["gaps"]] == [
        f"={UNANSWERABLE}"
    ]
    assert client.put(f"{BASE}/queue/{answered}", json={"supported": True}).status_code == 200
    assert [found["trail"]["id"] for found in client.get(f"{BASE}/queue").json()] == [abstained]
    assert client.post("/v1/feedback", json={"id": abstained, "answerable": False}).is_success
    shown = client.get(f"{BASE}/{abstained}").json()
    assert (shown["queue"], shown["volunteered"]["feedback"]["answerable"]) == (None, False)
    assert f'"\'={UNANSWERABLE}"' in client.get(f"{BASE}/export.csv").text

    for reply in [
        client.post("/v1/feedback", json={"id": answered}),
        client.post("/v1/feedback", json={"id": abstained, "supported": True}),
        client.post(f"{BASE}/what-if", json={"values": {"thresholds.correct": 0.1}}),
        client.post(f"{BASE}/what-if", json={"values": {"threshold": 0.1}}),
        client.get(f"{BASE}/mix?days=3000&hours=1"),
        client.get(f"{BASE}?days=nan"),
    ]:
        assert reply.status_code == 422, reply.text


def test_only_an_admin_who_reaches_it_all_reads_a_decision(client, home):
    own, both = ask(client, ANSWERABLE), ask(client, ANSWERABLE, None)
    asker, admin, outsider = (
        bearer(new_key(home, [kb], [right]))
        for kb, right in (("handbook", "ask"), ("handbook", "admin"), ("shouce", "admin"))
    )
    paths = client.get("/openapi.json").json()["paths"]
    for path in (path for path in paths if path.startswith("/v1/decisions")):
        [method], target = paths[path], re.sub("{id}", own, path.replace("{kb}", "handbook"))
        for key, status in ((asker, 403), (outsider, 404)):
            assert client.request(method, target, json={}, headers=key).status_code == status
    assert [found["trail"]["id"] for found in client.get(BASE, headers=admin).json()] == [own]
    assert both not in client.get(f"{BASE}/export.csv", headers=admin).text
    assert client.get(f"{BASE}/{both}", headers=admin).status_code == 404
    replies = [
        client.post("/v1/feedback", json={"id": id_, "supported": True}, headers=key)
        for id_, key in ((own, asker), (both, asker), (own, outsider), ("0" * 32, asker))
    ]
    assert [reply.status_code for reply in replies] == [200, 404, 404, 404]
    assert replies[1].json() == replies[2].json() == replies[3].json()


def test_a_terminated_server_leaves_its_decisions_for_replay_and_gaps(cli):
    url = f"http://127.0.0.1:{(port := free_port())}"
    command = [CRAGWAY, "serve", "--port", str(port)]
    with running(command, f"{url}/readyz", env=cli.env, cwd=cli.cwd) as server:
        with httpx2.Client(base_url=url, timeout=120) as client:
            ask(client, UNANSWERABLE)
        server.terminate()
        assert server.wait(60) == 0
    replayed = cli("replay", "handbook", "thresholds.incorrect=0").stdout
    assert re.search(rf"incorrect -> ambiguous +{re.escape(UNANSWERABLE)}", replayed)
    assert f"1  {UNANSWERABLE}" in cli("gaps", "handbook").stdout


def test_eval_and_tune(cli, home, tmp_path):
    lines = (EXAMPLES / "handbook-labels.jsonl").read_text(encoding="utf8").splitlines(True)
    (tmp_path / "few.jsonl").write_text("".join(lines[:20]), encoding="utf8")
    (tmp_path / "two.csv").write_text(f"question,answer\n{ANSWERABLE},four\n{UNANSWERABLE},\n")
    done = cli("eval", "handbook", "two.csv", "--min", "answered=1", "--min", "web=0.5", "--json")
    found = json.loads(done.stdout)
    assert (done.returncode, found["broken"]) == (1, ["web 0 is below 0.5"])
    assert [found["figures"][name] for name in ("error", "bluffed", "auroc")] == [0, 0, 1]

    done = cli("tune", "handbook", "--labels", "two.csv", "--max-error", "0.1", "--apply", "--json")
    found = json.loads(done.stdout)
    assert (done.returncode, found["supported"], found["thresholds"]) == (0, False, {})
    assert not (home / "policies" / "kb").exists()

    done = cli("tune", "handbook", "--labels", "few.jsonl", "--max-error", "0.7", "--apply")
    assert "chosen" in done.stdout and "Applied as version" in done.stdout
    route = json.loads(cli("policy", "show", "handbook", "--json").stdout)["policy"]["routes"]
    assert route["single"]["tuned"]["correct"] == route["single"]["thresholds"]["correct"] > 0
    assert route["single"]["tuned"]["evaluator"] == found["evaluator"]
    assert not (home / "decisions").exists()
