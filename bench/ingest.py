"""`cragway ingest` against LangChain's splitter plus sentence-transformers, with one embedder.

python bench/ingest.py SUITE... [--documents 3000]

The suites' documents are written to one folder as Markdown files. Every run is a new process, with
its model already on disk. The peer is also timed without its imports and the loading of its model.
"""

import json
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from harness import Suite, arguments, cragway, fresh_home, seconds, shuffled, table

from cragway.config.settings import EMBEDDER
from cragway.knowledge.library import Library

PEER = Path(__file__).resolve().with_name("splitter.py")
DTYPES = ("float32", "bfloat16")
OURS = "`cragway ingest`"
REPEATS = 7


def texts(suite: Suite) -> Iterator[str]:
    if suite.documents.is_dir():
        yield from (file.read_text("utf8") for file in sorted(suite.documents.rglob("*.md")))
    else:
        for record in map(json.loads, suite.documents.read_bytes().splitlines()):
            yield f"# {record['title']}\n\n{record['text']}\n"


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--documents", type=int, default=3000)
    parser.add_argument("--rounds", type=int, default=1)
    args = parser.parse_args()
    chosen = shuffled(text for suite in args.suites for text in texts(suite))[: args.documents]
    times: dict[str, list[float]] = defaultdict(list)
    chunks: dict[str, int] = {}
    with fresh_home() as home:
        folder, one = home / "documents", home / "one"
        for place, contents in ((folder, chosen), (one, chosen[:1])):
            place.mkdir()
            for number, text in enumerate(contents):
                (place / f"{number}.md").write_text(text, encoding="utf8")
        peer = [sys.executable, str(PEER), EMBEDDER]
        subprocess.run([*peer, DTYPES[0], one], check=True, stdout=subprocess.DEVNULL)
        for turn in range(args.rounds):
            kb = f"kb{turn}"
            for name in shuffled([OURS, *DTYPES], turn):
                if name == OURS:
                    times[name].append(seconds(cragway, "ingest", kb, folder))
                    chunks[name] = Library(home / "indexes").summary(kb).passages or 0
                    continue
                started = time.perf_counter()
                done = json.loads(subprocess.check_output([*peer, name, folder]))
                for part, took in (
                    ("whole process", time.perf_counter() - started),
                    ("without start-up", done["seconds"]),
                ):
                    times[f"Peer, {name}, {part}"].append(took)
                    chunks[f"Peer, {name}, {part}"] = done["chunks"]
        again = median(seconds(cragway, "ingest", "kb0", folder) for _ in range(REPEATS))
        cragway("ingest", "one", one)
        least = median(seconds(cragway, "ingest", "one", one) for _ in range(REPEATS))
    first = median(times[OURS])
    table(
        f"{len(chosen):,} files, {sum(map(len, chosen)):,} characters, {EMBEDDER}. Ingesting the "
        f"unchanged folder again takes {again:.2f} s: {again / first:.1%} of the first run. "
        f"With one file it takes {least:.2f} s.",
        [
            {
                "Set-up": name,
                "Chunks": f"{chunks[name]:,}",
                "Seconds": f"{took:.1f}",
                "Chunks a second": f"{chunks[name] / took:.0f}",
                "÷ Cragway": f"{took / first:.2f}",
            }
            for name in sorted(times, key=lambda name: (name != OURS, name))
            for took in [median(times[name])]
        ],
    )


if __name__ == "__main__":
    main()
