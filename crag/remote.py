"""A reranker on a model server, as the evaluator."""

import asyncio
from collections.abc import Sequence
from itertools import islice

import numpy as np
from pydantic import AliasChoices, BaseModel, Field, FiniteFloat, TypeAdapter

from cragway.config.errors import OutageError
from cragway.config.settings import RerankServer
from cragway.config.tracing import trace_headers
from cragway.crag.evaluator import Grade, Pair, sigmoid
from cragway.models.remote import BATCH, Service
from cragway.models.tensors import softmax


class _Score(BaseModel):
    index: int
    score: FiniteFloat = Field(validation_alias=AliasChoices("score", "relevance_score"))


class _Results(BaseModel):
    results: list[_Score]


_REPLY: TypeAdapter[list[_Score] | _Results] = TypeAdapter(list[_Score] | _Results)


class RemoteEvaluator:
    """Its confidence is the reranker's uncalibrated relevance, and it finds no links."""

    def __init__(self, server: RerankServer, service: Service) -> None:
        self.identity = f"remote:{server.model}:{server.scale}"
        self._server = server
        self._service = service

    async def grade(self, pairs: Sequence[Pair]) -> list[Grade]:
        grades = {}
        for query in dict.fromkeys(pair.texts()[0] for pair in pairs):
            group = [pair for pair in pairs if pair.texts()[0] == query]
            texts = [p.lead + text for p in group for text in (p.passage.text, *p.passage.strips)]
            batches = (texts[start : start + BATCH] for start in range(0, len(texts), BATCH))
            scored = await asyncio.gather(*(self._logits(query, batch) for batch in batches))
            logits = (logit for batch in scored for logit in batch)
            for pair in group:
                whole, *strips = islice(logits, 1 + len(pair.passage.strips))
                shares = tuple(softmax(np.array(strips, np.float32)).tolist())
                grades[pair] = Grade(pair, round(sigmoid(whole), 4), whole, shares, self.identity)
        return [grades[pair] for pair in pairs]

    async def _logits(self, query: str, texts: list[str]) -> list[float]:
        server = self._server
        if server.api == "tei":
            body = {"texts": texts, "truncate": True, "raw_scores": server.scale == "logit"}
        else:
            body = {"documents": texts, "model": server.model}
        reply = await self._service.call(
            "POST",
            f"{server.url}/rerank",
            _REPLY,
            json=body | {"query": query},
            headers=trace_headers(),
        )
        found = sorted(reply if isinstance(reply, list) else reply.results, key=lambda s: s.index)
        if [score.index for score in found] != list(range(len(texts))):
            raise OutageError("the rerank server did not send one score for each text")
        scores = np.array([score.score for score in found])
        if server.scale == "probability":
            if scores.min() < 0 or scores.max() > 1:
                raise OutageError(
                    "the rerank server's scores are not probabilities; check its scale"
                )
            scores = scores.clip(1e-6, 1 - 1e-6)
            scores = np.log(scores / (1 - scores))
        return [float(score) for score in scores]
