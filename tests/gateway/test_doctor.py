import json
import socket

import pytest
from support import write_policy
from support.scripted import Reply

from cragway.gateway.checks import examine
from cragway.router import Settings


@pytest.fixture
def closed():
    """The address of a port that is ours, and that refuses connections."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{reserved.getsockname()[1]}"


async def report(home, **settings):
    return {check.name: check for check in await examine(Settings(home=home, **settings))}


def having(status, checks):
    return {name for name, check in checks.items() if check.status == status}


async def test_a_healthy_gateway_passes(home, llm, scripted, monkeypatch):
    scripted.reply = Reply({"results": [{"url": "https://example.com"}]})
    message = {"role": "assistant", "content": "OK"}
    llm.reply = Reply({"choices": [{"index": 0, "message": message, "finish_reason": "stop"}]})
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", scripted.url)
    checks = await report(home, llm=llm.settings, web={"provider": "searxng", "url": scripted.url})
    assert checks.keys() - having("ok", checks) == {"keys"}
    assert {"kb handbook", "kb shouce", "llm large", "llm small", "traces"} <= checks.keys()
    assert [request.json["model"] for request in llm.requests] == ["large", "small"]
    assert {r.path.partition("?")[0] for r in scripted.requests} == {
        *("/search", "/v1/traces", "/v1/metrics")
    }


async def test_each_refusal_is_reported_with_its_fix_and_no_secret(home, scripted, monkeypatch):
    scripted.reply = Reply({"error": "hunter2 is wrong"}, status=403)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", scripted.url)
    service = {"url": scripted.url, "api_key": "hunter2"}
    checks = await report(
        home,
        llm={"base_url": scripted.url, "model": "m", "api_key": "hunter2"},
        web=service | {"provider": "searxng"},
        remote_evaluator=service | {"model": "r", "api": "tei", "scale": "logit"},
    )
    assert having("failed", checks) == {"llm m", "web", "evaluator", "traces"}
    assert "403" in checks["llm m"].detail
    assert "search.formats" in checks["web"].fix
    assert "CRAGWAY_REMOTE_EVALUATOR__URL" in checks["evaluator"].fix
    assert "hunter2" not in str(checks)


async def test_consul_out_of_reach_does_not_stop_the_other_checks(home, closed):
    checks = await report(home, consul={"url": closed})
    assert having("failed", checks) == {"source", "policies"}
    assert "CRAGWAY_CONSUL__URL" in checks["source"].detail
    assert {"embedder", "web"} <= checks.keys()


async def test_each_cluster_is_tried_though_it_holds_nothing(tmp_path, closed, scripted):
    scripted.reply = Reply({}, status=401)
    archive = {"url": scripted.url, "api_key": "hunter2"}
    checks = await report(tmp_path, elasticsearch={"url": closed}, connections={"old": archive})
    assert having("failed", checks) == {"cluster default", "cluster old", "kb"}
    assert "CRAGWAY_ELASTICSEARCH__URL" in checks["cluster default"].fix
    assert "CRAGWAY_CONNECTIONS__OLD__URL" in checks["cluster old"].fix
    assert "401" in checks["cluster old"].detail


async def test_a_damaged_index_policy_and_key_are_named(home):
    write_policy(home, "handbook", "thresholds: {corect: 0.9}")
    (home / "policies/keys").mkdir()
    (home / "policies/keys/ab12.yaml").write_text("garbage")
    (home / "indexes/shouce/index.json").write_text("{")
    checks = await report(home)
    assert having("failed", checks) == {"policies", "kb shouce"}
    assert "corect" in checks["policies"].detail
    assert "ab12" in checks["keys"].detail


async def test_what_would_be_ignored_in_silence_is_a_warning(tmp_path, monkeypatch):
    write_policy(tmp_path, "defaults", "web: {mode: when_incorrect}")
    monkeypatch.setenv("CRAGWAY_LLM_MODEL", "large")
    checks = await report(tmp_path)
    assert having("warning", checks) == {"settings", "policies", "kb"}
    assert checks["settings"].fix == "Did you mean CRAGWAY_LLM__MODEL?"


async def test_a_home_that_is_a_file_fails(tmp_path):
    (tmp_path / "home").touch()
    assert "home" in having("failed", await report(tmp_path / "home"))


def test_the_command_exits_1_only_on_a_failure(cli):
    healthy = cli("doctor")
    assert healthy.returncode == 0
    assert "kb handbook" in healthy.stdout
    wrong = cli("doctor", "--json", CRAGWAY_DEADLINE="soon")
    (check,) = json.loads(wrong.stdout)
    assert (wrong.returncode, check["status"]) == (1, "failed")
    assert "deadline" in check["detail"]
