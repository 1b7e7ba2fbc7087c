"""Choosing a question's route: a logistic regression over n-grams and the embedding."""

from dataclasses import dataclass
from pathlib import Path
from typing import get_args

import numpy as np

from cragway.classifier.features import buckets
from cragway.config.policy import Route
from cragway.knowledge.text import asks, gist, sentences
from cragway.models.embedder import Embedded, Embedder
from cragway.models.tensors import Floats, Tensors, softmax

FORMAT = "cragway-classifier/1"
SHIPPED = Path(__file__).with_name("classifier.safetensors")
ROUTES: tuple[Route, ...] = get_args(Route)
# Skipping retrieval is the costly error. On held-out companies, this sends 0.1% of the questions
# that need documents down the direct path, and 83% of those that do not.
SURE_DIRECT = 0.85


@dataclass(frozen=True)
class Routing:
    route: Route
    probabilities: dict[Route, float]

    @property
    def retrieving(self) -> Route:
        """The route to take if the direct one is closed."""
        return "multi" if self.probabilities["multi"] > self.probabilities["single"] else "single"


def weighted(found: np.typing.NDArray[np.intp], idf: Floats) -> Floats:
    weights: Floats = idf[found] / np.linalg.norm(idf[found])
    return weights


class Classifier:
    def __init__(self, weights: Tensors, embedder: Embedder) -> None:
        self._weights = weights
        self._embedder = embedder

    async def classify(self, question: str, embedded: Embedded | None = None) -> Routing:
        """A long story reads like a task, so it goes direct only if what it asks would too."""
        vector = await (embedded or Embedded()).vector(self._embedder, question)
        routing = self.decide(question, vector)
        if routing.route == "direct" and (short := gist(question)) != question:
            asked = "".join(filter(asks, sentences(short)))
            return await self.classify(asked) if asked else routing
        return routing

    def decide(self, question: str, vector: Floats) -> Routing:
        found, weights = buckets(question), self._weights
        logits = (
            np.vecdot(weights["grams"][:, found], weighted(found, weights["idf"][0]))
            + np.vecdot(weights["embedding"], vector)
            + weights["bias"]
        )
        shares = dict(zip(ROUTES, (round(float(p), 4) for p in softmax(logits)), strict=True))
        routing = Routing("direct", shares)
        return routing if shares["direct"] >= SURE_DIRECT else Routing(routing.retrieving, shares)
