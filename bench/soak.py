"""Steady mixed traffic for ten minutes: errors and the server's memory, minute by minute.

python bench/soak.py SUITE... [--minutes 10]

Clients ask over every protocol, with no LLM. Meanwhile documents are uploaded and deleted, a
changing folder is ingested from the command line, and policies change. The exit status is 1 after
any error. Linux only.
"""

import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import count, cycle
from pathlib import Path
from random import Random
from threading import Event

from clients import Ask, clients
from harness import (
    Question,
    Server,
    Suite,
    arguments,
    cragway,
    draw,
    fresh_home,
    ms,
    serving,
    table,
)

ROWS = 10
NOTES = 20  # Documents that are rewritten in turn, so that the knowledge bases do not grow.
WRITE_PAUSE = 2.0

Job = tuple[str, Callable[[], object]]


@dataclass(frozen=True)
class Done:
    name: str
    write: bool
    seconds: float
    error: str | None


def reads(protocols: dict[str, Ask], questions: Sequence[Question], seed: int) -> Iterator[Job]:
    random = Random(seed)
    while True:
        name = random.choice(list(protocols))
        yield name, partial(protocols[name], random.choice(questions).body)


def writes(server: Server, suites: Sequence[Suite], folder: Path) -> Iterator[Job]:
    """To the knowledge bases that are being asked."""

    def send(method: str, path: str, **body: object) -> None:
        server.client.request(method, path, json=body or None).raise_for_status()

    random = Random(0)
    for number, suite in zip(count(), cycle(suites)):
        kb, text = suite.name, random.choice(suite.passages).text
        upload, notes = f"/v1/kb/{kb}/documents/soak-upload", folder / kb
        notes.mkdir(parents=True, exist_ok=True)
        (notes / f"soak-{number % NOTES}.md").write_text(f"{text} ({number})", encoding="utf8")
        values = {"thresholds.correct": random.randrange(65, 76) / 100}
        yield "upload", partial(send, "PUT", upload, text=text)
        yield "policy", partial(send, "PATCH", f"/v1/policies/{kb}", values=values)
        yield "ingest", partial(cragway, "ingest", kb, notes)
        yield "delete", partial(send, "DELETE", upload)


def work(jobs: Iterator[Job], write: bool, log: list[Done], stop: Event) -> None:
    for name, job in jobs:
        started, failure = time.perf_counter(), None
        try:
            job()
        except Exception as error:  # Whatever a client can meet is a finding.
            failure = f"{type(error).__name__}: {error}"[:200]
        log.append(Done(name, write, time.perf_counter() - started, failure))
        if stop.wait(WRITE_PAUSE if write else 0):
            return


def row(minute: float, done: Sequence[Done], server: Server) -> dict[str, object]:
    times = [each.seconds for each in done if not each.write]
    return {
        "Minute": f"{minute:g}",
        "Questions": len(times),
        "Writes": len(done) - len(times),
        "Errors": sum(each.error is not None for each in done),
        "p50 ms": ms(times),
        "p99 ms": ms(times, 99),
        "Private MB": f"{server.megabytes('RssAnon'):.0f}",
        "Resident MB": f"{server.megabytes():.0f}",
        "Peak MB": f"{server.megabytes('VmHWM'):.0f}",
        "Threads": server.process.num_threads(),
        "Open files": server.process.num_fds(),
    }


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--clients", type=int, default=4)
    parser.add_argument("--questions", type=int, default=400, help="of each suite")
    args = parser.parse_args()
    questions, stop, seen = draw(args.suites, args.questions), Event(), 0
    log: list[Done] = []
    rows, memory = [], []
    with (
        fresh_home(args.suites) as home,
        serving() as server,
        clients(server) as protocols,
        ThreadPoolExecutor(args.clients + 1) as pool,
    ):
        workers = [pool.submit(work, writes(server, args.suites, home / "notes"), True, log, stop)]
        for seed in range(args.clients):
            workers.append(pool.submit(work, reads(protocols, questions, seed), False, log, stop))
        try:
            for number in range(1, ROWS + 1):
                time.sleep(args.minutes * 60 / ROWS)
                recent = log[seen:]
                seen += len(recent)
                rows.append(row(args.minutes * number / ROWS, recent, server))
                memory.append(server.megabytes("RssAnon"))
        finally:
            stop.set()
        for worker in workers:
            worker.result()
    errors = Counter(f"{each.name}: {each.error}" for each in log if each.error)
    table(
        f"{args.clients} clients, {len(log):,} operations, {errors.total()} errors. Private memory "
        f"at the end is {memory[-1] / memory[ROWS // 2 - 1]:.2f} times that at half time.",
        rows,
    )
    for error, times in errors.most_common(10):
        print(f"- {times} × {error}")
    sys.exit(bool(errors))


if __name__ == "__main__":
    main()
