"""The wrong-passage control: does a question's style alone give away whether it is answerable?

Each question is graded against passages drawn at random from documents that do not answer it.
An evaluator that reads the passage scores an AUROC of 0.5.

python bench/control.py SUITE...    (folders with docs/ and dev.jsonl)
"""

import asyncio
from random import Random

from harness import Suite, arguments
from sklearn.metrics import roc_auc_score

from cragway.crag.evaluator import Pair
from cragway.router import AsyncCragway

DRAWS = 5


async def control(suite: Suite, gateway: AsyncCragway) -> float:
    random, pairs, labels = Random(0), [], []
    for question in suite.single_step:
        wrong = [passage for passage in suite.passages if passage.document not in question.gold]
        pairs += [Pair(question.text, passage) for passage in random.sample(wrong, DRAWS)]
        labels += [question.answerable] * DRAWS
    grades = await (await gateway.parts.evaluator()).grade(pairs)
    # The logit, as the rounded confidences of such poor passages would mostly tie.
    return float(roc_auc_score(labels, [grade.signals[0] for grade in grades]))


async def main() -> None:
    parser = arguments(__doc__)
    async with AsyncCragway() as gateway:
        for suite in parser.parse_args().suites:
            print(f"{suite.name}: {await control(suite, gateway):.2f}")


if __name__ == "__main__":
    asyncio.run(main())
