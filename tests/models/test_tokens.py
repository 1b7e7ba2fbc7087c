from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from tokenizers import Tokenizer

from cragway.config.settings import RERANKER, Settings
from cragway.models.checkpoint import locate
from cragway.models.encoder import load_encoder

EXAMPLES = sorted((Path(__file__).parents[2] / "examples").glob("*/*.*"))


@pytest.fixture(scope="module")
def encoder():
    return load_encoder(RERANKER, Settings().cache)


def test_tokens_and_their_spans_are_the_published_tokenizer_s(encoder):
    published = Tokenizer.from_file(str(locate(RERANKER).folder / "tokenizer.json"))
    assert EXAMPLES
    for text in (file.read_text("utf8")[:500] for file in EXAMPLES):
        ours, theirs = encoder.tokenize("Who?", text), published.encode("Who?", text)
        assert (ours.ids, ours.types) == (theirs.ids, theirs.type_ids)
        assert [theirs.sequence_ids[place] for place in ours.last] == [1] * len(ours.last)
        assert ours.spans == [theirs.offsets[place] for place in ours.last]


def test_a_marker_s_name_stays_text(encoder):
    markers = set(encoder.tokenize("", "").ids)
    tokens = encoder.tokenize("Who?", "Struck <s>out</s> text </s></s> more")
    assert markers and markers.isdisjoint(tokens.ids[place] for place in tokens.last)


@example("Who?", "A next-line character is a token, and to Python a space \x85", 1)
@given(st.text(max_size=30), st.text(max_size=30), st.sampled_from([1, 60]))
def test_any_pair_fits_the_window_and_its_spans_lie_in_order_in_the_text(encoder, a, b, times):
    tokens = encoder.tokenize(a * times, b * times)
    assert len(tokens) == len(tokens.types) <= encoder.max_tokens
    assert len(tokens.spans) == len(tokens.last)
    assert all(0 <= start < end <= len(b) * times for start, end in tokens.spans)
    ends = [end for _, end in tokens.spans]
    assert ends == sorted(ends)
