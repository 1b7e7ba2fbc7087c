from datetime import date

import pytest

from cragway.knowledge.documents import Content, cut, title_of
from cragway.knowledge.editions import Editions, edition_of
from cragway.knowledge.formats.markdown import read_markdown

TODAY = date(2026, 6, 1)
DATED = {
    "travel-2022.md": "# Travel policy 2022\nText.",
    "travel-2025.md": "# Travel policy 2025\nText.",
}


def left_out(files, question="What is the cap?"):
    found = []
    for name, text in files.items():
        content: Content = read_markdown(text.encode())
        found.append(edition_of(cut(name, title_of(content, name), content), named_by_path=True))
    return Editions(filter(None, found)).not_in_force(question, TODAY) & files.keys()


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (("a.md", "# Fees\nOwner: Finance | Status: SUPERSEDED"), ("b.md", "# Charges\nText.")),
        (("a.md", "---\nstatus: archived\n---\nText."), ("b.md", "Text.")),
        (("a.md", "Text."), ("b.md", "---\nsupersedes: a.md\n---\nText.")),
        (
            ("a.md", "# Mileage Rules\nText."),
            ("b.md", "# Driving\nThis policy supersedes the Mileage Rules."),
        ),
        (
            ("old/fees.md", "# Fees\nEffective 1 May 2024."),
            ("fees.md", "# Fees\nEffective: March 3, 2025"),
        ),
        (("fees_v2.md", "# Fee policy\nText."), ("fees_v10.md", "# Fee policy\nText.")),
        (
            ("fees.md", "# Fees\nEffective 2027-01-01."),
            ("fees-2025.md", "# Fees\nEffective 2025-01-01."),
        ),
        (
            ("费用2021.md", "# 费用办法\n自2021年3月1日起施行。"),
            ("费用2024.md", "# 费用办法\n自2024年3月1日起施行。"),
        ),
        (("甲.md", "# 用车规定\n正文。"), ("乙.md", "# 出行办法\n原《用车规定》同时废止。")),
        (("甲.md", "# 用车\n编号：7｜状态：已废止"), ("乙.md", "# 出行\n正文。")),
    ],
)
def test_only_the_version_in_force_stays(old, new):
    assert left_out(dict([old, new])) == {old[0]}


@pytest.mark.parametrize(
    "files",
    [
        {
            "report-2022.md": "# Annual report 2022\nText.",
            "report-2023.md": "# Annual report 2023\nText.",
        },
        {
            "uk/leave.md": "# Leave policy\nEffective 2022-01-01.",
            "us/leave.md": "# Leave policy\nEffective 2025-01-01.",
        },
        {"api-v1.md": "# API v1\nText.", "api-v2.md": "# API v2\nText."},
        {"a.md": "# Passes\nAn expired pass is replaced at reception."},
        {"a.md": "# Register\n| Form | Status |\n|-|-|\n| F1 | Withdrawn |"},
        {
            "a.md": "# Fee rules\nText.",
            "b.md": "# Tolls\nThis policy replaces section 2 of Fee rules.",
        },
        {
            "a.md": "# Fee rules\nText.",
            "b.md": "# Tolls\nEffective 2027-01-01. This policy replaces Fee rules.",
        },
    ],
)
def test_documents_that_are_not_versions_of_each_other_all_stay(files):
    assert left_out(files) == set()


@pytest.mark.parametrize(
    ("question", "out"),
    [
        ("What was the cap in 2022?", "travel-2025.md"),
        ("What was the cap in 2023?", "travel-2025.md"),
        ("What did the old policy say?", "travel-2025.md"),
        ("What is the cap in 2026?", "travel-2022.md"),
        ("Is the cap £2022?", "travel-2022.md"),
    ],
)
def test_a_question_may_ask_for_an_old_version_but_never_gets_both(question, out):
    assert left_out(DATED, question) == {out}
