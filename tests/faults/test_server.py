"""Too many clients, clients that leave, and SIGTERM."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from threading import Event

import httpx2
import pytest
from support import write_policy
from support.interfaces import INTERFACES, WRITING, ask, asking
from support.processes import eventually, serving
from support.scripted import endless
from support.telemetry import received_spans, served

from cragway.config import turns
from cragway.config.turns import Turns, aside
from cragway.gateway.http import admission
from cragway.router import Settings
from cragway.router.decisions.ledger import Selection

ANSWER = "Four days [1]."


@contextmanager
def client_of(home, **settings):
    with (
        serving(Settings(home=home, **settings)) as url,
        httpx2.Client(base_url=url, timeout=120) as client,
    ):
        yield client


@contextmanager
def held(llm):
    """The LLM writes no answer until the block ends."""
    release = Event()
    llm.script["ANSWER"] = lambda data: release.wait() and ANSWER
    try:
        yield
    finally:
        release.set()


def greet(client):
    return client.post("/v1/retrieve", json={"question": "Hello!"})


def answering(llm, count):
    eventually(lambda: llm.calls.count("ANSWER") == count)


async def test_the_oldest_question_goes_first_also_after_stepping_aside():
    queue, order, reply, done = Turns(1), [], asyncio.Event(), asyncio.Event()

    async def question(name):
        async with queue.taken():
            order.append(name)
            if name == "a":
                async with aside():
                    await reply.wait()
                order.append("a again")
            elif name == "b":
                reply.set()
                await done.wait()

    tasks = {name: asyncio.create_task(question(name)) for name in "abcde"}
    await reply.wait()
    tasks["d"].cancel()
    await asyncio.wait([tasks["d"]])
    assert order == ["a", "b"]
    done.set()
    await asyncio.wait(tasks.values())
    assert (order, queue.questions) == (["a", "b", "a again", "c", "e"], [])


async def test_a_stuck_question_does_not_keep_the_next_waiting(monkeypatch):
    monkeypatch.setattr(turns, "TURN_SECONDS", 0.01)
    queue = Turns(1)
    async with asyncio.timeout(60), queue.taken(), queue.taken():
        assert len(queue.questions) == 2


def test_64_clients_are_all_served_while_others_wait_on_the_llm(home, llm, monkeypatch):
    monkeypatch.setattr(turns, "TURN_SECONDS", 600)  # Only stepping aside frees a turn.
    monkeypatch.setattr(admission, "AT_ONCE", 4)
    write_policy(home, "handbook", "judge: {mode: never}")
    settings = llm.settings | {"timeout": 600}
    with client_of(home, llm=settings, deadline=600) as client, ThreadPoolExecutor(64) as pool:
        with held(llm):
            slow = [pool.submit(ask, client, interface) for interface in WRITING]
            answering(llm, len(slow))
            quick = list(pool.map(lambda _: greet(client), range(64 - len(slow))))
            assert {reply.json()["route"] for reply in quick} == {"direct"}
            assert "four days" in ask(client, "dify").text
            assert not any(reply.done() for reply in slow)
        assert all(ANSWER[:-1] in reply.result().text for reply in slow)


def test_a_client_that_leaves_cancels_its_llm_call(home, llm):
    write_policy(home, "handbook", "judge: {mode: always}")
    settings = llm.settings | {"timeout": 600}
    with client_of(home, llm=settings, deadline=600, max_questions=1) as client:
        for interface in INTERFACES:
            task = "ANSWER" if interface in WRITING else "JUDGE"
            reply = endless(b": thinking\n\n", 0.01, "text/event-stream")
            llm.calls.clear()
            llm.script = {task: reply}
            with asking(client.base_url, interface):
                eventually(lambda task=task: task in llm.calls)
            assert reply.left.wait(30), interface
            assert llm.calls[-1] == task


def test_a_question_that_is_stuck_ends_in_an_error(home, monkeypatch):
    monkeypatch.setattr(admission, "AT_ONCE", 0)
    monkeypatch.setattr(admission, "GRACE_SECONDS", 0)
    with client_of(home, deadline=0.05) as client:
        for interface in INTERFACES:
            reply = ask(client, interface)
            assert (reply.status_code, reply.headers["Retry-After"]) == (503, "1")
            assert "no answer within 0.05 s" in reply.text


def test_a_client_that_leaves_the_queue_frees_its_place(home, monkeypatch):
    monkeypatch.setattr(admission, "AT_ONCE", 0)
    with client_of(home, deadline=600, max_questions=1) as client, ExitStack() as sockets:

        def refused():
            connection = sockets.enter_context(asking(client.base_url, "native"))
            connection.settimeout(1)
            try:
                return b" 503 " in connection.recv(100)
            except TimeoutError:
                return False

        eventually(refused)
        sockets.close()
        eventually(lambda: not refused())


def unanswered(server):
    samples = (s for s in server.samples() if s.name == "cragway_questions_unanswered_total")
    return {sample.labels["cause"]: sample.value for sample in samples}


def in_hand(server):
    return next(s.value for s in server.samples() if s.name == "cragway_questions_in_hand")


async def test_a_full_server_sheds_load_and_drains_on_sigterm(home, llm, scripted, gateway):
    env = {
        "CRAGWAY_MAX_QUESTIONS": str(len(WRITING)),
        "CRAGWAY_LLM__BASE_URL": llm.settings["base_url"],
        "CRAGWAY_LLM__MODEL": "large",
        "CRAGWAY_LLM__TIMEOUT": "600",
        "CRAGWAY_DEADLINE": "600",
        "OTEL_EXPORTER_OTLP_ENDPOINT": scripted.url,
        "OTEL_BSP_SCHEDULE_DELAY": "600000",  # So only the last flush sends spans.
    }
    with served(home, **env) as server, ThreadPoolExecutor(len(WRITING)) as pool:
        with held(llm):
            with asking(server.client.base_url, "native"):
                answering(llm, 1)
            eventually(lambda: in_hand(server) == 0)
            replies = {name: pool.submit(ask, server.client, name) for name in WRITING}
            answering(llm, 1 + len(WRITING))

            shed = {name: ask(server.client, name) for name in INTERFACES}
            assert {(r.status_code, r.headers["Retry-After"]) for r in shed.values()} == {
                (503, "2")
            }
            assert shed.pop("dify").json()["error_code"] == 503
            for name in ("mcp", "mcp legacy"):
                body = shed.pop(name).json()
                assert (body["id"], body["error"]["data"]) == (7, {"code": "overloaded"})
            assert {reply.json()["error"]["code"] for reply in shed.values()} == {"overloaded"}
            assert server.client.get("/readyz").is_success
            assert in_hand(server) == len(WRITING)
            counts = {"overloaded": len(INTERFACES), "disconnected": 1, "late": 0}
            assert unanswered(server) == counts

            server.process.terminate()
            eventually(lambda: "Waiting for connections" in server.log.read_text())
            with pytest.raises(httpx2.TransportError):
                server.client.get("/readyz")
            await asyncio.sleep(1)  # Streams look for a shutdown twice a second.
        for name, reply in replies.items():
            assert ANSWER[:-1] in reply.result().text, name
        assert server.process.wait(60) == 0
        statuses = [line["status"] for line in server.lines() if line["message"] == "request"]
    assert (statuses.count(499), statuses.count(200)) == (1, len(WRITING))
    assert [span.name for span in received_spans(scripted)].count("ask") == 1 + len(WRITING)
    assert len(await gateway.parts.decisions.trails(Selection("handbook", None))) == len(WRITING)


def test_writes_leave_no_memory_behind(home):
    """Each runs on new threads, and glibc would keep 15 MB in each thread's arena."""
    with served(home) as server:

        def private_bytes_after(numbers):
            for number in numbers:
                body = {"text": f"Note {number}."}
                server.client.put("/v1/kb/handbook/documents/note", json=body).raise_for_status()
            status = Path(f"/proc/{server.process.pid}/status").read_text()
            return int(status.partition("RssAnon:")[2].split()[0]) * 1024

        before = private_bytes_after(range(3))
        assert private_bytes_after(range(3, 60)) - before < 40_000_000
