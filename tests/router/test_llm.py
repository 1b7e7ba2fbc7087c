"""The pipeline with an LLM: scripted for exact behaviour, and a real small one for the wire."""

import shutil
import sys
from pathlib import Path
from threading import Barrier

import pytest
from support import ANSWERABLE, UNANSWERABLE, write_policy
from support.processes import free_port, running
from support.scripted import HANG, CutOff, Reply

from cragway.router import Draft

UNSURE = "{thresholds: {correct: 0.94, incorrect: 0}, max_rewrites: 0}"
EXTRACT = "You can carry over up to four days of unused leave into the next leave year [1]."
MULTI = "Who is the lead of the team that works at the bakery which is beside the weir?"


@pytest.fixture
def gateway(open_gateway, llm):
    return open_gateway(llm=llm.settings | {"timeout": 3})


async def drafts(gateway, question):
    events = [event async for event in gateway.stream(question, kb="handbook")]
    return [event.text for event in events if isinstance(event, Draft)], events[-1]


async def test_a_sure_answer_costs_one_call(gateway, llm, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "meant-for-another-server")
    llm.script = {"ANSWER": "Four days【1】."}
    result = await gateway.ask(ANSWERABLE, kb="handbook")
    assert (result.answer, result.degraded, llm.calls) == ("Four days[1].", [], ["ANSWER"])
    assert vars(result.usage) == {"llm_calls": 1, "prompt_tokens": 100, "completion_tokens": 10}
    sent = llm.requests[0]
    assert (sent.json["model"], sent.json["temperature"]) == ("large", 0)
    assert "meant-for" not in sent.headers["authorization"]


async def test_an_incorrect_verdict_costs_no_answering_call(gateway, llm, home):
    write_policy(home, "handbook", "max_rewrites: 0")
    assert (await gateway.ask(UNANSWERABLE, kb="handbook")).outcome == "abstained"
    assert llm.calls == []


async def test_the_judge_settles_an_unsure_verdict_in_one_call(gateway, llm, home):
    write_policy(home, "handbook", UNSURE[:-1] + ", judge: {criteria: Needs a name.}}")
    llm.script = {
        "JUDGE": '<think>{hm}</think>```json\n{"grade": "Yes", "passages": [2]}\n```',
        "ANSWER": "So [1].",
    }
    result = await gateway.ask(UNANSWERABLE, kb="handbook")
    assert (llm.calls, result.verdict, result.confidence) == (["JUDGE", "ANSWER"], "correct", 0.95)
    assert result.steps[-1].evaluator == "judge:small"
    assert llm.requests[0].json["model"] == "small" and b"Needs a name." in llm.requests[0].body


async def test_the_judge_may_be_always_or_never(gateway, llm, home):
    llm.script = {"JUDGE": {"grade": "no", "query": "unused holiday"}, "ANSWER": "Four [1]."}
    write_policy(home, "handbook", "judge: {mode: always}")
    result = await gateway.ask(ANSWERABLE, kb="handbook")
    assert result.outcome == "abstained" and "ANSWER" not in llm.calls
    assert result.steps[1].query == "unused holiday"
    write_policy(home, "handbook", UNSURE[:-1] + ", judge: {mode: never}}")
    llm.calls.clear()
    await gateway.ask(UNANSWERABLE, kb="handbook")
    assert llm.calls == ["ANSWER"]


@pytest.mark.parametrize(
    "reply", ["Looks fine!", {"grade": "yes", "passages": [9]}, Reply(status=500)]
)
async def test_an_unreadable_judge_leaves_the_local_verdict(gateway, llm, home, reply):
    write_policy(home, "handbook", UNSURE)
    llm.script = {"JUDGE": reply, "ANSWER": "So [1]."}
    result = await gateway.ask(UNANSWERABLE, kb="handbook")
    assert (result.verdict, result.degraded) == ("ambiguous", ["judge"])


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(
    "reply",
    [
        Reply(status=429),
        Reply(b"<html>"),
        Reply({"choices": []}),
        CutOff("Four [1] and"),
        "Nine [7].",
        "Nine.",
        "<think>Nine [1]",
    ],
    ids=str,
)
async def test_when_the_llm_fails_the_local_path_answers(gateway, llm, reply, streamed):
    llm.script = {"ANSWER": reply}
    if streamed:
        sent, result = await drafts(gateway, ANSWERABLE)
        assert not any("Nine" in text for text in sent)
    else:
        result = await gateway.ask(ANSWERABLE, kb="handbook")
    assert (result.answer, result.degraded, llm.calls) == (EXTRACT, ["llm"], ["ANSWER"])


async def test_a_hanging_llm_times_out(open_gateway, llm):
    llm.script = {"ANSWER": HANG}
    result = await open_gateway(llm=llm.settings | {"timeout": 0.2}).ask(ANSWERABLE, kb="handbook")
    assert (result.answer, result.degraded) == (EXTRACT, ["llm"])


@pytest.mark.parametrize(
    "reply",
    [
        "NO_ANSWER",
        "It is not stated, so NO_ANSWER [1].",
        "I don’t know [1].",
        "Sorry, I cannot find that.",
        "抱歉，我不知道。",
        "无法确定具体的时间，文档没有写 [1]。",
    ],
)
async def test_an_answer_of_not_knowing_is_an_abstention(gateway, llm, reply):
    llm.script = {"ANSWER": reply}
    sent, result = await drafts(gateway, ANSWERABLE)
    assert (result.outcome, result.reason, result.evidence) == ("abstained", "llm_unsure", [])
    assert sent == [result.answer]


async def test_streamed_text_comes_in_checked_pieces_without_reasoning(gateway, llm):
    llm.script = {"ANSWER": "<think>Maybe [1]?</think>Four days [1]. Until June [1]."}
    sent, result = await drafts(gateway, ANSWERABLE)
    assert sent == ["Four days [1]", "Four days [1]. Until June [1]", result.answer]
    assert result.usage.completion_tokens == 10


async def test_a_model_that_omits_the_opening_think_tag_is_learnt(gateway, llm):
    llm.script = {"ANSWER": "Maybe [1]?</think>Four days [1]."}
    assert (await gateway.ask(ANSWERABLE, kb="handbook")).answer == "Four days [1]."
    assert (await drafts(gateway, ANSWERABLE))[0] == ["Four days [1]", "Four days [1]."]


async def test_follow_ups_are_condensed(gateway, llm):
    llm.script = {"CONDENSE": {"query": ANSWERABLE}, "ANSWER": "Four [1]."}
    history = [{"role": "user", "content": "Can I carry leave over?"}]
    result = await gateway.ask("How much?", kb="handbook", history=history)
    assert (result.steps[0].query, result.answer) == (ANSWERABLE, "Four [1].")


async def test_the_direct_path_and_its_way_back_to_the_documents(gateway, llm):
    llm.script = {"DIRECT": "391"}
    result = await gateway.ask("What is 17 times 23?", kb="handbook")
    assert (result.route, result.answer, result.steps) == ("direct", "391", [])
    llm.script = {"DIRECT": "NO_ANSWER"}
    assert (await gateway.ask("What is 17 times 23?", kb="handbook")).route == "single"


async def test_planned_steps_use_earlier_answers(gateway, llm):
    steps = ["Which site does the Patisserie team work at?", "When does the staff door open at #1?"]
    llm.script = {"PLAN": {"steps": steps}, "JUDGE": {"grade": "yes"}, "ANSWER": "04:15 [1][2]."}
    result = await gateway.ask(MULTI, kb="handbook")
    assert (result.route, result.answer) == ("multi", "04:15 [1][2].")
    assert result.steps[1].hop == 2 and "Candlewick" in result.steps[1].query
    assert {item.document for item in result.evidence[:2]} == {"teams.md", "sites.md"}


async def test_independent_steps_run_side_by_side(gateway, llm, home):
    write_policy(home, "handbook", "judge: {mode: always}")
    both = Barrier(2, timeout=2.5)
    llm.script = {
        "PLAN": {
            "steps": [
                f"When does the staff door open at {site}?" for site in ("Millrace", "Saltings")
            ]
        },
        "JUDGE": lambda data: {"grade": "yes", "arrived": both.wait()},
        "ANSWER": "So [1][2].",
    }
    result = await gateway.ask(MULTI, kb="handbook")
    assert (result.verdict, result.degraded) == ("correct", [])


async def test_a_plan_that_refers_forward_gives_way_to_local_hops(gateway, llm):
    llm.script = {"PLAN": {"steps": ["Who leads #2?", "Which team?"]}}
    result = await gateway.ask(MULTI, kb="handbook")
    assert result.steps[0].query == MULTI and "judge" in result.degraded


SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


async def test_a_real_model_server(open_gateway):
    pytest.importorskip("accelerate", reason="needs the `llm` dependency group")
    port, program = free_port(), shutil.which("transformers", path=Path(sys.executable).parent)
    url = f"http://127.0.0.1:{port}"
    with running(
        [program, "serve", SMALL_MODEL, "--host", "127.0.0.1", "--port", str(port)],
        f"{url}/health",
        300,
    ):
        llm = {"base_url": f"{url}/v1", "model": SMALL_MODEL, "timeout": 60}
        gateway = open_gateway(llm=llm)
        whole = await gateway.ask("Good morning!", kb="handbook")
        sent, streamed = await drafts(gateway, "Good morning!")
        # A model this small seldom cites, and may ramble on. The documents' words then stand in.
        answered = await open_gateway(llm=llm, deadline=8).ask(ANSWERABLE, kb="handbook")
    for hello in (whole, streamed):
        assert (hello.degraded, hello.usage.llm_calls) == ([], 1)
        assert hello.answer and hello.usage.completion_tokens > 0
    assert sent[-1] == streamed.answer
    assert answered.usage.llm_calls == 1
    assert "[1]" in answered.answer or answered.outcome == "abstained"


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        ("不知道还剩几天时，请问店长 [1]。", None),
        ("无法确定天数的，按四天算 [1]。", None),
        ("Set `days: [1, 2]` or `days[0]` [1, 1].", "Set `days: [1, 2]` or `days[0]` [1][1]."),
        ("So [1]:\n```\ndays = [1, 1]\n```\nDone [1].", None),
        ("Press the ` key [1].", None),
    ],
)
async def test_advice_is_no_refusal_and_code_is_no_citation(gateway, llm, reply, answer):
    llm.script = {"ANSWER": reply}
    sent, result = await drafts(gateway, ANSWERABLE)
    assert (result.answer, result.degraded) == (answer or reply, [])
    assert all(result.answer.startswith(draft) for draft in sent)


async def test_an_answer_may_quote_the_marker_from_the_documents(gateway, llm, tmp_path):
    text = "If nobody picks up, the call gets the status NO_ANSWER"
    (tmp_path / "calls.md").write_text(f"# Calls\n\n{text}.")
    await gateway.ingest("calls", tmp_path / "calls.md")
    for reply, reason in ((f"{text} [1].", None), ("NO_ANSWER", "llm_unsure")):
        llm.script = {"ANSWER": reply, "JUDGE": {"grade": "yes"}}
        result = await gateway.ask("Which status does a call get if nobody picks up?", kb="calls")
        assert result.reason == reason
