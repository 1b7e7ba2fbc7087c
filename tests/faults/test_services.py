"""Each service fails in each way: the caller gets a result or an error, and it all recovers."""

import asyncio

import httpx2
import pytest
from support import ANSWERABLE, EXAMPLES, write_policy
from support.opensearch import Proxy, opensearch  # noqa: F401
from support.processes import eventually, serving
from support.scripted import DIE, HANG, Reply, endless
from support.telemetry import received_spans, served

from cragway.config.errors import OutageError
from cragway.config.settings import Connection
from cragway.knowledge.cluster import Cluster
from cragway.router import Cragway, Settings

FAULTS = {
    "hangs": lambda: HANG,
    "trickles": lambda: endless(b" ", 0.02),
    "dies": lambda: DIE,
    "dies half-way": lambda: Reply(b'{"a', headers=(("Content-Length", "99"),)),
    "fails": lambda: Reply(b"<h1>Bad Gateway</h1>", 502, (("Content-Type", "text/html"),)),
    "sends no text": lambda: Reply(bytes(range(256))),
    "sends a list": lambda: Reply([1, None]),
    "sends another object": lambda: Reply({"choices": [None], "results": 3, "responses": 3}),
    "sends deep JSON": lambda: Reply(b"[" * 100_000),
}
MEGABYTE = b" " * 1_000_000
PAGE = {"url": "https://sea.example/", "content": "The Mariana Trench is 10,935 metres deep."}
TRENCH = "How deep is the Mariana Trench?"


def flood():
    """A huge reply, and the list of the megabytes that have been taken."""
    taken = []
    return Reply(taken.append(n) or MEGABYTE for n in range(500)), taken


async def result_of(gateway, streamed):
    if streamed:
        return [event async for event in gateway.stream(ANSWERABLE, kb="handbook")][-1]
    return await gateway.ask(ANSWERABLE, kb="handbook")


@pytest.mark.parametrize("streamed", [False, True])
async def test_the_llm(open_gateway, llm, streamed):
    hasty = open_gateway(llm=llm.settings | {"timeout": 0.3})
    for name, fault in FAULTS.items():
        llm.script["ANSWER"] = fault()
        result = await result_of(hasty, streamed)
        assert "four days" in result.answer and result.degraded == ["llm"], name
        assert result.usage.llm_calls == 1
    llm.script["ANSWER"] = "Four [1]."
    for _ in range(20):  # A busy machine may miss so short a time-out.
        if (result := await result_of(hasty, streamed)).answer == "Four [1].":
            break
    assert (result.answer, result.degraded) == ("Four [1].", [])


@pytest.mark.parametrize("streamed", [False, True])
async def test_an_llm_reply_that_is_huge_or_no_text(open_gateway, llm, streamed):
    gateway, (huge, taken) = open_gateway(llm=llm.settings), flood()
    for reply in (huge, "Half an emoji: \ud83d [1].", *["Four [1]." * 20_000] * (not streamed)):
        llm.script["ANSWER"] = reply
        result = await result_of(gateway, streamed)
        assert "four days" in result.answer and result.degraded == ["llm"]
    assert len(taken) < 100


async def test_the_web(open_gateway, home, scripted):
    write_policy(home, "handbook", "{web: {mode: when_incorrect}, max_rewrites: 0}")
    gateway = open_gateway(web={"provider": "searxng", "url": scripted.url, "timeout": 1})
    huge, taken = flood()
    for name, fault in (FAULTS | {"floods": lambda: huge}).items():
        scripted.reply = fault()
        result = await gateway.ask(TRENCH, kb="handbook")
        assert (result.outcome, result.degraded) == ("abstained", ["web"]), name
    assert len(taken) < 100
    scripted.reply = Reply({"results": [PAGE | {"title": "Deep " * 50_000}, *[PAGE] * 5000]})
    result = await gateway.ask(TRENCH, kb="handbook")
    assert "10,935" in result.answer and len(repr(result)) < 20_000


def test_the_store(opensearch, tmp_path):  # noqa: F811
    with Proxy(opensearch) as proxy:
        with Cragway(Settings(home=tmp_path, elasticsearch={"url": proxy.url})) as gateway:
            gateway.ingest("handbook", EXAMPLES / "handbook" / "time-off.md")
        settings = Settings(home=tmp_path, elasticsearch={"url": proxy.url, "timeout": 0.5})
        with serving(settings) as url, httpx2.Client(base_url=url, timeout=60) as client:

            def ask():
                return client.post("/v1/ask", json={"question": ANSWERABLE, "kb": "handbook"})

            eventually(lambda: "four days" in ask().text)
            for name, fault in FAULTS.items():
                proxy.meddle = lambda request, fault=fault: fault()
                reply = ask()
                assert reply.status_code == 503, name
                assert "handbook" in reply.text or "'default'" in reply.text, name
                proxy.meddle = lambda request: None
                eventually(lambda: "four days" in ask().text)


async def test_the_store_at_first_contact(scripted):
    cluster = Cluster("default", Connection(url=scripted.url, timeout=0.3))
    for fault in FAULTS.values():
        scripted.reply = fault()
        with pytest.raises(OutageError):
            await asyncio.wait_for(cluster.vector_kind(), 30)


def test_the_collector(home, scripted):
    env = {
        "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": f"{scripted.url}/v1/traces",
        "OTEL_EXPORTER_OTLP_TIMEOUT": "0.3",
        "OTEL_BSP_SCHEDULE_DELAY": "10",
    }
    huge, taken = flood()
    with served(home, **env) as server:

        def exported():
            reply = server.client.post("/v1/route", json={"question": ANSWERABLE})
            trace = bytes.fromhex(reply.raise_for_status().headers["X-Trace-Id"])
            eventually(lambda: trace in {span.trace_id for span in received_spans(scripted)}, 30)

        for fault in (*FAULTS.values(), lambda: huge, Reply):
            scripted.reply = lambda request, fault=fault: fault()
            exported()
        assert server.stop() == 0
    assert len(taken) < 100
