"""The pipeline with no LLM, on the real models."""

import shutil

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import ANSWERABLE, UNANSWERABLE, write_policy

from cragway.config.errors import OutageError, UnknownKnowledgeBaseError
from cragway.models.embedder import LocalEmbedder
from cragway.router import Cragway, Settings

BRIDGE = "When does the staff door open at the site where the Patisserie team works?"


async def test_a_cited_answer_from_refined_evidence(gateway):
    result = await gateway.ask(ANSWERABLE, kb="handbook")
    assert (result.outcome, result.route, result.verdict) == ("answered", "single", "correct")
    assert (
        result.answer
        == "You can carry over up to four days of unused leave into the next leave year [1]."
    )
    assert len(result.evidence[0].text) < 150
    assert result.considered[0] == result.evidence[0].document == "time-off.md"
    assert [step.action for step in result.steps] == ["refine"]


async def test_refinement_can_be_turned_off(gateway, home):
    write_policy(home, "handbook", "refine: false")
    assert "rather you took" in (await gateway.ask(ANSWERABLE, kb="handbook")).evidence[0].text


@pytest.mark.parametrize(
    ("rewrites", "actions"),
    [(0, ["abstain"]), (1, ["rewrite", "abstain"]), (5, ["rewrite", "abstain"])],
)
async def test_retries_are_bounded_and_never_repeat_a_query(gateway, home, rewrites, actions):
    write_policy(home, "handbook", f"{{max_rewrites: {rewrites}, abstain_message: Ask Odile.}}")
    result = await gateway.ask(UNANSWERABLE, kb="handbook")
    assert [step.action for step in result.steps] == actions
    assert (result.outcome, result.reason, result.answer, result.evidence) == (
        "abstained",
        "not_found",
        "Ask Odile.",
        [],
    )


async def test_an_ambiguous_verdict_says_that_it_is_unsure(gateway, home):
    before = await gateway.ask(ANSWERABLE, kb="handbook")
    write_policy(home, "handbook", "routes: {single: {thresholds: {correct: 1}}}")
    result = await gateway.ask(ANSWERABLE, kb="handbook")
    assert (result.outcome, result.verdict) == ("partial", "ambiguous")
    assert result.answer.startswith("I'm not sure") and "four days" in result.answer
    assert result.policy != before.policy


async def test_each_hop_is_graded_and_the_chain_is_cited(gateway):
    result = await gateway.ask(BRIDGE, kb="handbook")
    assert result.route == "multi"
    assert [(step.hop, step.action) for step in result.steps] == [(1, "hop"), (2, "refine")]
    assert [item.document for item in result.evidence[:2]] == ["teams.md", "sites.md"]
    assert "Candlewick" in result.answer and "04:15 [2]" in result.answer


@pytest.mark.parametrize("policy", ["{max_hops: 1}", "{enabled: false}"])
async def test_policy_bounds_the_hops(gateway, home, policy):
    write_policy(home, "handbook", f"routes: {{multi: {policy}}}")
    assert {step.hop for step in (await gateway.ask(BRIDGE, kb="handbook")).steps} == {1}


async def test_a_broken_chain_is_not_correct(gateway, tmp_path):
    from support import EXAMPLES

    docs = shutil.copytree(EXAMPLES / "handbook", tmp_path / "docs")
    (docs / "teams.md").unlink()
    await gateway.ingest("partial", docs)
    assert (await gateway.ask(BRIDGE, kb="partial")).verdict != "correct"


async def test_the_direct_path_touches_no_store(gateway, home):
    shutil.rmtree(home / "indexes" / "handbook" / "text")
    hello = await gateway.ask("Good morning!", kb="handbook")
    assert (hello.route, hello.outcome, hello.verdict, hello.confidence) == (
        "direct",
        "answered",
        None,
        None,
    )
    assert (await gateway.ask("What is 17 times 23?", kb="handbook")).reason == "needs_llm"
    with pytest.raises(OutageError):
        await gateway.ask(ANSWERABLE, kb="handbook")
    write_policy(home, "shouce", "routes: {direct: {enabled: false}}")
    assert (await gateway.ask("Good morning!", kb="shouce")).route != "direct"


async def test_only_the_version_in_force_is_used(gateway):
    now = await gateway.ask("What is the staff discount?", kb="handbook")
    assert "35%" in now.answer and "perks-2023.md" not in now.considered
    then = await gateway.ask("What was the staff discount in 2023?", kb="handbook")
    assert "perks-2023.md" in then.considered and "perks-2026.md" not in then.considered


async def test_each_knowledge_base_is_judged_by_its_own_policy(gateway, home):
    write_policy(home, "shouce", "thresholds: {correct: 1, incorrect: 1}")
    english = await gateway.ask(ANSWERABLE, kb=["shouce", "handbook"])
    assert (english.verdict, {item.kb for item in english.evidence}) == ("correct", {"handbook"})
    assert english.policy.keys() == {"shouce", "handbook"}
    assert (await gateway.ask("会员卡年费是多少？")).outcome == "abstained"


async def test_the_gateway_chooses_among_many_and_only_among_those_allowed(gateway, tmp_path):
    for name in ("a", "b", "c", "d"):
        (tmp_path / f"{name}.md").write_text(f"Room {name} has a whiteboard.")
        await gateway.ingest(name, tmp_path / f"{name}.md")
    result = await gateway.ask(ANSWERABLE)
    assert result.evidence[0].kb == "handbook" and len(result.policy) == 3
    assert (await gateway.ask(ANSWERABLE, allowed=["a"])).considered == ["a.md"]
    with pytest.raises(UnknownKnowledgeBaseError):
        await gateway.ask(ANSWERABLE, kb="handbook", allowed=["a"])


async def test_one_dead_store_among_several_is_worked_around(gateway, home):
    shutil.rmtree(home / "indexes" / "shouce" / "text")
    result = await gateway.ask(ANSWERABLE)
    assert (result.outcome, result.degraded) == ("answered", ["store:shouce"])


async def test_filters_limit_the_documents(gateway, tmp_path):
    (tmp_path / "docs").mkdir()
    for region, days in (("uk", "four"), ("fr", "nine")):
        text = f"---\nregion: {region}\n---\n# Leave\nYou can carry over {days} days of leave."
        (tmp_path / "docs" / f"{region}.md").write_text(text)
    await gateway.ingest("regions", tmp_path / "docs")
    assert (await gateway.ask(ANSWERABLE, kb="regions", filter={"region": "FR"})).considered == [
        "fr.md"
    ]
    assert (
        await gateway.ask(ANSWERABLE, kb="regions", filter={"region": "de"})
    ).outcome == "abstained"


def test_any_question_gets_a_coherent_result(home):
    with Cragway(Settings(home=home)) as gateway:

        @settings(max_examples=25, suppress_health_check=list(HealthCheck))
        @given(st.text(min_size=1).filter(str.strip))
        def check(question):
            result = gateway.ask(question, kb="handbook")
            assert result.answer
            assert bool(result.evidence) == (result.verdict in ("correct", "ambiguous"))

        check()


async def test_a_question_at_the_end_of_a_long_message(gateway):
    story = "Last week was busy, as the new van came and the road outside was dug up. " * 30
    result = await gateway.ask(f"{story}How much holiday do full-timers get?", kb="handbook")
    assert "27 days" in result.answer


async def test_a_request_embeds_each_text_once(gateway, monkeypatch):
    texts, embed = [], LocalEmbedder.embed
    monkeypatch.setattr(LocalEmbedder, "embed", lambda s, new: texts.extend(new) or embed(s, new))
    result = await gateway.ask(UNANSWERABLE, kb="handbook")
    assert texts == [step.query for step in result.steps]
    await gateway.ask(UNANSWERABLE, kb="handbook")
    assert texts.count(UNANSWERABLE) == 2  # Nothing is kept between requests.
