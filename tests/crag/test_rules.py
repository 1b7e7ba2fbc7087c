"""The corrective stage's pure functions."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cragway.config.policy import Thresholds, Web
from cragway.crag import rows
from cragway.crag.privacy import is_allowed, is_private
from cragway.crag.refine import choose, recompose
from cragway.crag.rewrite import Rewriter
from cragway.crag.verdict import VERDICTS, verdict
from cragway.knowledge.documents import Passage

probability = st.floats(0, 1)


def passage(*strips):
    return Passage("a", 0, (), strips)


def test_the_thresholds_belong_to_the_better_verdict():
    assert [verdict(c, Thresholds()) for c in (0.2999, 0.3, 0.6999, 0.7)] == [
        "incorrect",
        "ambiguous",
        "ambiguous",
        "correct",
    ]


@given(st.lists(probability, min_size=2, max_size=2), st.lists(probability, min_size=2, max_size=2))
def test_more_confidence_never_gives_a_worse_verdict(confidences, limits):
    thresholds = Thresholds(incorrect=min(limits), correct=max(limits))
    low, high = (VERDICTS.index(verdict(c, thresholds)) for c in sorted(confidences))
    assert low <= high


@given(st.lists(probability, min_size=1, max_size=9))
def test_refining_keeps_the_best_strip_and_the_document_order(shares):
    whole = passage(*(f"S{index}. " for index in range(len(shares))))
    kept = recompose(whole, choose(whole, shares, 0.3, 16)).replace("… ", "").split()
    assert kept == sorted(kept) and len(kept) <= 4
    assert f"S{shares.index(max(shares))}." in kept


def test_refining_marks_gaps_and_keeps_what_a_strip_leans_on():
    whole = passage(
        "Intro. ", "Filler. ", "Bring a pass. ", "It costs £5. ", "But not on Sundays. ", "End."
    )
    kept = choose(whole, [0.2, 0, 0, 0.8, 0, 0], 0.1, 500)
    assert recompose(whole, kept) == "Intro. … Bring a pass. It costs £5. But not on Sundays."


async def test_follow_ups_lean_on_the_users_turns_only():
    history = [("user", "What does a parking permit cost?"), ("assistant", "SECRET")]
    follow_up = await Rewriter("When does it expire?", history, None).condense()
    assert "parking permit" in follow_up and "SECRET" not in follow_up
    new_topic = "How many days of annual leave do new starters get?"
    assert await Rewriter(new_topic, history, None).condense() == new_topic


@pytest.mark.parametrize(
    "text",
    [
        "mail ana@example.com",
        "ａｎａ＠ｅｘａｍｐｌｅ．ｃｏｍ",
        "call +44 (20) 7946-0958",
        "手机13800138000欠费",
        "card 4111 1111 1111 1111",
        "ssn 078–05–1120",
        "身份证11010519491231002X",
        "NI number QQ 12 34 56 C",
        "my password is hunter2",
        "密码是abcd",
        "why is sk-proj-abcdefgh rejected",
        "decode 9f86d081884c7d659a2feaa0c55ad015",
        "status of project  BLUE\u200b-heron",
    ],
)
def test_private_questions(text):
    assert is_private(text, ["Blue Heron"])


@pytest.mark.parametrize(
    "text",
    [
        "Who won in 2023-2024?",
        "rate on 2025-03-01",
        "How do I reset a password?",
        "ISO 27001 scope",
        "密码是多少位",
    ],
)
def test_ordinary_questions(text):
    assert not is_private(text, ["Blue Heron"])


@pytest.mark.parametrize(
    ("url", "allowed"),
    [
        ("https://example.com/a", True),
        ("http://Docs.EXAMPLE.com.:8080/", True),
        ("https://forum.example.com/", False),
        ("https://notexample.com/", False),
        ("https://example.com.example.org/", False),
        ("https://example.org\\@example.com/", False),
        ("javascript://example.com/%0Aalert(1)", False),
        ("https://[bad", False),
    ],
)
def test_domain_lists(url, allowed):
    policies = [Web(allow_domains=["example.com"]), Web(deny_domains=["*.Forum.example.com"])]
    assert is_allowed(url, policies) is allowed


TEAMS = passage(
    "Team: Rye; Site: Millrace; Job: Bakes the loaves\n",
    "Team: Wholesale; Site: Saltings; Job: Packs the crates\n",
    "Team: Night Vans; Site: Saltings; Job: Drives\n",
)


def test_a_rows_own_words_outweigh_a_share_that_is_one_row_off():
    shares = np.array([0.1, 0.9, 0], np.float32)
    assert rows.focus(shares, TEAMS, "Who bakes loaves?").argmax() == 0
    assert rows.focus(shares, TEAMS, "Who is there?").argmax() == 1


def test_a_row_is_named_by_a_value_that_it_alone_has():
    assert rows.named(TEAMS, "Where do night vans park?") == [(2, "Saltings")]
    assert rows.named(TEAMS, "Is Saltings open to wholesalers?") == []
