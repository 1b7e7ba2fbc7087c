"""`cragway policy`, and the same over HTTP."""

import asyncio
import json

import httpx2
import pytest
from support import write_policy

from cragway.config.source import FileSource
from cragway.gateway.keys import create_key

STRICT = "thresholds: {correct: 0.9}"
CALLS = [
    ("GET", "", None),
    ("GET", "/history", None),
    ("PATCH", "", {"values": {"refine": False}}),
    ("PUT", "", {"text": STRICT}),
    ("POST", "/diff", {"text": STRICT}),
    ("POST", "/validate", {"text": STRICT}),
    ("POST", "/rollback", {}),
]


@pytest.fixture
def client(url):
    with httpx2.Client(base_url=f"{url}/v1", timeout=60) as opened:
        yield opened


def use_key(client, home, kbs, right):
    key = asyncio.run(create_key(FileSource(home / "policies"), "ops", kbs, [right], 1000))
    client.headers["Authorization"] = f"Bearer {key}"


def test_the_commands_from_diff_to_rollback(cli, tmp_path):
    file = tmp_path / "hr.yaml"
    file.write_text(STRICT)
    assert "is valid" in cli("policy", "validate", file, "--kb", "hr").stdout
    shown = cli("policy", "diff", "hr", file).stdout
    assert "(version 0)" in shown and "thresholds.correct: 0.7 -> 0.9" in shown
    assert cli("policy", "apply", "hr", file, "--if-version", "0").returncode == 0
    late = cli("policy", "apply", "hr", file, "--if-version", "0")
    assert late.returncode == 1 and "someone else changed" in late.stderr
    assert (
        "overridden in kb/hr" in cli("policy", "set", "defaults", "thresholds.correct=0.8").stderr
    )
    assert cli("policy", "history", "hr").stdout.startswith("1: apply by ")
    assert "0.9 -> 0.8" in cli("policy", "rollback", "hr").stdout
    found = json.loads(cli("policy", "show", "hr", "--json").stdout)
    assert found["origins"]["thresholds.correct"] == "defaults"


def test_commands_name_a_fault_once(cli, home):
    cli("policy", "set", "hr", "thresholds.correct=0.9")
    path = write_policy(home, "hr", "thresholds: {corect: 0.8}")
    shown = cli("policy", "show", "hr")
    assert "thresholds.correct: 0.9" in shown.stdout
    assert shown.returncode == 2 and shown.stderr.count("did you mean") == 1
    (home / "policies/it.yaml").write_text(STRICT)
    checked = cli("policy", "validate")
    assert checked.returncode == 2 and checked.stderr.count(str(path)) == 1
    assert "it.yaml is never read" in checked.stderr
    assert "absent.yaml: No such file" in cli("policy", "apply", "hr", "absent.yaml").stderr


def test_an_admin_key_manages_policies(client, home):
    use_key(client, home, None, "admin")
    diff = client.post("/policies/hr/diff", json={"text": STRICT}).json()
    assert diff["changes"] == ["thresholds.correct: 0.7 -> 0.9"]
    body = {"text": STRICT, "if_version": diff["version"]}
    assert client.put("/policies/hr", json=body).status_code == 200
    late = client.put("/policies/hr", json=body)
    assert (late.status_code, late.json()["error"]["code"]) == (409, "conflict")
    values = {"thresholds": {"correct": 0.8}, "refine": False}
    assert client.patch("/policies/defaults", json={"values": values}).json()["masked"]
    assert client.get("/policies/hr").json()["origins"]["refine"] == "defaults"
    assert client.get("/policies/defaults").json()["policy"]["thresholds"]["correct"] == 0.8
    assert client.get("/policies/hr/history").json()[0]["who"].startswith("key ops")
    assert client.post("/policies/hr/rollback", json={}).status_code == 200
    assert list(client.get("/policies").json()) == ["defaults"]


def test_bad_requests_are_refused_and_store_nothing(client):
    bodies = [
        ("PATCH", '{"values": {"thresholds.corect": 0.8}}'),
        ("PATCH", '{"values": {"thresholds.incorrect": 0.9}}'),
        ("PATCH", '{"values": {"thresholds.correct": NaN}}'),
        ("PATCH", '{"values": {"abstain_message": "\\ud800"}}'),
        ("PATCH", '{"values": ' + '{"a":' * 100 + "1" + "}" * 101),
        ("PATCH", json.dumps({"values": {"web.blocked_terms": ["word"] * 40_000}})),
        ("PATCH", '{"values": {}}'),
        ("PUT", '{"text": "web: {"}'),
        ("PUT", '{"text": "# \\ud800"}'),
        ("PUT", json.dumps({"text": "#" * 70_000})),
    ]
    headers = {"Content-Type": "application/json"}
    for method, body in bodies:
        reply = client.request(method, "/policies/hr", content=body, headers=headers)
        assert reply.status_code == 422, body[:60]
    assert client.get("/policies/a b").status_code == 422
    assert list(client.get("/policies").json()) == ["defaults"]


def test_a_key_reaches_only_its_own_policies(client, home):
    secret = write_policy(home, "shouce", "garbage")

    def statuses(kb):
        replies = [client.request(m, f"/policies/{kb}{path}", json=b) for m, path, b in CALLS]
        return {reply.status_code for reply in replies}

    use_key(client, home, None, "ingest")
    assert statuses("handbook") == {client.get("/policies").status_code} == {403}
    use_key(client, home, ["handbook"], "admin")
    assert statuses("handbook") == {200}
    assert statuses("shouce") == statuses("absent") == {404}
    assert statuses("defaults") == {403}
    assert list(client.get("/policies").json()) == ["handbook"]
    assert secret.read_text() == "garbage"
