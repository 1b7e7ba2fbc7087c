"""What tracing, metrics and the request log add to a question over HTTP.

python bench/tracing.py [--rounds 100]

Three servers take each question in turn, in a shuffled order, so that they meet the same noise.
Two have the SDK off: the gap between those is the benchmark's own error. The third exports every
span by OTLP. CPU time includes the exporter's thread, which latency may miss. Linux only.
"""

import argparse
import os
import random
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import httpx2
import numpy as np
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.parser import text_string_to_metric_families

CRAGWAY = Path(sys.executable).with_name("cragway")
HANDBOOK = Path(__file__).parents[1] / "examples" / "handbook"
QUESTIONS = (
    "How many days of leave can I carry over?",
    "When does the staff door open at Millrace?",
    "Who leads the Patisserie team?",
    "When does the staff door open at the site where the Sourdough team works?",
    "Which pension provider does the company use?",
)
exports: list[bytes] = []


class Collector(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["content-length"]))
        if self.path == "/v1/traces":
            exports.append(body)
        self.send_response(200)
        self.end_headers()

    def log_message(self, *arguments: object) -> None:
        """Quiet."""


@contextmanager
def server(env: dict[str, str], *options: str) -> Iterator[httpx2.Client]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [str(CRAGWAY), "serve", "--port", str(port), *options]
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(command, env=env, stderr=log) as process,
        httpx2.Client(base_url=f"http://127.0.0.1:{port}", timeout=60) as client,
    ):
        try:
            while process.poll() is None:
                with suppress(httpx2.TransportError):
                    client.get("/readyz").raise_for_status()
                    break
                time.sleep(0.2)
            yield client
        finally:
            process.terminate()


def ask(client: httpx2.Client, question: str) -> float:
    started = time.perf_counter()
    client.post("/v1/ask", json={"question": question, "kb": "handbook"}).raise_for_status()
    return time.perf_counter() - started


def cpu_seconds(client: httpx2.Client) -> float:
    families = text_string_to_metric_families(client.get("/metrics").text)
    return next(f.samples[0].value for f in families if f.name == "process_cpu_seconds")


def measure(clients: dict[str, httpx2.Client], rounds: int) -> None:
    for client in clients.values():
        for question in QUESTIONS:
            ask(client, question)
    before = {name: cpu_seconds(client) for name, client in clients.items()}
    seconds: dict[str, list[float]] = {name: [] for name in clients}
    order = random.Random(0)
    for question in QUESTIONS * rounds:
        for name in order.sample(list(clients), len(clients)):
            seconds[name].append(ask(clients[name], question))
    cpu = {name: cpu_seconds(client) - before[name] for name, client in clients.items()}
    base = np.array(seconds["off"])
    for name, each in seconds.items():
        added = (each - base) / base.mean()
        margin = 1.96 * added.std(ddof=1) / len(added) ** 0.5
        print(
            f"{name:10} mean {np.mean(each) * 1000:6.1f} ms ({added.mean():+.1%} ± {margin:.1%}), "
            f"CPU {cpu[name] / len(each) * 1000:6.1f} ms ({cpu[name] / cpu['off'] - 1:+.1%})"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=100, help="of five questions")
    args = parser.parse_args()
    collector = ThreadingHTTPServer(("127.0.0.1", 0), Collector)
    Thread(target=collector.serve_forever, daemon=True).start()
    with tempfile.TemporaryDirectory() as home, ExitStack() as servers:
        os.chdir(home)  # Away from any .env.
        env = {k: v for k, v in os.environ.items() if not k.startswith(("CRAGWAY_", "OTEL_"))}
        env["CRAGWAY_HOME"] = home
        subprocess.run([CRAGWAY, "ingest", "handbook", HANDBOOK], env=env, check=True)
        off = env | {"OTEL_SDK_DISABLED": "true"}
        on = env | {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{collector.server_port}"}
        clients = {
            "off": servers.enter_context(server(off, "--quiet")),
            "off again": servers.enter_context(server(off, "--quiet")),
            "traced": servers.enter_context(server(on)),
        }
        measure(clients, args.rounds)
    batches = map(ExportTraceServiceRequest.FromString, exports)
    spans = sum(len(s.spans) for b in batches for r in b.resource_spans for s in r.scope_spans)
    print(f"{len(QUESTIONS) * args.rounds} questions each; the collector got {spans} spans")


if __name__ == "__main__":
    main()
