"""The model servers are scripted, after their published APIs, around the real local models."""

import asyncio

import pytest
from support import ANSWERABLE, EXAMPLES, UNANSWERABLE
from support.scripted import HANG, Reply

from cragway.config.errors import ConfigurationError, OutageError
from cragway.config.settings import EMBEDDER, Settings
from cragway.models.embedder import LocalEmbedder
from cragway.models.encoder import load_encoder


def embeddings(request):
    texts = request.json["input"]
    if len(texts) > 32:
        return Reply(status=413)
    vectors = asyncio.run(LocalEmbedder(load_encoder(EMBEDDER, Settings().cache)).embed(texts))
    data = [{"index": index, "embedding": (row * 3).tolist()} for index, row in enumerate(vectors)]
    return Reply({"data": data[::-1]})


async def test_a_remote_embedder_indexes_and_answers(open_gateway, scripted):
    scripted.reply = embeddings
    gateway = open_gateway(
        remote_embedder={"url": f"{scripted.url}/v1", "model": "big", "api_key": "k"}
    )
    await gateway.ingest("remote", EXAMPLES)
    assert "four days" in (await gateway.ask(ANSWERABLE, kb="remote")).answer
    assert {(r.path, r.headers["authorization"]) for r in scripted.requests} == {
        ("/v1/embeddings", "Bearer k")
    }
    with pytest.raises(ConfigurationError, match="indexed with the embedder"):
        await gateway.ask(ANSWERABLE, kb="handbook")


def rerank(request):
    body = request.json
    texts = body.get("texts") or body["documents"]
    hit = ["carry over" in body["query"] and "four days" in text for text in texts]
    if len(texts) > 32:
        return Reply(status=413)
    if "texts" in body:
        return Reply([{"index": i, "score": 4 if h else -4} for i, h in enumerate(hit)][::-1])
    return Reply(
        {"results": [{"index": i, "relevance_score": float(h)} for i, h in enumerate(hit)]}
    )


def server(scripted, api="tei", scale="logit"):
    return {"url": scripted.url, "model": "big", "api": api, "scale": scale, "timeout": 1}


@pytest.mark.parametrize(("api", "scale"), [("tei", "logit"), ("vllm", "probability")])
async def test_a_remote_evaluator_grades_and_declares_itself(open_gateway, scripted, api, scale):
    scripted.reply = rerank
    gateway = open_gateway(remote_evaluator=server(scripted, api, scale))
    result = await gateway.ask(ANSWERABLE, kb="handbook")
    assert (
        result.answer
        == "You can carry over up to four days of unused leave into the next leave year [1]."
    )
    assert result.steps[0].evaluator == f"remote:big:{scale}"
    assert (await gateway.ask(UNANSWERABLE, kb="handbook")).outcome == "abstained"


@pytest.mark.parametrize("reply", [Reply(status=500), Reply(b"<html>"), Reply([]), HANG, rerank])
async def test_a_failing_evaluator_is_an_outage_not_a_verdict(open_gateway, scripted, reply):
    scripted.reply = reply
    gateway = open_gateway(remote_evaluator=server(scripted, scale="probability"))
    with pytest.raises(OutageError, match="rerank server"):
        await gateway.ask(ANSWERABLE, kb="handbook")
