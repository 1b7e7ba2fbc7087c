"""Grading a passage: does it answer the question, and if not, does it lead on to the answer?

One forward pass of a cross-encoder gives both. Its first token feeds three gates (relevance,
answer, link), and every passage token gets an answer score and a link score. A signal's logit is
its gate plus the log-mean-exp of its token scores, so a passage is only sufficient when some
words in it are the answer.

Some earlier layers have such heads too. Many candidates are plainly of no use, and the pass ends
at the first exit that finds no promise in them.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from cragway.crag.rows import focus
from cragway.knowledge.documents import Passage
from cragway.knowledge.text import gist
from cragway.models.delta import Delta
from cragway.models.encoder import Encoder, load_encoder, on_cores
from cragway.models.tensors import Floats, Tensors, load_tensors, softmax
from cragway.models.tokens import Tokens

FORMAT = "cragway-evaluator/2"
SHIPPED = Path(__file__).with_name("evaluator.safetensors")
HEADS = "head."
MARKS = 2
BRIDGE_FLOOR = 0.2  # Tokens beside the best link token join the bridge down to this share of it.


@dataclass(frozen=True)
class Pair:
    question: str
    passage: Passage
    facts: tuple[str, ...] = ()
    """What earlier hops established."""

    def texts(self) -> tuple[str, str]:
        return " | ".join((gist(self.question), *self.facts)), self.lead + self.passage.text

    @property
    def lead(self) -> str:
        return f"{self.passage.title}: " if self.passage.title else ""

    def spans(self, tokens: Tokens) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """Which tokens are the passage's text, and each one's start and end in that text."""
        spans = np.array(tokens.spans, np.intp).reshape(-1, 2) - len(self.lead)
        inside = np.flatnonzero(spans[:, 1] > 0)
        if not inside.size:  # The tokenizer dropped it all, as it does control characters.
            return np.array([len(tokens) - 1]), np.zeros((1, 2), np.intp)
        return inside + tokens.last.start, np.maximum(spans[inside], 0)

    def strips_of(self, spans: NDArray[np.intp]) -> NDArray[np.intp]:
        return np.searchsorted(list(accumulate(map(len, self.passage.strips))), spans[:, 1])


def marks(tokens: Tokens, places: NDArray[np.intp], strips: NDArray[np.intp]) -> Floats:
    """For each token: whether it is the passage's, and whether it begins a strip.

    The model has no segment embedding, and its tokenizer drops the line breaks between rows.
    """
    marked = np.zeros((len(tokens), MARKS), np.float32)
    marked[tokens.last, 0] = 1
    marked[places, 1] = np.diff(strips, prepend=-1) > 0
    return marked


@dataclass(frozen=True)
class Grade:
    pair: Pair
    confidence: float
    """The probability that the passage, with the pair's facts, answers the question."""
    relevance: float
    """A logit: the passage is on the way to the answer."""
    answer_shares: tuple[float, ...]
    """For each strip, the probability that the answer is there, if it is in the passage."""
    evaluator: str
    answer: str = ""
    """The words that most likely are the answer."""
    link: float = 0.0
    """The probability that it gives a fact that a further hop needs."""
    link_strip: int = 0
    bridge: str = ""
    """The words by which the link leads on, such as a name."""
    signals: tuple[float, ...] = ()
    """What calibration turns into the confidence."""
    promise: tuple[float, ...] = ()
    """The highest logit at each exit that the pass reached."""

    @property
    def passage(self) -> Passage:
        return self.pair.passage

    @property
    def answer_strip(self) -> int:
        return self.answer_shares.index(max(self.answer_shares))

    @property
    def fact(self) -> str:
        return fact(self.passage, self.link_strip)


def fact(passage: Passage, strip: int) -> str:
    """A strip with its heading, which often holds its subject."""
    return ": ".join((*passage.headings[-1:], passage.strips[strip].strip()))


class Evaluator(Protocol):
    identity: str

    async def grade(self, pairs: Sequence[Pair]) -> list[Grade]: ...


class LocalEvaluator:
    def __init__(
        self, encoder: Encoder, heads: Tensors, about: dict[str, Any], identity: str
    ) -> None:
        self.identity = identity
        self._encoder = encoder
        self._heads = heads
        self._calibration = about["calibration"]
        self._floors = dict(zip(about.get("exits", ()), about.get("floors", ()), strict=True))

    @classmethod
    def load(cls, path: Path, cache: Path) -> "LocalEvaluator":
        """Weights of the first format have no marks and no exits."""
        heads, about = load_tensors(path, FORMAT, HEADS)
        delta = Delta(path, FORMAT, about["base_fingerprint"], about.get("exits", ()))
        identity = f"local:{hashlib.sha256(path.read_bytes()).hexdigest()[:12]}"
        return cls(load_encoder(about["base"], cache, delta), heads, about, identity)

    async def grade(self, pairs: Sequence[Pair]) -> list[Grade]:
        # Longest first, so that the cores finish together.
        order = sorted(range(len(pairs)), key=lambda index: -len(pairs[index].passage.text))
        grades = await on_cores(self._grade, (pairs[index] for index in order))
        return [grades[place] for place in np.argsort(order)]

    def _linear(self, name: str, x: Floats) -> Floats:
        # Unlike `@`, vecdot starts no BLAS threads, which would compete for the cores.
        y: Floats = np.vecdot(x[..., None, :], self._heads[f"{name}.weight"])
        return y + self._heads.get(f"{name}.bias", 0)

    def _read(self, head: str, states: Floats, places: NDArray[np.intp]) -> tuple[Floats, Floats]:
        """The three logits, and each token's two scores."""
        logits = self._linear(f"{head}gates", np.tanh(self._linear(f"{head}pool", states[0])))
        scores = self._linear(f"{head}tokens", states[places]).T
        logits[1:] += np.logaddexp.reduce(scores, axis=1) - np.log(len(places))
        return logits, scores

    def _grade(self, pair: Pair) -> Grade:
        asked, passage = pair.texts()
        tokens = self._encoder.tokenize(asked, passage)
        places, spans = pair.spans(tokens)
        strips = pair.strips_of(spans)
        added: Floats | float = 0.0
        if "marks.weight" in self._heads:
            # vecdot is slow on rows as short as these.
            weights = np.ascontiguousarray(self._heads["marks.weight"].T)
            added = np.einsum("tm,md->td", marks(tokens, places, strips), weights)
        depths, promise, hopeless = self._encoder.depths(tokens, added), [], False
        for layer, floor in self._floors.items():
            logits, scores = self._read(f"exit{layer}.", next(depths), places)
            promise.append(float(logits.max()))
            if hopeless := promise[-1] < floor:
                break
        else:
            logits, scores = self._read("", next(depths), places)
        relevance, answer, link = logits.tolist()
        count = len(pair.passage.strips)
        answer_shares, link_shares = (
            focus(np.bincount(strips, softmax(s), count).astype(np.float32), pair.passage, asked)
            for s in scores
        )
        link_strip = int(link_shares.argmax())

        def words(strip: np.intp | int, logits: Floats) -> str:
            first, last = _peak(np.where(strips == strip, softmax(logits), 0))
            return _whole_words(pair.passage.text, spans[first, 0], spans[last, 1])

        signals = (answer, relevance, float(bool(pair.facts)), 1.0)
        confidence = sigmoid(float(np.dot(signals, self._calibration)))
        return Grade(
            pair,
            confidence=0.0 if hopeless else round(confidence, 4),
            evaluator=self.identity,
            relevance=relevance,
            link=0.0 if hopeless else round(sigmoid(link), 4),
            answer_shares=tuple(answer_shares.tolist()),
            link_strip=link_strip,
            bridge=words(link_strip, scores[1]),
            answer=words(answer_shares.argmax(), scores[0]),
            signals=signals,
            promise=tuple(promise),
        )


def sigmoid(logit: float) -> float:
    return float(np.exp(-np.logaddexp(0, -logit)))


def _peak(shares: Floats) -> tuple[int, int]:
    first = last = int(shares.argmax())
    floor = shares[first] * BRIDGE_FLOOR
    while first > 0 and shares[first - 1] >= floor:
        first -= 1
    while last + 1 < len(shares) and shares[last + 1] >= floor:
        last += 1
    return first, last


def _whole_words(text: str, start: int, end: int) -> str:
    """Tokens are parts of words. Only scripts with letter case mark where a word ends."""
    while start > 0 and text[start - 1].swapcase() != text[start - 1] and text[start].isalpha():
        start -= 1
    while end < len(text) and text[end].swapcase() != text[end]:
        end += 1
    return text[start:end].strip(" \n,.;:，。；：")
