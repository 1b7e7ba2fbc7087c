"""From labelled suites to fine-tuned evaluator weights."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from random import Random

from cragway.config.settings import Settings
from cragway.crag.evaluator import FORMAT, HEADS, LocalEvaluator
from cragway.crag.rewrite import with_context
from cragway.knowledge.documents import Passage
from cragway.knowledge.embedded import EmbeddedStore
from cragway.knowledge.ingest import ingest
from cragway.knowledge.library import Library
from cragway.knowledge.store import Search
from cragway.knowledge.text import width
from cragway.models.checkpoint import locate
from cragway.models.delta import PREFIX
from cragway.models.embedder import Embedder, LocalEmbedder
from cragway.models.encoder import load_encoder
from cragway.models.tensors import load_tensors, save_tensors
from cragway.training import calibration
from cragway.training.chains import Step, chain_examples, chain_of
from cragway.training.examples import Example, single_examples
from cragway.training.network import Network, encode, fine_tune
from cragway.training.suites import Question, Suite, find_suites

log = logging.getLogger(__name__)

CANDIDATES = 8
SUITE_WIDTH = 3_000_000  # Text per suite and epoch, so that no large suite drowns the others.
UNCALIBRATED = [1.0, 0.0, 0.0, 0.0]
NO_FLOOR = -1e9


@dataclass(frozen=True)
class Mined:
    """A question with the passages that retrieval would offer for it."""

    question: Question
    chain: list[Step]
    retrieved: list[Passage]


async def index(suites: Sequence[Suite], library: Library, embedder: Embedder) -> None:
    async def loaded() -> Embedder:
        return embedder

    for suite in suites:
        log.info("Indexing %s", suite.source)
        await ingest(library, suite.name, [suite.source], loaded, prune=True)


async def mine(suite: Suite, library: Library, embedder: Embedder) -> list[Mined]:
    store = EmbeddedStore(library.folder(suite.name), embedder)
    # Deep in a conversation, a turn is often a reply such as "yes", and no question at all.
    questions = [question for question in suite.train if len(question.history) < 2]
    queries = [with_context(question.question, question.earlier) for question in questions]
    mined = []
    for question, query, vector in zip(
        questions, queries, await embedder.embed(queries), strict=True
    ):
        chain = chain_of(suite, question) if question.route == "multi" else []
        search = Search(query, vector, CANDIDATES, without=suite.foreign(question))
        retrieved = await store.search(search)
        for bridge in (step.bridge.text for step in chain if step.bridge):
            onward = await store.search(
                replace(search, text=f"{bridge} {query}", limit=CANDIDATES // 2, name=bridge)
            )
            retrieved = list(dict.fromkeys([*retrieved[:3], *onward, *retrieved]))
        mined.append(Mined(question, chain, retrieved))
    return mined


def epoch(mined: Sequence[tuple[Suite, list[Mined]]], random: Random) -> list[Example]:
    """Shuffled by question, so that a question's examples fall in the same step."""
    groups = []
    for suite, items in mined:
        room = SUITE_WIDTH
        for item in random.sample(items, len(items)):
            if item.chain:
                made = chain_examples(suite, item.question, item.chain, item.retrieved, random)
            else:
                made = single_examples(suite, item.question, item.retrieved, random)
            groups.append(list(made))
            room -= sum(width("".join(example.pair.texts())) for example in groups[-1])
            if room < 0:
                break
    random.shuffle(groups)
    return [example for group in groups for example in group]


@dataclass(frozen=True)
class Recipe:
    settings: Settings
    start: Path | str
    """An evaluator's weight file, or the name of a published cross-encoder."""
    epochs: int
    rate: float
    seed: int

    async def run(self, folders: Sequence[Path], out: Path) -> None:
        cache, suites = self.settings.cache, find_suites(folders)
        calibration.check_enough(suites)
        embedder = LocalEmbedder(load_encoder(self.settings.embedder, cache))
        library = Library(cache / "training")
        await index(suites, library, embedder)
        mined = [(suite, await mine(suite, library, embedder)) for suite in suites if self.epochs]
        random = Random(self.seed)
        self.train([example for _ in range(self.epochs) for example in epoch(mined, random)], out)
        log.info("Wrote %s. Calibrating it on the questions held out.", out)
        evaluator, held_out = LocalEvaluator.load(out, cache), []
        for suite in calibration.usable(suites):
            store = EmbeddedStore(library.folder(suite.name), embedder)
            held_out += await calibration.trials(suite, store, embedder, evaluator)
        tensors, about = load_tensors(out, FORMAT)
        about["calibration"] = calibration.fit(held_out, about["calibration"])
        about["floors"] = calibration.floors(held_out, about["calibration"])
        save_tensors(out, tensors, FORMAT, about)

    def train(self, examples: Sequence[Example], out: Path) -> None:
        if isinstance(self.start, Path):
            heads, about = load_tensors(self.start, FORMAT, HEADS)
            base = locate(about["base"])
            network = Network(base)
            network.restore(load_tensors(self.start, FORMAT, PREFIX)[0], heads)
        else:
            base = locate(self.start)
            network = Network(base)
        encoder = load_encoder(base.name, self.settings.cache)
        encoded = [encode(example, encoder.tokenize(*example.pair.texts())) for example in examples]
        log.info(
            "Training on %d examples, %d tokens", len(encoded), sum(len(e.ids) for e in encoded)
        )
        if encoded:
            fine_tune(network, encoded, self.rate)
        delta, heads = network.export()
        tensors = {PREFIX + k: v for k, v in delta.items()} | {
            HEADS + k: v for k, v in heads.items()
        }
        about = {
            "base": base.name,
            "base_fingerprint": base.fingerprint(),
            "calibration": UNCALIBRATED,
            "exits": network.exits,
            "floors": [NO_FLOOR] * len(network.exits),
        }
        save_tensors(out, tensors, FORMAT, about)
