"""`/v1/retrieve` with no LLM, against sentence-transformers reranking passages and then sentences.

python bench/retrieve.py SUITE... --backends-python OTHER/bin/python [--questions 12]

Cragway's time is the whole HTTP request, search included. The peer's is its reranking alone, of the
same store's candidates, at the batch size that was fastest in its warm-up. The ONNX and OpenVINO
backends need an older transformers, so give them an environment with
`sentence-transformers[onnx,openvino]`. The first run exports the models.
"""

import asyncio
import json
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median

from harness import (
    Json,
    Question,
    Server,
    arguments,
    cragway,
    draw,
    fresh_home,
    mean,
    ms,
    search,
    serving,
    shuffled,
    table,
)
from platformdirs import user_cache_path

from cragway.config.settings import RERANKER
from cragway.router import AsyncCragway

CANDIDATES = 8
TORCH = ("fp32", "bf16")
SETUPS = (*TORCH, "onnx", "onnx-int8", "openvino", "openvino-int8")
BATCHES = (1, 4, 32)  # On a CPU, padding can cost more than batching saves.
WARM_UP = 3
TURN = 5  # Questions that a contender takes in a row.
SETTLE_SECONDS = 0.2  # A runtime's threads spin for a while after its work, and slow the next.
WORKER = Path(__file__).resolve().with_name("rerankers.py")


@dataclass(frozen=True)
class Case:
    question: Question
    passages: list[Json]


@dataclass(frozen=True)
class Found:
    seconds: float
    evidence: list[Json]


async def cases_of(questions: Sequence[Question]) -> list[Case]:
    async with AsyncCragway() as gateway:
        found = [await search(gateway, q.kb, q.text, CANDIDATES) for q in questions]
    return [
        Case(
            question,
            [
                {"document": p.document, "title": p.title, "text": p.text, "sentences": p.strips}
                for p in passages
            ],
        )
        for question, passages in zip(questions, found, strict=True)
    ]


def ours(server: Server, case: Case) -> Found:
    started = time.perf_counter()
    result = server.post("/v1/retrieve", case.question.body)
    return Found(time.perf_counter() - started, result["evidence"])


def peer(worker: subprocess.Popen[str], keep: int, batch: int, case: Case) -> Found:
    assert worker.stdin and worker.stdout
    asked = {"question": case.question.text, "passages": case.passages}
    print(json.dumps(asked | {"keep": keep, "batch": batch}), file=worker.stdin, flush=True)
    if not (reply := worker.stdout.readline()):
        raise SystemExit(f"{worker.args!r} failed")
    return Found(**json.loads(reply))


def best_batch(rerank: Callable[[int, Case], Found], cases: Sequence[Case]) -> int:
    rerank(BATCHES[-1], cases[0])
    return min(BATCHES, key=lambda batch: sum(rerank(batch, case).seconds for case in cases))


def report(cases: Sequence[Case], found: dict[str, list[Found]]) -> None:
    answerable = [n for n, case in enumerate(cases) if case.question.answerable]
    served = [n for n in answerable if found["Cragway"][n].evidence]
    base = median(each.seconds for each in found["Cragway"])
    table(
        f"{len(cases)} questions, {CANDIDATES} candidates, {RERANKER}. `kept` and the evidence's "
        f"length are over the {len(served)} answerable questions for which Cragway gave evidence; "
        f"the peer never abstains, so the last column is over all {len(answerable)}.",
        [
            {
                "Set-up": name,
                "Median ms": ms([each.seconds for each in own]),
                "p90 ms": ms([each.seconds for each in own], 90),
                "÷ Cragway": f"{median(each.seconds for each in own) / base:.2f}",
                "`kept`": mean(cases[n].question.kept_in(own[n].evidence) for n in served),
                "Characters": mean(
                    (sum(len(item["text"]) for item in own[n].evidence) for n in served), ".0f"
                ),
                "Of all": mean(cases[n].question.kept_in(own[n].evidence) for n in answerable),
            }
            for name, own in found.items()
        ],
    )


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--questions", type=int, default=12, help="of each suite")
    parser.add_argument("--setups", nargs="*", choices=SETUPS, default=SETUPS)
    parser.add_argument("--backends-python", type=Path, help="for ONNX and OpenVINO")
    parser.add_argument("--sentences", type=int, default=3, help="that the peer keeps")
    parser.add_argument("--exports", type=Path, default=user_cache_path("cragway-bench"))
    args = parser.parse_args()
    if not (args.backends_python or set(args.setups) <= set(TORCH)):
        parser.error("give --backends-python, or --setups fp32 bf16")
    other, exports = Path(args.backends_python or "").absolute(), args.exports.absolute()
    with fresh_home(args.suites), ExitStack() as stack:
        cragway("policy", "set", "defaults", "max_rewrites=0")
        cases = asyncio.run(cases_of(draw(args.suites, args.questions)))
        server = stack.enter_context(serving())
        for case in {case.question.kb: case for case in cases}.values():
            ours(server, case)
        everyone: dict[str, Callable[[Case], Found]] = {"Cragway": partial(ours, server)}
        for setup in args.setups:
            python = sys.executable if setup in TORCH else other
            worker = subprocess.Popen(
                [python, WORKER, RERANKER, setup, exports],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )
            rerank = partial(peer, stack.enter_context(worker), args.sentences)
            batch = best_batch(rerank, cases[-WARM_UP:])
            everyone[f"CrossEncoder, {setup}, batches of {batch}"] = partial(rerank, batch)
        found: dict[str, list[Found]] = {name: [] for name in everyone}
        for start in range(0, len(cases), TURN):
            for name in shuffled(everyone, start):
                time.sleep(SETTLE_SECONDS)
                found[name] += map(everyone[name], cases[start : start + TURN])
    report(cases, found)


if __name__ == "__main__":
    main()
