import asyncio
import json
import logging
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from uuid import uuid4

import grpc
import pytest
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from support import ANSWERABLE, UNANSWERABLE, write_policy
from support.processes import eventually
from support.scripted import HANG, Reply, ScriptedLlm, ScriptedServer
from support.telemetry import attributes, received_spans, served, spans_in

from cragway.config import telemetry
from cragway.config.errors import ConfigurationError
from cragway.config.logs import JsonFormatter
from cragway.config.redaction import Redacting
from cragway.config.source import FileSource
from cragway.gateway.keys import create_key
from cragway.router import Settings

BRIDGE = "When does the staff door open at the site where the Sourdough team works?"
PLAN = {"steps": ["Which site is the Sourdough team at?", "When does the staff door open at #1?"]}
PRIVATE = ("sourdough", "staff door", "millrace", "02:30", "pension", "zanzibar")
PARENT = "00f067aa0ba902b7"


def traceparent(trace_id):
    return {"traceparent": f"00-{trace_id}-{PARENT}-01"}


@pytest.fixture(scope="module")
def run(indexed_examples, tmp_path_factory):
    """One server's whole life, with an LLM, the web and a collector: all that it gave out."""
    home = shutil.copytree(indexed_examples, tmp_path_factory.mktemp("traced") / "home")
    lenient = "thresholds: {correct: 0, incorrect: 0}"
    write_policy(home, "handbook", lenient)
    with ScriptedServer() as collector, ScriptedServer() as web, ScriptedLlm() as llm:
        collector.reply = Reply()
        web.reply = Reply({"results": [{"url": "https://example.com", "content": "Zanzibar."}]})
        llm.script = {
            "PLAN": PLAN,
            "ANSWER": "At 02:30 [1].",
            "REWRITE": {"query": "pension scheme"},
            "WEB_QUERY": {"query": "pension providers"},
        }
        env = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": collector.url,
            "OTEL_EXPORTER_OTLP_HEADERS": "x-team=bakery",
            "CRAGWAY_LLM": json.dumps(llm.settings),
            "CRAGWAY_WEB": json.dumps({"provider": "searxng", "url": web.url}),
        }
        with served(home, **env) as server:
            trace_id = uuid4().hex
            multi = server.ask(BRIDGE, headers=traceparent(trace_id))
            sent_on = [request.headers["traceparent"] for request in llm.requests]
            server.ask(ANSWERABLE, ["handbook", "shouce"]).raise_for_status()
            server.ask(ANSWERABLE, ["shouce", "handbook"]).raise_for_status()
            refused = server.ask(ANSWERABLE, "made-up")
            server.client.get("/sourdough?question=pension")
            strict = "thresholds: {correct: 1, incorrect: 1}\nweb: {mode: when_incorrect}\n"
            write_policy(home, "handbook", strict + "judge: {mode: never}")
            llm.script["PLAN"] = {"steps": [UNANSWERABLE]}
            outside = server.ask(UNANSWERABLE).json()
            samples = server.samples()
            status = server.stop()
    return SimpleNamespace(**locals(), spans=received_spans(collector))


def test_a_multi_hop_question_is_one_connected_trace(run):
    result = run.multi.json()
    assert result["route"] == "multi"
    assert result["trace_id"] == run.multi.headers["x-trace-id"] == run.trace_id
    spans = [span for span in run.spans if span.trace_id.hex() == run.trace_id]
    ids = {span.span_id for span in spans}
    (top,) = (span for span in spans if span.parent_span_id not in ids)
    assert (top.name, top.parent_span_id.hex()) == ("POST /v1/ask", PARENT)

    hops = [span for span in spans if span.name == "hop"]
    assert [attributes(hop)["cragway.hop"] for hop in hops] == [1, 2]
    for hop in hops:
        inside = {span.name for span in spans if span.parent_span_id == hop.span_id}
        assert inside == {"retrieval handbook", "evaluate"}
    named = {span.name: attributes(span) for span in spans}
    assert {"classify", "refine", "chat small"} <= named.keys()
    assert named["chat large"]["gen_ai.usage.input_tokens"] == ScriptedLlm.PROMPT_TOKENS
    assert named["evaluate"]["cragway.thresholds.correct"] == 0
    assert named["ask"]["cragway.policy.handbook"] == result["policy"]["handbook"]
    for field in ("route", "verdict", "confidence"):
        assert named["ask"][f"cragway.{field}"] == result[field]


def test_the_trace_is_passed_to_the_llm_but_not_to_the_web(run):
    assert {header.split("-")[1] for header in run.sent_on} == {run.trace_id}
    assert ["traceparent" in request.headers for request in run.web.requests] == [False]
    names = {span.name for span in run.spans if span.trace_id.hex() == run.outside["trace_id"]}
    assert {"rewrite", "web"} <= names


def test_no_question_or_passage_is_in_spans_metrics_or_logs(run):
    exported = b"".join(request.body for request in run.collector.requests).decode("latin1")
    everything = (exported + str(run.samples) + run.server.log.read_text()).lower()
    assert "pension" in run.web.requests[0].path
    assert "handbook" in everything
    assert [word for word in PRIVATE if word in everything] == []


def test_each_request_is_logged_with_its_trace_id(run):
    lines = {line["trace_id"]: line for line in run.server.lines() if line["message"] == "request"}
    assert len(lines) == 6
    assert lines[run.outside["trace_id"]]["route"] == "/v1/ask"
    assert lines[run.trace_id]["status"] == 200
    assert lines[run.refused.headers["x-trace-id"]]["status"] == 404


def test_callers_cannot_make_up_metric_labels(run):
    labels = {sample.labels.get("kb", "") for sample in run.samples}
    assert {"handbook", "*"} <= labels <= {"", "*", "handbook", "shouce", "defaults"}


def test_metrics_add_up(run):
    def total(name, **labels):
        chosen = (s for s in run.samples if s.name == name and labels.items() <= s.labels.items())
        return sum(sample.value for sample in chosen)

    assert total("cragway_requests_total", kb="handbook") == 4
    assert total("cragway_web_searches_total") == 1
    assert total("cragway_verdicts_total", kb="handbook", verdict="incorrect") == 1
    assert total("cragway_stage_duration_seconds_count", stage="request") == 4
    spent = sum(attributes(span).get("gen_ai.usage.input_tokens", 0) for span in run.spans)
    assert total("cragway_llm_tokens_total", type="input") == spent > 0


def test_sigterm_sends_the_last_metrics(run):
    last = [request for request in run.collector.requests if request.path == "/v1/metrics"][-1]
    (resource,) = ExportMetricsServiceRequest.FromString(last.body).resource_metrics
    assert "cragway.requests" in {m.name for scope in resource.scope_metrics for m in scope.metrics}
    assert attributes(resource.resource)["service.name"] == "cragway"
    assert (last.headers["x-team"], run.status) == ("bakery", 0)


def test_with_no_exporter_traces_still_join_up_and_metrics_need_a_wide_key(home):
    with served(home) as server:
        trace_id = uuid4().hex
        assert server.ask(ANSWERABLE, headers=traceparent(trace_id)).json()["trace_id"] == trace_id
        own = server.ask(ANSWERABLE, headers={"traceparent": "garbage"}).json()["trace_id"]
        eventually(lambda: {trace_id, own} <= {line.get("trace_id") for line in server.lines()})

        def scrape(kbs, right):
            key = asyncio.run(create_key(FileSource(home / "policies"), "k", kbs, [right], 60))
            return server.client.get("/metrics", headers={"Authorization": f"Bearer {key}"})

        assert 'kb="handbook"' in scrape(None, "ask").text
        assert scrape(["shouce"], "admin").status_code == 403
        assert scrape(None, "ingest").status_code == 403
        assert server.client.get("/metrics").status_code == 401


def test_a_hanging_collector_holds_up_neither_questions_nor_shutdown(home, scripted):
    scripted.reply = HANG
    env = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": scripted.url,
        "OTEL_EXPORTER_OTLP_TIMEOUT": "3600",  # Whatever waits for the collector never returns.
        "OTEL_BSP_SCHEDULE_DELAY": "1",
        "OTEL_METRIC_EXPORT_INTERVAL": "50",
        "OTEL_BSP_MAX_QUEUE_SIZE": "4",
        "OTEL_BSP_MAX_EXPORT_BATCH_SIZE": "4",
    }
    with served(home, **env) as server:
        server.ask(ANSWERABLE)
        eventually(lambda: {r.path for r in scripted.requests} == {"/v1/traces", "/v1/metrics"})
        assert server.ask(ANSWERABLE).status_code == 200
        assert server.samples()
        assert server.stop() == 0


def test_ask_exports_over_grpc_with_content_if_switched_on(cli):
    exports = []

    class Collector(trace_service_pb2_grpc.TraceServiceServicer):
        def Export(self, request, context):
            exports.append(request)
            return trace_service_pb2.ExportTraceServiceResponse()

    with ThreadPoolExecutor(1) as threads:
        collector = grpc.server(threads)
        trace_service_pb2_grpc.add_TraceServiceServicer_to_server(Collector(), collector)
        port = collector.add_insecure_port("127.0.0.1:0")
        collector.start()
        (cli.cwd / ".env").write_text(
            f"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=http://127.0.0.1:{port}\n"
            "OTEL_EXPORTER_OTLP_PROTOCOL=grpc\nOTEL_SERVICE_NAME=helpdesk\n"
        )
        done = cli("ask", ANSWERABLE, "--kb", "handbook", "--json", CRAGWAY_TRACE_CONTENT="true")
        collector.stop(None).wait()
    (top,) = (span for span in spans_in(exports) if not span.parent_span_id)
    assert top.trace_id.hex() == json.loads(done.stdout)["trace_id"]
    assert attributes(top)["input.value"] == ANSWERABLE
    assert attributes(exports[0].resource_spans[0].resource)["service.name"] == "helpdesk"


def test_ask_loads_no_sdk_unless_it_exports(cli):
    imports = cli("ask", ANSWERABLE, "--kb", "handbook", PYTHONPROFILEIMPORTTIME="1").stderr
    assert "cragway.config.telemetry" in imports
    assert "opentelemetry.sdk" not in imports


def test_a_wrong_setting_stops_the_server_with_one_line(cli):
    done = cli("serve", "--port", 0, CRAGWAY_WEB__PROVIDER="tavily")
    assert (done.returncode, done.stderr) == (1, "error: tavily needs CRAGWAY_WEB__API_KEY\n")


HTTP, ENDPOINT = "http/protobuf", {"EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:4318"}


@pytest.fixture
def otel(monkeypatch):
    def set_(variables):
        monkeypatch.setattr(os, "environ", {f"OTEL_{k}": v for k, v in variables.items()})

    return set_


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, {}),
        ({"SERVICE_NAME": "x", "EXPORTER_OTLP_ENDPOINT": ""}, {}),
        (ENDPOINT, {"traces": HTTP, "metrics": HTTP}),
        (ENDPOINT | {"SDK_DISABLED": "TRUE"}, {}),
        (ENDPOINT | {"METRICS_EXPORTER": "none"}, {"traces": HTTP}),
        (ENDPOINT | {"EXPORTER_OTLP_TRACES_PROTOCOL": "grpc"}, {"traces": "grpc", "metrics": HTTP}),
        ({"METRICS_EXPORTER": "prometheus, otlp"}, {"metrics": HTTP}),
    ],
)
def test_the_standard_variables_choose_what_is_exported(otel, variables, expected):
    otel(variables)
    assert {name: to.protocol for name, to in telemetry.destinations().items()} == expected


@pytest.mark.parametrize(
    ("variables", "named"),
    [
        ({"TRACES_EXPORTER": "zipkin"}, "OTEL_TRACES_EXPORTER"),
        (ENDPOINT | {"EXPORTER_OTLP_PROTOCOL": "http/json"}, "OTEL_EXPORTER_OTLP_PROTOCOL"),
        ({"EXPORTER_OTLP_ENDPOINT": "127.0.0.1:4318"}, "http://"),
    ],
)
def test_a_wrong_variable_is_named(otel, tmp_path, variables, named):
    otel(variables)
    with pytest.raises(ConfigurationError, match=named):
        telemetry.installed(Settings(home=tmp_path, cache=tmp_path)).__enter__()


def test_a_librarys_span_loses_its_exception_text():
    exporter, provider = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(Redacting(exporter)))
    with pytest.raises(ValueError), provider.get_tracer("library").start_as_current_span("search"):
        raise ValueError("cannot parse 'pension'")
    (span,) = exporter.get_finished_spans()
    assert not span.status.is_ok
    assert "pension" not in span.to_json()


@given(st.text(), st.sampled_from(["httpx2", "asyncio", "mcp.server"]), st.booleans())
def test_a_log_line_quotes_libraries_and_errors_only_if_content_is_on(text, logger, content):
    secret = f"{text} Zanzibar"
    try:
        raise ExceptionGroup(secret, [KeyError(secret)]) from ValueError(secret)
    except ExceptionGroup:
        record = logging.LogRecord(
            logger, logging.ERROR, "x.py", 1, "%s", (secret,), sys.exc_info()
        )
    line = JsonFormatter(content).format(record)
    assert "\n" not in line
    assert ("Zanzibar" in line) == content
    assert all(kind in json.loads(line)["stack"] for kind in ("KeyError", "ValueError"))
