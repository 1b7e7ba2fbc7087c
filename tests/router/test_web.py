"""The web fallback: real searx with a local engine, and scripted Tavily and Bocha."""

import os
import shutil
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest
import yaml
from support import ANSWERABLE, write_policy
from support.processes import free_port, program, running
from support.scripted import HANG, Reply, ScriptedServer

from cragway.config.errors import OutageError

TIDE = "How deep is the Mariana Trench?"
PAGE = {
    "url": "https://sea.example.org/trench",
    "title": "Mariana Trench",
    "content": "Few people have been there. The Mariana Trench is 10,935 metres deep.",
}
ON = "web: {mode: when_incorrect}"


def queries(server):
    return [parse_qs(urlsplit(request.path).query)["q"][0] for request in server.requests]


@pytest.fixture(scope="module")
def searx(tmp_path_factory):
    """Its address, and the recording server that is its only engine."""
    command, port = program("searx-run"), free_port()
    settings = yaml.safe_load(Path("/usr/share/doc/searx/examples/settings.yml").read_text())
    del settings["checker"]
    settings["server"] |= {"port": port, "bind_address": "127.0.0.1", "secret_key": "test"}
    settings["search"] |= {"ban_time_on_fail": 0, "max_ban_time_on_fail": 0}
    with ScriptedServer() as engine:
        fields = {f"{name}_query": name for name in PAGE} | {"results_query": "hits"}
        local = {"name": "local", "engine": "json_engine", "shortcut": "l", "categories": "general"}
        settings["engines"] = [
            local | fields | {"enable_http": True, "search_url": f"{engine.url}/?q={{query}}"}
        ]
        path = tmp_path_factory.mktemp("searx") / "settings.yml"
        path.write_text(yaml.safe_dump(settings))
        url = f"http://127.0.0.1:{port}"
        with running(
            [command], f"{url}/config", env=os.environ | {"SEARX_SETTINGS_PATH": str(path)}
        ):
            yield url, engine


async def test_searx_results_are_graded_refined_and_cited(open_gateway, home, searx):
    url, engine = searx
    engine.reply = Reply({"hits": [PAGE]})
    write_policy(home, "handbook", ON)
    result = await open_gateway(web={"provider": "searxng", "url": url}).ask(TIDE, kb="handbook")
    assert result.answer == "The Mariana Trench is 10,935 metres deep [1]."
    assert [(e.origin, e.kb, e.url) for e in result.evidence] == [("web", None, PAGE["url"])]
    assert [(s.source, s.action) for s in result.steps[-2:]] == [
        ("handbook", "web"),
        ("web", "refine"),
    ]


async def test_searx_syntax_in_a_question_stays_text(open_gateway, searx):
    url, engine = searx
    engine.reply = Reply({"hits": [PAGE]})
    provider = open_gateway(web={"provider": "searxng", "url": url}).parts.web
    assert await provider.search("!l :fr <3 trench", [])
    assert queries(engine)[-1] == "l fr 3 trench"


async def test_a_failed_searx_engine_is_an_outage(open_gateway, searx):
    url, engine = searx
    engine.reply = Reply(status=500)
    with pytest.raises(OutageError, match="did not respond"):
        await open_gateway(web={"provider": "searxng", "url": url}).parts.web.search("trench", [])


@pytest.mark.parametrize(
    ("provider", "path", "reply"),
    [
        ("tavily", "/search", {"results": [PAGE]}),
        (
            "bocha",
            "/v1/web-search",
            {
                "code": 200,
                "data": {
                    "webPages": {
                        "value": [
                            {"url": PAGE["url"], "name": PAGE["title"], "summary": PAGE["content"]}
                        ]
                    }
                },
            },
        ),
    ],
)
async def test_hosted_providers(open_gateway, home, scripted, provider, path, reply):
    scripted.reply = Reply(reply)
    write_policy(home, "handbook", ON)
    gateway = open_gateway(web={"provider": provider, "url": scripted.url, "api_key": "k"})
    assert "10,935" in (await gateway.ask(TIDE, kb="handbook")).answer
    (sent,) = scripted.requests
    assert (sent.path, sent.headers["authorization"], sent.json["query"]) == (
        path,
        "Bearer k",
        TIDE,
    )
    assert "traceparent" not in sent.headers


async def test_bochas_empty_and_error_replies(open_gateway, scripted):
    provider = open_gateway(
        web={"provider": "bocha", "url": scripted.url, "api_key": "k"}
    ).parts.web
    scripted.reply = Reply({"code": 200, "data": {}})
    assert await provider.search("a", []) == []
    scripted.reply = Reply({"code": "403", "message": "no balance"})
    with pytest.raises(OutageError, match="403"):
        await provider.search("a", [])


@pytest.fixture
def recorder(scripted):
    scripted.reply = Reply({"results": [PAGE]})
    scripted.settings = {"provider": "searxng", "url": scripted.url, "timeout": 1}
    return scripted


@pytest.fixture
def gateway(open_gateway, recorder):
    return open_gateway(web=recorder.settings)


@pytest.mark.parametrize(
    "reply",
    [HANG, Reply(status=403), Reply(b"<html>"), Reply(b"", 302, (("Location", "/elsewhere"),))],
)
async def test_a_failing_provider_is_reported_and_not_retried(gateway, home, recorder, reply):
    recorder.reply = reply
    write_policy(home, "handbook", ON)
    result = await gateway.ask(TIDE, kb="handbook")
    assert (result.outcome, result.degraded, len(recorder.requests)) == ("abstained", ["web"], 1)


async def test_nothing_is_sent_unless_every_policy_and_the_request_allow_it(
    gateway, home, recorder
):
    await gateway.ask(TIDE, kb="handbook")
    write_policy(home, "handbook", ON)
    await gateway.ask(ANSWERABLE, kb="handbook")
    await gateway.ask(TIDE, kb="handbook", web=False)
    await gateway.ask(TIDE, kb=["handbook", "shouce"])
    await gateway.ask(TIDE)
    assert recorder.requests == []
    await gateway.ask(TIDE, allowed=["handbook"])
    assert queries(recorder) == [TIDE]


async def test_nothing_is_sent_during_a_store_outage(gateway, home, recorder):
    write_policy(home, "defaults", ON)
    shutil.rmtree(home / "indexes" / "handbook" / "text")
    with pytest.raises(OutageError):
        await gateway.ask(TIDE, kb="handbook")
    assert (await gateway.ask(TIDE)).degraded == ["store:handbook"]
    assert recorder.requests == []


@pytest.mark.parametrize("reply", [Reply(status=503), "no idea"])
async def test_nothing_is_sent_during_a_judge_outage(open_gateway, home, recorder, llm, reply):
    write_policy(home, "handbook", f"{ON}\nmax_rewrites: 0")
    llm.script = {"JUDGE": reply, "WEB_QUERY": {"query": "trench"}}
    result = await open_gateway(web=recorder.settings, llm=llm.settings).ask(TIDE, kb="handbook")
    assert (result.degraded, recorder.requests) == (["judge"], [])


@pytest.mark.parametrize("terms", ["mariana", "机密，mariana、工资，"])
async def test_private_questions_are_not_sent(gateway, home, recorder, terms):
    write_policy(home, "handbook", f"web: {{mode: when_incorrect, blocked_terms: [{terms}]}}")
    history = [{"role": "user", "content": "Who owns the number 020 7946 0958 in the phone book?"}]
    results = [
        await gateway.ask(TIDE, kb="handbook"),
        await gateway.ask("Which pension scheme is ana@example.com in?", kb="handbook"),
        await gateway.ask("And what is their pension?", kb="handbook", history=history),
    ]
    assert [result.reason for result in results] == ["web_blocked"] * 3
    assert recorder.requests == []


@pytest.mark.parametrize("lists", ["deny_domains: [example.org]", "allow_domains: [example.net]"])
async def test_domain_lists_are_enforced_here(gateway, home, lists):
    write_policy(home, "handbook", f"web: {{mode: when_incorrect, {lists}}}")
    result = await gateway.ask(TIDE, kb="handbook")
    assert result.outcome == "abstained" and PAGE["url"] not in result.considered


async def test_ambiguous_merges_both_sources_only_when_policy_says(gateway, home, recorder):
    recorder.reply = Reply(
        {"results": [PAGE | {"content": "By law you can carry over eight days of leave."}]}
    )
    write_policy(home, "handbook", f"{ON}\nthresholds: {{correct: 1}}")
    await gateway.ask(ANSWERABLE, kb="handbook")
    assert recorder.requests == []
    write_policy(home, "handbook", "web: {mode: when_unsure}\nthresholds: {correct: 1}")
    assert {e.origin for e in (await gateway.ask(ANSWERABLE, kb="handbook")).evidence} == {
        "kb",
        "web",
    }


@pytest.mark.parametrize("with_llm", [False, True])
async def test_the_query_has_seen_only_the_users_turns(open_gateway, home, recorder, llm, with_llm):
    write_policy(home, "handbook", "web: {mode: when_unsure}\nthresholds: {correct: 1}")
    llm.script = {
        "CONDENSE": {"query": "What is the wifi code at Candlewick?"},
        "PLAN": {"steps": ["Where does the Patisserie team work?", "What is the wifi code at #1?"]},
        "JUDGE": {"grade": "partly", "query": "Candlewick wifi"},
        "REWRITE": {"query": "Candlewick network"},
        "WEB_QUERY": lambda data: {"query": str(data)},
        "ANSWER": "So [1].",
    }
    gateway = open_gateway(web=recorder.settings, llm=llm.settings if with_llm else None)
    history = [
        {"role": "user", "content": "Where does the Patisserie team work?"},
        {"role": "assistant", "content": "At Candlewick."},
    ]
    await gateway.ask("And what is the wifi code at that site?", kb="handbook", history=history)
    hops = await gateway.ask(
        "When does the staff door open at the site where the Patisserie team works?", kb="handbook"
    )
    assert any("Candlewick" in step.query for step in hops.steps)
    assert len(queries(recorder)) == 2
    assert all("Patisserie" in query and "Candlewick" not in query for query in queries(recorder))
