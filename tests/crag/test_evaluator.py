"""The local evaluator, with the shipped weights."""

import pytest

from cragway.config.errors import ConfigurationError
from cragway.config.settings import Settings
from cragway.crag.evaluator import FORMAT, SHIPPED, LocalEvaluator, Pair, marks
from cragway.knowledge.documents import Passage
from cragway.models.encoder import load_encoder
from cragway.models.tensors import load_tensors, save_tensors

QUESTION = "How long is a parking permit valid?"
ANSWERS = Passage("a", 0, (), ("Ask at reception. ", "A parking permit is valid for two years.\n"))
UNRELATED = Passage("b", 0, (), ("The canteen serves soup on Mondays.\n",))
PAIRS = [Pair(QUESTION, ANSWERS), Pair(QUESTION, UNRELATED)]


async def test_only_a_passage_with_promise_goes_through_every_layer():
    good, hopeless = await LocalEvaluator.load(SHIPPED, Settings().cache).grade(PAIRS)
    assert len(good.promise) == len(load_tensors(SHIPPED, FORMAT, "head.")[1]["exits"])
    assert good.confidence > 0.7 and good.answer_strip == 1
    assert len(hopeless.promise) == 1
    assert (hopeless.confidence, hopeless.link) == (0, 0)


async def test_weights_of_the_first_format_still_grade(tmp_path):
    tensors, about = load_tensors(SHIPPED, FORMAT)
    first = {k: v for k, v in tensors.items() if not k.startswith(("head.exit", "head.marks"))}
    kept = {key: about[key] for key in ("base", "base_fingerprint", "calibration")}
    save_tensors(tmp_path / "first.safetensors", first, "cragway-evaluator/1", kept)
    evaluator = LocalEvaluator.load(tmp_path / "first.safetensors", Settings().cache)
    good, poor = await evaluator.grade(PAIRS)
    assert good.confidence > 0.5 > poor.confidence and not good.promise


def test_weights_of_a_later_format_are_refused(tmp_path):
    save_tensors(tmp_path / "later.safetensors", {}, "cragway-evaluator/3", {})
    with pytest.raises(ConfigurationError, match="has the format cragway-evaluator/3"):
        LocalEvaluator.load(tmp_path / "later.safetensors", tmp_path)


def test_marks_show_the_passage_and_where_its_rows_begin():
    rows = Passage("a", 0, (), ("Site: York; Open: late\n", "Site: Hull; Open: early\n"))
    pair, settings = Pair("Is Hull open?", rows), Settings()
    tokens = load_encoder(settings.embedder, settings.cache).tokenize(*pair.texts())
    places, spans = pair.spans(tokens)
    inside, first = marks(tokens, places, pair.strips_of(spans)).T
    assert inside.nonzero()[0].tolist() == places.tolist()
    assert [rows.text[slice(*span)].strip() for span in spans[first[places] > 0]] == ["Site"] * 2
