from dataclasses import replace

import pytest
from support import ANSWERABLE, EXAMPLES, UNANSWERABLE, write_policy
from support.scripted import Reply

from cragway.config.edits import set_values
from cragway.config.policy import merge
from cragway.router.decisions.labels import read_labels
from cragway.router.decisions.ledger import Selection
from cragway.router.decisions.record import Trail
from cragway.router.decisions.replay import propose, replay, what_if

LABELS = read_labels(EXAMPLES / "handbook-labels.jsonl")
CHAINS = [label.query.question for label in LABELS if label.route == "multi"][:2]
QUESTIONS = [ANSWERABLE, UNANSWERABLE, "Hello!", "How deep is the Mariana Trench?", *CHAINS]
PAGE = {"url": "https://example.org/", "title": "", "content": "The Mariana Trench is 11 km deep."}
HANDBOOK = Selection("handbook")
SURE = Trail("a", 0, ("single",), "answered", None, "correct", 0.8, (0.7, 0.3), lead="hr", own=0.8)
UNSURE = replace(SURE, verdict="ambiguous", confidence=0.6, own=0.6)


@pytest.mark.parametrize(
    ("policy", "judged"),
    [
        ("{routes: {multi: {thresholds: {correct: 1, incorrect: 0}}}}", False),
        ("{thresholds: {correct: 0.95, incorrect: 0}, web: {mode: when_unsure}}", False),
        ("{web: {mode: when_incorrect, blocked_terms: [pension]}, judge: {mode: always}}", True),
    ],
)
async def test_the_policy_in_force_reproduces_every_verdict(
    open_gateway, home, scripted, llm, policy, judged
):
    write_policy(home, "handbook", policy)
    write_policy(home, "shouce", "thresholds: {correct: 0.01, incorrect: 0}")
    scripted.reply = Reply({"results": [PAGE]})
    llm.script = {
        "JUDGE": lambda asked: {"grade": "partly" if "leave" in asked["question"] else "no"},
        "PLAN": {"steps": ["Where does the Sourdough team work?", "When does #1 open?"]},
        "ANSWER": "So [1].",
        "DIRECT": "Hello.",
        "REWRITE": {"query": "trench"},
        "WEB_QUERY": {"query": "trench"},
    }
    web = {"provider": "tavily", "url": scripted.url, "api_key": "k"}
    gateway = open_gateway(web=web, llm=llm.settings if judged else None)
    results = [await gateway.ask(question, kb="handbook") for question in QUESTIONS]
    results += [await gateway.ask(question) for question in (ANSWERABLE, "每年有几天带薪年假？")]
    results += [await gateway.ask(ANSWERABLE, kb="handbook", filter={"no": "such"}, web=False)]
    current = gateway.parts.centre.snapshot().policy("handbook").policy
    found = await what_if(gateway.parts.decisions, HANDBOOK, current, current)
    assert (found.decisions, found.flipped, found.notes) == (len(results), 0, [])
    assert found.after == found.before
    assert found.after.abstained == sum(result.outcome == "abstained" for result in results)
    assert found.after.web == len(scripted.requests)


@pytest.mark.parametrize("changes", [{"thresholds": {}}, {"thresholds": None}, {"refine": False}])
async def test_a_proposal_is_what_setting_it_would_store(gateway, home, changes):
    write_policy(home, "handbook", "thresholds: {correct: 0.9}")
    centre = gateway.parts.centre
    proposed = propose(centre.snapshot(), "handbook", changes)
    await set_values(centre.source, "handbook", changes)
    assert centre.snapshot().policy("handbook").policy == proposed


async def test_a_flip_with_no_doubt_is_what_the_engine_then_does(gateway, home):
    write_policy(home, "handbook", "thresholds: {correct: 1, incorrect: 1}")
    for question in QUESTIONS:
        await gateway.ask(question, kb="handbook")
    changes = {"thresholds.correct": 0.2, "thresholds.incorrect": 0.1, "refine": False}
    centre = gateway.parts.centre
    current = centre.snapshot().policy("handbook").policy
    proposed = propose(centre.snapshot(), "handbook", changes)
    found = await what_if(gateway.parts.decisions, HANDBOOK, current, proposed)
    assert found.notes == ["The log cannot show the effect of refine."]
    await set_values(centre.source, "handbook", changes)
    assert centre.snapshot().policy("handbook").policy == proposed
    assert ANSWERABLE in [flip.question for flip in found.flips]
    for flip in found.flips:
        assert (await gateway.ask(flip.question, kb="handbook")).verdict == flip.after


LOOSE, STRICT = {"thresholds.correct": 0.5}, {"thresholds.correct": 0.9}
WEB = {"web.mode": "when_unsure"}
ESCALATED = replace(UNSURE, routes=("single", "multi"), earlier=((0.55, 1),))
FROM_WEB = replace(SURE, own=0.6, web="searched")


@pytest.mark.parametrize(
    ("trail", "changes", "after", "web", "doubt"),
    [
        (SURE, STRICT, "ambiguous", 0, "retry"),
        (UNSURE, LOOSE, "correct", 0, None),
        (UNSURE, {"thresholds.incorrect": 0.65}, "incorrect", 0, None),
        (UNSURE, WEB, "ambiguous", 0, None),
        (replace(UNSURE, web="open"), WEB, "ambiguous", 1, "web"),
        (FROM_WEB, {}, "ambiguous", 0, None),
        (FROM_WEB, WEB | LOOSE, "correct", 0, None),
        (ESCALATED, {"routes.single.thresholds.correct": 0.5}, "correct", 0, None),
        (ESCALATED, {"routes.multi.thresholds.correct": 0.5}, "ambiguous", 0, None),
        (replace(UNSURE, judge="ruled"), LOOSE, "correct", 0, "judge"),
        (replace(SURE, shared=True), STRICT, "ambiguous", 0, "shared"),
        (replace(SURE, shared=True, lead="it"), STRICT, "correct", 0, None),
    ],
)
def test_what_changes_and_what_cannot_be_known(trail, changes, after, web, doubt):
    found = replay([trail], "hr", merge([("test", changes)])[0])
    assert (getattr(found.after, after), found.after.web) == (1, web)
    assert found.unknown == ({doubt: 1} if doubt else {})


async def test_a_value_that_a_route_overrides_is_pointed_out(gateway, home):
    write_policy(home, "handbook", "routes: {single: {thresholds: {correct: 0.8}}}")
    snapshot = gateway.parts.centre.snapshot()
    current, proposed = snapshot.policy("handbook").policy, propose(snapshot, "handbook", STRICT)
    found = await what_if(gateway.parts.decisions, HANDBOOK, current, proposed)
    assert found.notes == ["thresholds.correct is overridden by routes.single.thresholds.correct."]
