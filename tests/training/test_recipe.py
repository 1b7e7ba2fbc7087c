import shutil
from random import Random

import pytest
from support import ANSWERABLE, ROOT

from cragway.config.errors import InvalidInputError
from cragway.training.chains import chain_examples, chain_of
from cragway.training.examples import single_examples
from cragway.training.suites import find_suites

COMPANIES = ROOT / "data" / "companies"


@pytest.fixture(scope="module", params=["en-corvane-rail", "zh-lanxu-gas"])
def suite(request):
    return find_suites([COMPANIES / request.param])[0]


def test_each_question_is_seen_under_both_labels(suite):
    for question in (q for q in suite.train if q.type == "fact"):
        positive, negative = single_examples(suite, question, [], Random(0))
        assert (positive.answers, negative.answers) == (True, False)
        assert positive.pair.question == negative.pair.question
        assert positive.pair.passage.strips != negative.pair.passage.strips
        quoted = positive.pair.passage.text[slice(*positive.span)]
        assert quoted.lower().endswith(question.answers[0].split("|")[-1].strip().lower())


def test_a_near_miss_gets_a_passage_that_answers_it(suite):
    question = next(q for q in suite.train if q.would_answer[:1] not in ("", "|", "-"))
    positive, negative = single_examples(suite, question, [], Random(0))
    assert question.would_answer in positive.pair.passage.text
    assert question.would_answer not in negative.pair.passage.text


def test_a_decoy_takes_the_place_of_the_answer():
    (twins,) = find_suites([ROOT / "data" / "twins" / "staff-en"])
    for question in [q for q in twins.train if q.decoy[:1] not in ("", "|", "-")][:50]:
        positive, negative = single_examples(twins, question, [], Random(0))
        quoted = positive.pair.passage.text[slice(*positive.span)]
        assert question.answers[0].lower().startswith(quoted.lower())
        assert question.decoy in negative.pair.passage.text
        assert not negative.answers


def test_organisations_in_one_corpus_are_kept_apart():
    (chains,) = find_suites([ROOT / "data" / "chains" / "chains-en"])
    trained, held = (
        {chains.organisations[document] for q in side for document in q.gold}
        for side in (chains.train, chains.held_out)
    )
    assert held and trained.isdisjoint(held)
    question = chains.train[0]
    own = chains.passages.keys() - chains.foreign(question)
    assert set(question.gold) <= own and len({chains.organisations[d] for d in own}) == 1


def test_only_a_whole_chain_answers(suite):
    for question in (q for q in suite.train if q.type == "bridge"):
        chain = chain_of(suite, question)
        examples = list(chain_examples(suite, question, chain, [], Random(0)))
        earlier = [step for step in chain if step.place.passage != chain[-1].place.passage]
        assert [len(e.pair.facts) for e in examples if e.answers] == [len(earlier)]


def test_labels_for_a_missing_document_are_refused(tmp_path):
    (tmp_path / "corpus.jsonl").write_text('{"id": "a", "text": "Text."}')
    (tmp_path / "train.jsonl").write_text('{"question": "Why?", "gold": ["b"]}')
    with pytest.raises(InvalidInputError, match="line 1: no document has the id 'b'"):
        find_suites([tmp_path])


async def test_a_team_trains_and_selects_its_own_evaluator(cli, open_gateway, tmp_path):
    pytest.importorskip("torch", reason="needs the `train` extra")
    too_few = cli("evaluator", "train", COMPANIES / "en-alderpoint-health")
    assert "calibration needs 20" in too_few.stderr
    labels = shutil.copytree(COMPANIES / "en-corvane-rail", tmp_path / "ours") / "train.jsonl"
    labels.write_bytes(b"\n".join(labels.read_bytes().splitlines()[:149]))
    done = cli("evaluator", "train", "ours", "--out", "ours.safetensors")
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "ours.safetensors").stat().st_size < 14_000_000
    ours = await open_gateway(evaluator=tmp_path / "ours.safetensors").ask(ANSWERABLE)
    shipped = await open_gateway().ask(ANSWERABLE)
    assert "four days" in ours.answer
    assert ours.steps[0].evaluator != shipped.steps[0].evaluator
