"""Replay logged decisions: read them from the embedded log, and judge each under a new policy.

python bench/replay.py [--decisions 100000]

The decisions are real ones on the example handbook, copied under new ids.
"""

import argparse
import asyncio
import statistics
import tempfile
import time
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path
from uuid import uuid4

from harness import EXAMPLES

from cragway.router import AsyncCragway, Settings
from cragway.router.decisions.embedded import EmbeddedLedger
from cragway.router.decisions.labels import read_labels
from cragway.router.decisions.ledger import Selection
from cragway.router.decisions.log import row_of
from cragway.router.decisions.replay import propose, what_if

KB = "handbook"


async def measure(home: Path, count: int, rounds: int) -> None:
    settings = Settings(home=home, elasticsearch=None, consul=None, llm=None, web=None)
    async with AsyncCragway(settings) as gateway:
        await gateway.ingest(KB, EXAMPLES / KB)
        for label in read_labels(EXAMPLES / "handbook-labels.jsonl")[::5]:
            await gateway.ask(label.query.question, kb=KB)
        log, selection = gateway.parts.decisions, Selection(KB, limit=count)
        real = await log.decisions(selection)
        copies = (
            replace(d, trail=replace(d.trail, id=uuid4().hex, time=time.time()))
            for d in islice(cycle(real), count - len(real))
        )
        while batch := [row_of(decision) for decision in islice(copies, 5000)]:
            await EmbeddedLedger(home / "decisions").add(batch)
        snapshot = gateway.parts.centre.snapshot()
        current = snapshot.policy(KB).policy
        for name, changes in (("in force", {}), ("correct=0.95", {"thresholds.correct": 0.95})):
            times = []
            for _ in range(rounds):
                started = time.perf_counter()
                found = await what_if(log, selection, current, propose(snapshot, KB, changes))
                times.append(time.perf_counter() - started)
            print(
                f"{name:14} {found.decisions:,} decisions, {found.flipped:,} flips, "
                f"median {statistics.median(times):.2f} s"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--decisions", type=int, default=100_000)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as home:
        asyncio.run(measure(Path(home), args.decisions, args.rounds))


if __name__ == "__main__":
    main()
