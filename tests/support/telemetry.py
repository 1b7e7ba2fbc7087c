"""`cragway serve` in a process of its own, as the SDK installs once, and what it sends out."""

import json
import os
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from subprocess import Popen

import httpx2
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.parser import text_string_to_metric_families

from support.processes import CRAGWAY, free_port, running


@dataclass
class Served:
    process: Popen
    client: httpx2.Client
    log: Path

    def ask(self, question, kb="handbook", **options):
        return self.client.post("/v1/ask", json={"question": question, "kb": kb}, **options)

    def lines(self):
        return [json.loads(line) for line in self.log.read_text().split("\n")[:-1]]

    def samples(self):
        text = self.client.get("/metrics").raise_for_status().text
        return [s for family in text_string_to_metric_families(text) for s in family.samples]

    def stop(self):
        self.process.terminate()
        return self.process.wait(60)


@contextmanager
def served(home, **env):
    port, log = free_port(), home / "serve.log"
    url, env = f"http://127.0.0.1:{port}", os.environ | {"CRAGWAY_HOME": str(home)} | env
    command = [CRAGWAY, "serve", "--port", str(port)]
    with (
        log.open("w") as stderr,
        running(command, f"{url}/readyz", 300, env=env, cwd=home, stderr=stderr) as process,
        httpx2.Client(base_url=url, timeout=120) as client,
    ):
        yield Served(process, client, log)


def spans_in(exports):
    return [
        span
        for export in exports
        for resource in export.resource_spans
        for scope in resource.scope_spans
        for span in scope.spans
    ]


def received_spans(collector):
    """Those that a `ScriptedServer` got by OTLP over HTTP."""
    bodies = (request.body for request in collector.requests if request.path == "/v1/traces")
    return spans_in(map(ExportTraceServiceRequest.FromString, bodies))


def attributes(span):
    return {a.key: getattr(a.value, a.value.WhichOneof("value")) for a in span.attributes}
