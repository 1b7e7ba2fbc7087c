"""Input past the limits is refused by a server that has little memory to spare."""

import json
import resource
from pathlib import Path

import pytest
from support import ANSWERABLE, write_policy
from support.consul import ACL, Agent, Prefix
from support.interfaces import INTERFACES
from support.processes import eventually
from support.telemetry import served

from cragway.config.errors import ConfigurationError
from cragway.config.settings import Settings, load_settings

SPARE_BYTES = 400_000_000
JSON = {"Content-Type": "application/json"}
BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))
BAD_POLICIES = {
    BOMB: "aliases",
    "web: " + "[" * 30_000: "nested deeper",
    '{"a":' * 5000 + "1" + "}" * 5000: "nested deeper",
    "#" * 400_000: "the limit is",
}
ENV = "# café\nCRAGWAY_DEADLINE=30\nCRAGWAY_LLM__MODEL=large\n"


def cap(server):
    """From here on, an allocation that takes it much past its present size fails."""
    server.ask(ANSWERABLE).raise_for_status()
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    limit = int(status.partition("VmData:")[2].split()[0]) * 1024 + SPARE_BYTES
    resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (limit, limit))


@pytest.fixture(scope="module")
def server(module_home):
    with served(module_home) as started:
        cap(started)
        yield started
        assert "four days" in started.ask(ANSWERABLE).text
        assert [line for line in started.lines() if line.get("status") == 500] == []


def test_oversized_bodies(server):
    megabyte = b" " * 1_000_000
    paths = {("POST", path) for path, _, _ in INTERFACES.values()}
    for method, path in (*paths, ("PUT", "/v1/kb/new/files/a.txt"), ("PUT", "/v1/policies/new")):
        for body in (megabyte * 33, iter([megabyte] * 33)):
            reply = server.client.request(method, path, content=body, headers=JSON)
            assert reply.status_code == 413 and "limit" in reply.text, path


def test_a_chunked_body_larger_than_the_memory(server):
    body = iter([b" " * 1_000_000] * (SPARE_BYTES // 1_000_000 + 100))
    assert server.client.put("/v1/kb/new/files/a.txt", content=body).status_code == 413


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/ask", {"question": "why " * 400_000}),
        ("/v1/ask", {"question": "Why?", "history": [{"role": "user", "content": "a"}] * 50_000}),
        ("/v1/ask", {"question": "Why?", "history": [{"role": "user", "content": "a" * 10**6}]}),
        ("/v1/ask", {"question": "Why?", "filter": {"conditions": [{}] * 400_000}}),
        ("/v1/ask", {"question": "Why?"} | dict.fromkeys(map(str, range(100_000)), 0)),
        ("/v1/ask", {"question": "Why?", "filter": {"conditions": [{}] * 49_000}}),
        ("/v1/ask", {"question": "Why?", "filter": {"conditions": [{"value": [{}] * 49_000}]}}),
        ("/retrieval", {"knowledge_id": "handbook", "query": "why " * 400_000}),
        ("/retrieval", {"metadata_condition": {"conditions": [{}] * 400_000}}),
        ("/v1/chat/completions", {"model": "handbook", "messages": [{}] * 400_000}),
        (
            "/v1/chat/completions",
            {"model": "handbook", "messages": [{"role": "user", "content": [0] * 600_000}]},
        ),
        (
            "/v1/chat/completions",
            {"model": "handbook", "messages": [{"role": "user", "content": "why " * 400_000}]},
        ),
        ("/v1/chat/completions", {"messages": [{"role": "user", "content": [0] * 49_000}]}),
        ("/v1/kb/new/documents", {"documents": [{}] * 400_000}),
    ],
)
def test_oversized_questions_histories_and_lists(server, path, body):
    reply = server.client.post(path, json=body)
    assert reply.status_code in (413, 422) and len(reply.content) < 5000


@pytest.mark.parametrize("depth", [300, 900, 40_000, 500_000])
def test_deep_json(server, depth):
    deep = "[" * depth + "]" * depth
    bodies = {path: json.dumps(body) for path, body, _ in INTERFACES.values()}
    requests = [
        ("POST", path, body.replace(f'"{ANSWERABLE}"', deep)) for path, body in bodies.items()
    ]
    requests += [
        ("PUT", "/v1/kb/new/documents/a", f'{{"text": "a", "metadata": {{"a": {deep}}}}}'),
        ("PATCH", "/v1/policies/new", f'{{"values": {{"a": {deep}}}}}'),
        ("POST", "/v1/decisions/handbook/what-if", f'{{"values": {{"a": {deep}}}}}'),
    ]
    headers = JSON | INTERFACES["mcp legacy"][2]
    for method, path, body in requests:
        reply = server.client.request(method, path, content=body, headers=headers)
        assert reply.status_code in (400, 413, 422) and len(reply.content) < 5000, path


def test_policies_by_http_and_by_file(server, module_home):
    for text, cause in BAD_POLICIES.items():
        reply = server.client.put("/v1/policies/shouce", json={"text": text})
        assert reply.status_code == 422 and cause in reply.text
        write_policy(module_home, "shouce", text)
        assert cause in server.client.get("/v1/policies").json()["shouce"]["error"]


def test_a_policy_file_larger_than_the_memory(server, module_home):
    with write_policy(module_home, "shouce", "").open("r+b") as file:
        file.truncate(2 * SPARE_BYTES)
    assert "too large" in server.client.get("/v1/policies").json()["shouce"]["error"]


def test_policies_from_consul(home, tmp_path):
    with Agent(tmp_path, **ACL) as agent, served(home, **(prefix := Prefix(agent)).env()) as server:
        cap(server)

        def error():
            return server.client.get("/v1/policies").json().get("shouce", {}).get("error", "")

        for text, cause in BAD_POLICIES.items():
            prefix.put("kb/shouce", text)
            eventually(lambda cause=cause: cause in error())
        assert "four days" in server.ask(ANSWERABLE).text


@pytest.fixture
def env_file(tmp_path, monkeypatch):
    monkeypatch.setitem(Settings.model_config, "env_file", tmp_path / ".env")
    return tmp_path / ".env"


@pytest.mark.parametrize(
    "data",
    [
        ENV.encode("utf-8-sig"),
        ENV.replace("\n", "\r\n").encode(),
        ENV.replace("\n", "\r").encode(),
        ENV.replace("CRAG", "export CRAG").replace("=", " = ").encode(),
        f"{ENV}another program's line\n# CRAGWAY_HOME\n".encode(),
    ],
)
def test_an_env_file_as_people_save_it(env_file, data):
    env_file.write_bytes(data)
    settings = load_settings()
    assert (settings.deadline, settings.llm.model) == (30, "large")


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (ENV.encode("utf-16"), "save it as UTF-8"),
        (ENV.encode("cp1252"), "save it as UTF-8"),
        (b"A=1\n" + "CRAGWAY_DEADLINE=30\r\n".encode("utf-16-le"), "save it as UTF-8"),
        (b"A=1\n\nCRAGWAY_DEADLINE: 30\n", "line 3 is not NAME=value"),
        (b"set CRAGWAY_DEADLINE=30\n", "line 1 is not NAME=value"),
        (b'CRAGWAY_LLM__API_KEY="secret\n', "leaves a quote open"),
    ],
)
def test_an_env_file_that_would_be_misread_is_refused(env_file, data, cause):
    env_file.write_bytes(data)
    with pytest.raises(ConfigurationError, match=cause):
        load_settings()
