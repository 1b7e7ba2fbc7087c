"""Grade eight passages with Cragway and with sentence-transformers, in one run, on one model.

python bench/grading.py corpus.jsonl questions.jsonl
"""

import argparse
import asyncio
import json
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import torch
from sentence_transformers import CrossEncoder

from cragway.config.settings import RERANKER, load_settings
from cragway.crag.evaluator import SHIPPED, LocalEvaluator, Pair
from cragway.knowledge.sources import survey

PASSAGES = 8


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("questions", type=Path)
    parser.add_argument("--rounds", type=int, default=30)
    args = parser.parse_args()
    sources = survey([args.corpus.resolve()]).sources[: args.rounds * PASSAGES]
    passages = [source.passages(source.content())[0] for source in sources]
    lines = args.questions.read_text(encoding="utf8").splitlines()[: args.rounds]
    rounds = [
        [Pair(json.loads(line)["question"], passage) for passage in passages[start :: len(lines)]]
        for start, line in enumerate(lines)
    ]
    ours = LocalEvaluator.load(SHIPPED, load_settings().cache)
    default = CrossEncoder(RERANKER)
    half = CrossEncoder(RERANKER, model_kwargs={"dtype": torch.bfloat16})
    with asyncio.Runner() as runner:
        graders: dict[str, Callable[[list[Pair]], object]] = {
            "Cragway": lambda pairs: runner.run(ours.grade(pairs)),
            "CrossEncoder": lambda pairs: default.predict([pair.texts() for pair in pairs]),
            "CrossEncoder, bf16": lambda pairs: half.predict([pair.texts() for pair in pairs]),
        }
        medians = {name: median_ms(grade, rounds) for name, grade in graders.items()}
    for name, ms in medians.items():
        print(f"{name:20} {ms:6.1f} ms  {ms / medians['Cragway']:.1f}x")


def median_ms(grade: Callable[[list[Pair]], object], rounds: list[list[Pair]]) -> float:
    grade(rounds[-1])
    times = []
    for pairs in rounds:
        started = time.perf_counter()
        grade(pairs)
        times.append((time.perf_counter() - started) * 1000)
    return statistics.median(times)


if __name__ == "__main__":
    main()
