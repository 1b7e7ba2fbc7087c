"""How a question's time and the server's memory grow from 10,000 to 100,000 passages.

python bench/scale.py SUITE... [--sizes 10000 100000] [--questions 30]

Each size has its own server, and they take each question in turn. Linux only.
"""

import asyncio
import time
from contextlib import ExitStack
from statistics import median

from distractors import NOTE, build
from harness import MB, arguments, draw, fresh_home, mean, ms, serving, shuffled, table

WARM_UP = 5
MAPPED = {"vectors": "/vectors.f32", "text index": "/text/", "word tables": ".npy"}


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[10_000, 100_000])
    parser.add_argument("--questions", type=int, default=30, help="of each suite")
    args = parser.parse_args()
    questions = draw(args.suites, args.questions)
    sizes = {f"kb{size}": size for size in sorted(args.sizes)}
    times: dict[str, list[float]] = {kb: [] for kb in sizes}
    steps: dict[str, list[int]] = {kb: [] for kb in sizes}
    with fresh_home() as home, ExitStack() as stack:
        vector_bytes = asyncio.run(build(home, args.suites, questions, sizes))
        servers = {kb: stack.enter_context(serving()) for kb in sizes}
        for number, question in enumerate(questions[-WARM_UP:] + questions, -WARM_UP):
            for kb in shuffled(sizes, number):
                started = time.perf_counter()
                result = servers[kb].post("/v1/ask", question.body | {"kb": kb})
                times[kb].append(time.perf_counter() - started)
                steps[kb].append(len(result["steps"]))
        memory = {kb: server.megabytes() for kb, server in servers.items()}
        heap = {kb: server.megabytes("RssAnon") for kb, server in servers.items()}
        mapped = {
            kb: {f"Mapped {name}": round(server.mapped_megabytes(p)) for name, p in MAPPED.items()}
            for kb, server in servers.items()
        }
    times = {kb: own[-len(questions) :] for kb, own in times.items()}
    small = next(iter(sizes))
    table(
        f"{len(questions)} questions to `/v1/ask`, with no LLM. "
        f"{sum(len(suite.passages) for suite in args.suites):,} passages are real. {NOTE}",
        [
            {
                "Passages": f"{size:,}",
                "Median ms": ms(times[kb]),
                "Growth": f"{median(times[kb]) / median(times[small]):.2f}",
                "p90 ms": ms(times[kb], 90),
                "Steps": mean(steps[kb][-len(questions) :]),
                "Resident MB": f"{memory[kb]:.0f} ({memory[kb] - memory[small]:+.0f})",
                "Without mapped files": f"{heap[kb]:.0f} ({heap[kb] - heap[small]:+.0f})",
                **mapped[kb],
                "Vectors, MB": f"{size * vector_bytes / MB:.0f} ({added:+.0f})",
                "Added memory ÷ added vectors": f"{(memory[kb] - memory[small]) / added:.2f}"
                if added
                else "-",
            }
            for kb, size in sizes.items()
            for added in [(size - sizes[small]) * vector_bytes / MB]
        ],
    )


if __name__ == "__main__":
    main()
