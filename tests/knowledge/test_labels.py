"""Label files that would be misread without a word."""

import pytest

from cragway.config.errors import InvalidInputError
from cragway.router.decisions.labels import read_labels


@pytest.fixture
def read(tmp_path):
    def labels(name, text):
        (tmp_path / name).write_text(text, encoding="utf8")
        return [(row.answerable, row.answers, row.route) for row in read_labels(tmp_path / name)]

    return labels


def test_numbers_and_blanks_from_a_data_frame(read):
    text = '{"question": "Days?", "answer": 5.0}\n{"question": "Who?", "answer": NaN}'
    assert read("a.jsonl", text) == [(True, ("5",), None), (False, (), None)]


def test_words_as_they_are_typed(read):
    assert read("a.csv", "question,answerable,route\nWho?,Yes.,ｓｉｎｇｌｅ") == [
        (True, (), "single")
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("question,answer\nWho?,Ann\nCap?,1,200", "line 3 has more cells than the header"),
        ("question,answer,Answer\nWho?,Ann,", "line 1 has two columns named 'answer'"),
    ],
)
def test_an_ambiguous_table_is_refused(read, text, cause):
    with pytest.raises(InvalidInputError, match=cause):
        read("a.csv", text)
