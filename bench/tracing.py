"""What tracing, metrics and the request log add to a question over HTTP.

python bench/tracing.py [--rounds 100]

Three servers take each question in turn, in a shuffled order, so that they meet the same noise.
Two have the SDK off: the gap between those is the benchmark's own error. The third exports every
span by OTLP. CPU time includes the exporter's thread, which latency may miss.
"""

import argparse
import random
from contextlib import ExitStack

import numpy as np
from harness import EXAMPLES, Handler, Server, cragway, fresh_home, listening, seconds, serving
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

QUESTIONS = (
    "How many days of leave can I carry over?",
    "When does the staff door open at Millrace?",
    "Who leads the Patisserie team?",
    "When does the staff door open at the site where the Sourdough team works?",
    "Which pension provider does the company use?",
)
exports: list[bytes] = []


class Collector(Handler):
    def do_POST(self) -> None:
        body = self.body()
        if self.path == "/v1/traces":
            exports.append(body)
        self.reply(kind="application/x-protobuf")


def ask(server: Server, question: str) -> float:
    return seconds(server.post, "/v1/ask", {"question": question, "kb": "handbook"})


def measure(servers: dict[str, Server], rounds: int) -> None:
    for server in servers.values():
        for question in QUESTIONS:
            ask(server, question)
    before = {name: server.cpu_seconds() for name, server in servers.items()}
    times: dict[str, list[float]] = {name: [] for name in servers}
    order = random.Random(0)
    for question in QUESTIONS * rounds:
        for name in order.sample(list(servers), len(servers)):
            times[name].append(ask(servers[name], question))
    cpu = {name: server.cpu_seconds() - before[name] for name, server in servers.items()}
    base = np.array(times["off"])
    for name, each in times.items():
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
    with fresh_home(), listening(Collector) as collector, ExitStack() as stack:
        cragway("ingest", "handbook", EXAMPLES / "handbook")
        off, on = {"OTEL_SDK_DISABLED": "true"}, {"OTEL_EXPORTER_OTLP_ENDPOINT": collector}
        servers = {
            "off": stack.enter_context(serving("--quiet", env=off)),
            "off again": stack.enter_context(serving("--quiet", env=off)),
            "traced": stack.enter_context(serving(env=on)),
        }
        measure(servers, args.rounds)
    batches = map(ExportTraceServiceRequest.FromString, exports)
    spans = sum(len(s.spans) for b in batches for r in b.resource_spans for s in r.scope_spans)
    print(f"{len(QUESTIONS) * args.rounds} questions each; the collector got {spans} spans")


if __name__ == "__main__":
    main()
