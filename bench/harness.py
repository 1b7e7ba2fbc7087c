"""What the benchmarks share: suites, a home of their own, servers, clocks and tables."""

import argparse
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import chdir, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from random import Random
from threading import Thread
from typing import Any, TypeVar

import httpx2
import numpy as np
import psutil

from cragway.knowledge.documents import Passage
from cragway.knowledge.sources import survey
from cragway.knowledge.store import Search
from cragway.router import AsyncCragway

# No telemetry. Libraries read these on import, so the peers are imported after this module.
os.environ |= {
    "HAYSTACK_TELEMETRY_ENABLED": "false",
    "LANGSMITH_TRACING": "false",
    "LANGSMITH_TRACING_V2": "false",
    "ORT_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}

Json = dict[str, Any]
Item = TypeVar("Item")

CRAGWAY = Path(sys.executable).with_name("cragway")
EXAMPLES = Path(__file__).resolve().parents[1] / "examples"
LONGEST_SPAN = 80  # Longer reference answers are paraphrases, so they are matched by document.
MB = 1_000_000


def squeeze(text: str) -> str:
    return "".join(text.casefold().split())


@dataclass(frozen=True)
class Question:
    kb: str
    labels: Json

    @property
    def text(self) -> str:
        return str(self.labels["question"])

    @property
    def answerable(self) -> bool:
        return bool(self.labels["answerable"])

    @property
    def gold(self) -> list[str]:
        return list(self.labels["gold"])

    @property
    def about(self) -> set[str]:
        """The documents on its subject, whether or not they answer it."""
        return {*self.gold, *self.labels.get("near", [])}

    @property
    def body(self) -> Json:
        return {"question": self.text, "kb": self.kb}

    @property
    def spans(self) -> list[str]:
        """The reference answers, where they are short strings that the documents hold."""
        answers = self.labels["answers"]
        if "supporting_sentences" in self.labels or any(len(a) > LONGEST_SPAN for a in answers):
            return []
        return [squeeze(a) for a in answers if a.casefold() not in ("yes", "no")]

    def kept_in(self, evidence: Sequence[Json]) -> bool:
        if self.spans:
            return any(span in squeeze(item["text"]) for span in self.spans for item in evidence)
        return any(item["document"] in self.gold for item in evidence)


class Suite:
    """A folder with dev.jsonl, and docs/ or corpus.jsonl."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder).resolve()
        self.name = self.folder.name
        docs = self.folder / "docs"
        self.documents = docs if docs.exists() else self.folder / "corpus.jsonl"
        if not self.documents.exists():
            raise argparse.ArgumentTypeError(f"{folder} has neither docs/ nor corpus.jsonl")

    @cached_property
    def passages(self) -> list[Passage]:
        sources = survey([self.documents]).sources
        return [passage for source in sources for passage in source.passages(source.content())]

    @cached_property
    def single_step(self) -> list[Question]:
        rows = map(json.loads, (self.folder / "dev.jsonl").read_bytes().splitlines())
        return [
            Question(self.name, row)
            for row in rows
            if row["route"] == "single" and not row.get("history")
        ]


def draw(suites: Iterable[Suite], count: int) -> list[Question]:
    """Up to `count` single-step questions of each suite, the same in every run."""
    return shuffled([q for suite in suites for q in shuffled(suite.single_step)[:count]])


def shuffled(items: Iterable[Item], seed: int = 0) -> list[Item]:
    copy = list(items)
    Random(seed).shuffle(copy)
    return copy


def arguments(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("suites", nargs="+", type=Suite, help=Suite.__doc__)
    return parser


@contextmanager
def fresh_home(suites: Iterable[Suite] = ()) -> Iterator[Path]:
    """This process and its children get default settings, and a knowledge base for each suite."""
    with tempfile.TemporaryDirectory() as home, chdir(home):  # Away from any .env.
        for name in list(os.environ):
            if name.startswith(("CRAGWAY_", "OTEL_")) and name != "CRAGWAY_CACHE":
                del os.environ[name]
        os.environ["CRAGWAY_HOME"] = home
        # The first use of a model downloads and compiles it, which no benchmark should measure.
        cragway("ask", "How do I book leave?", "--docs", EXAMPLES / "handbook")
        for suite in suites:
            cragway("ingest", suite.name, suite.documents)
        yield Path(home)


def cragway(*words: str | Path) -> None:
    subprocess.run([CRAGWAY, *words], check=True, stdout=subprocess.DEVNULL)


async def search(gateway: AsyncCragway, kb: str, text: str, limit: int) -> list[Passage]:
    """The peers' retriever: Cragway's hybrid search, with no grading or correction."""
    parts = gateway.parts
    await parts.start()
    store = await parts.stores.open(kb, parts.centre.snapshot())
    [vector] = await (await parts.embedder()).embed([text])
    return await store.search(Search(text, vector, limit))


@dataclass(frozen=True)
class Server:
    url: str
    client: httpx2.Client
    process: psutil.Process

    def post(self, path: str, body: Json) -> Json:
        return dict(self.client.post(path, json=body).raise_for_status().json())

    def cpu_seconds(self) -> float:
        times = self.process.cpu_times()
        return times.user + times.system

    def megabytes(self, field: str = "VmRSS") -> float:
        """Resident memory; `VmHWM` is its peak, and `RssAnon` leaves out mapped files. Linux."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.partition(f"{field}:")[2].split()[0]) * 1024 / MB

    def mapped_megabytes(self, part: str) -> float:
        """What is resident of the files whose path holds `part`."""
        return sum(each.rss for each in self.process.memory_maps() if part in each.path) / MB


@contextmanager
def serving(*options: str, env: Mapping[str, str] | None = None) -> Iterator[Server]:
    """`cragway serve` on loopback, from when it is ready."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    command = [str(CRAGWAY), "serve", "--host", "127.0.0.1", "--port", str(port), *options]
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(command, env={**os.environ, **(env or {})}, stderr=log) as process,
        httpx2.Client(base_url=url, timeout=120) as client,
    ):
        try:
            while process.poll() is None:
                with suppress(httpx2.TransportError):
                    if client.get("/readyz").is_success:
                        break
                time.sleep(0.1)
            else:
                log.seek(0)
                raise SystemExit(f"the server did not start:\n{log.read()}")
            yield Server(url, client, psutil.Process(process.pid))
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(10)
            process.kill()


class Handler(BaseHTTPRequestHandler):
    """The base of the benchmarks' stand-in services."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True  # Or a reply's body may wait 40 ms behind its headers.

    def body(self) -> bytes:
        return self.rfile.read(int(self.headers["content-length"]))

    def reply(self, content: bytes = b"", kind: str = "application/json") -> None:
        self.send_response(200)
        self.send_header("content-type", kind)
        self.send_header("content-length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, format: str, *args: object) -> None:
        """Quiet."""


@contextmanager
def listening(handler: type[Handler]) -> Iterator[str]:
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def seconds(work: Callable[..., object], *given: object) -> float:
    started = time.perf_counter()
    work(*given)
    return time.perf_counter() - started


def percentile(values: Sequence[float], rank: float) -> float:
    return float(np.percentile(values, rank))


def ms(times: Sequence[float], rank: float = 50) -> str:
    return f"{percentile(times, rank) * 1000:,.0f}" if times else "-"


def mean(values: Iterable[float], form: str = ".2f") -> str:
    listed = list(values)
    return format(sum(listed) / len(listed), form) if listed else "-"


def table(caption: str, rows: Sequence[Mapping[str, object]]) -> None:
    """Markdown, with the first row's keys as the header."""
    lines = [list(rows[0]), ["---"] * len(rows[0]), *(list(row.values()) for row in rows)]
    print(f"{caption}\n", *(f"| {' | '.join(map(str, line))} |" for line in lines), sep="\n")
    print(flush=True)
