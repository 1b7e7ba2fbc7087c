import pytest
from hypothesis import given
from hypothesis import strategies as st

from cragway.knowledge.documents import PASSAGE_WIDTH, Content, Heading, Paragraph, cut
from cragway.knowledge.text import GIST_WIDTH, gist, sentences, shorten, terms, unwrap, width

prose = st.text('ab AB.!?"，。！”中文1\n', max_size=400)


@pytest.mark.parametrize(
    "pieces",
    [
        ["Ask Dr. Okafor. ", "It costs £3.50, e.g. on Mondays. ", "See no. 4 first."],
        ['He said "stop." ', "Is it late? ", "No. ", "Go on."],
        ["年假为1.5天。", "他说：“可以。”", "真的吗？！", "是的"],
        ["1. Open the app. ", "Then sign in."],
    ],
)
def test_sentences(pieces):
    assert sentences("".join(pieces)) == pieces


@given(prose)
def test_sentences_lose_nothing(text):
    assert "".join(sentences(text)) == text


@given(prose, st.integers(3, 50))
def test_shortened_pieces_fit_and_lose_nothing(text, limit):
    pieces = list(shorten(text, limit))
    assert "".join(pieces) == text
    assert all(0 < width(piece) <= limit for piece in pieces)


@given(st.lists(prose, max_size=20))
def test_passages_are_bounded_and_lose_nothing(paragraphs):
    passages = cut("a", "", Content([Paragraph(text) for text in paragraphs]))
    assert "".join("".join(p.text.split()) for p in passages) == "".join(
        "".join(paragraphs).split()
    )
    assert all(0 < width(passage.text) <= PASSAGE_WIDTH * 1.2 for passage in passages)


def test_passages_keep_their_heading_path():
    blocks = [Heading(1, "Leave"), Heading(2, "Sick"), Heading(3, "Pay"), Paragraph("Full pay.")]
    blocks += [Heading(2, "Closed on Fridays"), Heading(2, "Annual"), Paragraph("27 days.")]
    assert [(p.title, p.text) for p in cut("a", "Leave", Content(blocks))] == [
        ("Leave > Sick > Pay", "Full pay."),
        ("Leave > Closed on Fridays", "Closed on Fridays"),
        ("Leave > Annual", "27 days."),
    ]


def test_terms_stem_english_and_pair_chinese():
    assert terms("The Cafés are CLOSING") == terms("cafe closed")
    assert {"年假", "vpn"} <= set(terms("请问ＶＰＮ的年假"))


def test_wrapped_chinese_lines_join_without_a_space():
    assert unwrap("年\n假 two\nwords") == "年假 two words"


@pytest.mark.parametrize("before", [0, 20, 40])
def test_the_gist_of_a_long_message_holds_its_question(before):
    filler = "We had a long day at the site. "
    message = f"{filler * before}Who signs off overtime? {filler * (40 - before)}Thanks."
    assert "Who signs off overtime?" in gist(message) and gist(message).endswith("Thanks.")


def test_earlier_questions_do_not_crowd_out_a_follow_up():
    earlier = "What does a parking permit cost at the northern site? " * 12
    assert gist(f"And for vans. (earlier: {earlier})").startswith("And for vans.")


@given(st.text("ab 假。.?", max_size=900))
def test_a_gist_is_bounded_and_a_short_message_is_its_own(message):
    assert width(gist(message)) <= GIST_WIDTH
    assert gist(message) == message or width(message) > GIST_WIDTH
