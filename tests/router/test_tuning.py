from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import openpyxl
import pytest
from support import ANSWERABLE, EXAMPLES, UNANSWERABLE, write_policy

from cragway.config.edits import set_values
from cragway.config.errors import InvalidInputError
from cragway.router import Evidence, Query
from cragway.router.decisions import samples
from cragway.router.decisions.labels import Label, holds, read_labels
from cragway.router.decisions.record import Feedback
from cragway.router.decisions.rehearsal import Bars, Outcomes, Rehearsal
from cragway.router.decisions.tuning import Goal, tally, tune

LABELS = read_labels(EXAMPLES / "handbook-labels.jsonl")
FIXED = Bars((0.7, 0.3), (0.7, 0.3))


class Drawn:
    """Questions of one attempt each, with calibrated confidences unless `noise` is added."""

    evaluator = "drawn"

    def __init__(self, single, multi=0, noise=0):
        random = np.random.default_rng(0)
        self.confidence = random.beta(0.4, 0.3, single + multi)
        self.answerable = random.random(single + multi) < self.confidence - noise
        self.multi = np.arange(single + multi) >= single

    async def starting_on(self, route, bars):
        return self.multi == (route == "multi")

    async def under(self, bars):
        correct, incorrect = np.where(self.multi[:, None], bars.multi, bars.single).T
        right = self.answerable & (self.confidence >= incorrect)
        return Outcomes(self.confidence >= correct, self.confidence < incorrect, right, ~right)


async def test_both_limits_hold_on_unseen_questions():
    drawn = Drawn(20_000, 20_000)
    labelled = np.arange(40_000) % 40 == 0
    found = await tune(drawn, FIXED, Goal(0.1, 0.05), labelled)
    assert found.supported and list(found.thresholds) == ["single", "multi"]
    assert all(route.error_bound <= 0.1 and route.incorrect for route in found.routes.values())
    unseen = await tally(drawn, found.bars(FIXED), ~labelled)
    assert 0.02 < unseen.errors / unseen.correct < 0.1
    assert 0 < unseen.lost / unseen.answerable < 0.05


async def test_a_route_short_of_labels_keeps_its_thresholds():
    found = await tune(Drawn(500, 10), FIXED, Goal(0.15))
    assert found.supported and found.bars(FIXED).multi == FIXED.multi
    assert found.routes["multi"].status == "too_few_labels"
    assert found.routes["multi"].labels_needed > 10
    assert not any("multi" in path for path in found.changes())


@pytest.mark.parametrize(
    ("drawn", "status"),
    [
        (Drawn(0), "too_few_labels"),
        (Drawn(30), "too_few_labels"),
        (Drawn(900, 0, 0.3), "error_too_high"),
    ],
)
async def test_labels_that_do_not_support_the_limit(drawn, status):
    found = await tune(drawn, FIXED, Goal(0.1))
    assert (found.supported, found.changes(), found.after) == (False, {}, found.before)
    assert found.routes["single"].status == status
    assert status != "too_few_labels" or found.routes["single"].labels_needed >= 42


async def test_a_rehearsal_is_what_the_engine_does_with_nothing_graded_twice(
    open_gateway, home, llm, monkeypatch
):
    labels = LABELS[:5] + [label for label in LABELS if label.route == "multi"][:3]
    parts = open_gateway(llm=llm.settings).parts
    evaluator, graded = await parts.evaluator(), []
    grade = evaluator.grade
    monkeypatch.setattr(evaluator, "grade", lambda pairs: graded.extend(pairs) or grade(pairs))
    cases = [("handbook", label) for label in labels]
    rehearsal = await Rehearsal.prepare(parts, parts.centre.snapshot(), cases)
    await tune(rehearsal, FIXED, Goal(0.5))
    assert len(graded) == len(set(graded)) > 0
    assert llm.calls == [] and not (home / "decisions").exists()
    real = open_gateway()
    for bars in (Bars((0.985, 0.02), (0.25, 0.25)), Bars((0.33, 0.3), (0.999, 0.6))):
        await set_values(real.parts.centre.source, "handbook", bars.layer())
        results = [await real.ask(label.query.question, kb="handbook") for label in labels]
        found = await rehearsal.under(bars)
        assert list(found.correct) == [result.verdict == "correct" for result in results]
        assert list(found.abstained) == [result.outcome == "abstained" for result in results]
        assert list(found.right) == list(map(Label.borne_out, labels, results))


async def test_thresholds_tuned_with_another_evaluator_are_flagged_until_replaced(gateway, home):
    tuned = "thresholds: {correct: 0.5}, tuned: {correct: 0.5, evaluator: 'local:old'}"
    write_policy(home, "handbook", f"routes: {{single: {{{tuned}}}}}")
    assert (await gateway.ask(ANSWERABLE, kb="handbook")).degraded == ["tuning:handbook"]
    centre = gateway.parts.centre
    await set_values(centre.source, "handbook", {"routes.single.thresholds.correct": 0.6})
    record = centre.snapshot().policy("handbook").policy.routes.single.tuned
    assert set(record.model_dump().values()) == {None}
    assert (await gateway.ask(ANSWERABLE, kb="handbook")).degraded == []


async def test_feedback_as_labels(gateway):
    log = gateway.parts.decisions
    answered, other = [await gateway.ask(q, kb="handbook") for q in (ANSWERABLE, UNANSWERABLE)]
    await log.label_from_queue("handbook", answered.id, Feedback(supported=True), "admin")
    await log.volunteer(answered.id, Feedback(answerable=False), "user")
    await log.volunteer(other.id, Feedback(answerable=True), "user")
    random = await samples.from_log(log, "handbook", volunteered=False)
    assert [label.borne_out(answered) for label in random.labels] == [True]
    mixed = await samples.from_log(log, "handbook", volunteered=True)
    assert [label.borne_out(answered) for label in mixed.labels] == [None, True]
    assert "no random sample" in mixed.warnings[0]


@pytest.mark.parametrize(
    ("label", "expected"),
    [
        ({"answerable": False, "answers": ("four days",)}, False),
        ({"answers": ("FOUR  days", "x")}, True),
        ({"answers": ("five days",), "gold": ("a.md",)}, False),
        ({"answers": ("yes",), "gold": ("a.md", "b.md")}, True),
        ({"gold": ("a.md", "b.md"), "route": "multi"}, False),
        ({"gold": ("a.md",), "seen": ("a.md", "Leave", False)}, False),
    ],
)
def test_what_counts_as_an_error(label, expected):
    evidence = [Evidence(1, "kb", "hr", "a.md", "Leave", "Up to four days.", None, 0.9)]
    result = SimpleNamespace(evidence=evidence, confidence=0.9)
    assert replace(Label(Query(question="?"), True), **label).borne_out(result) is expected


def test_a_number_is_not_found_inside_another():
    assert holds("最多借 １４ 天。", "14天") and holds("It is 4.", "4")
    assert not any(holds(text, "4") for text in ("14", "40", "4.5", "1,4"))
    assert holds("Not fourteen days but four days.", "Four days") and holds("最多借四天", "四天")
    assert not any(holds(text, "four") for text in ("fourteen", "twenty-four", "fourth"))
    assert not any([holds("十四天", "四天"), holds("written", "ten"), holds("sixty-two", "sixty")])


def test_label_files_as_people_save_them(tmp_path):
    rows = [["Question", "Answer", "Answerable"], ["几天？", "4 | 四", ""], ["Who?", "", "No"]]
    (tmp_path / "a.csv").write_text("\r\n".join(map(";".join, rows)), encoding="utf-8-sig")
    book = openpyxl.Workbook()
    for row in [["Our tests"], *rows[:2], ["Who?", None, False]]:
        book.active.append(row)
    book.save(tmp_path / "a.xlsx")
    for name in ("a.csv", "a.xlsx"):
        found = [(label.answerable, label.answers) for label in read_labels(tmp_path / name)]
        assert found == [(True, ("4", "四")), (False, ())]
    (tmp_path / "b.jsonl").write_text('{"question": "When?", "answers": [1984]}\n' * 50)
    sample = samples.from_file(tmp_path / "b.jsonl")
    assert [label.answers for label in sample.labels] == [("1984",)]
    assert sample.warnings[0] == "Repeated questions, left out: 49."


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no questions"),
        ('{"question": "Why?"}', "line 1: it has no label"),
        ('{"answerable": true}', "line 1: question"),
        ('\n{"question": "Why?", "answerable": "maybe"}', "line 2: answerable"),
        ('{"question": "Why?", "answers": {"a": 1}}', "line 1: answers"),
    ],
)
def test_a_bad_label_file_is_named(tmp_path, text, message):
    (tmp_path / "a.jsonl").write_text(text)
    with pytest.raises(InvalidInputError, match=f"a.jsonl: .*{message}"):
        read_labels(tmp_path / "a.jsonl")
