"""A guard on decision quality, on the examples, which no model was trained on.

Each question is asked with its answering sentence in the documents, and again without it.
"""

import re
import shutil

from support import EXAMPLES

FACTS = {
    "How much holiday do full-timers get?": "27 days",
    "when do I lose the days I carried over": "30 June",
    "Who approves my leave?": "shift lead approves",
    "had a stomach bug, how long before I can come back": "48 hours",
    "Where do I leave my bike at Millrace?": "old flour store",
    "How soon must a mislabelled batch be reported?": "15 minutes",
    "what temperature should the fridges be": "3 °C",
    "How long do I keep a burn under the tap?": "20 minutes",
    "how much can I claim back for work shoes": "£60",
    "What day does the butter come?": "Friday",
    "一年有几天年假？": "八天",
    "没休完的年假能留几天到明年": "结转三天",
    "请假要提前多久说": "提前五天",
    "钟楼店几点关门？": "18:00",
    "办会员卡多少钱": "68元",
    "书买错了，几天内能退": "十四天",
    "员工买书打几折": "六折",
    "轮岗一次多长时间？": "六周",
}


async def test_answers_follow_the_documents_not_the_question(gateway, tmp_path):
    holed = tmp_path / "holed"
    for name in ("handbook", "shouce"):
        shutil.copytree(EXAMPLES / name, holed / name)
    answering = re.compile(rf"[^.。\n]*(?:{'|'.join(FACTS.values())})[^.。\n]*[.。]?")
    for file in holed.glob("*/*"):
        file.write_text(answering.sub("", file.read_text(encoding="utf8")), encoding="utf8")
    await gateway.ingest("holed", holed)
    whole = [await gateway.ask(question, kb=["handbook", "shouce"]) for question in FACTS]
    holes = [await gateway.ask(question, kb="holed") for question in FACTS]

    ranked = [a.confidence > b.confidence for a in whole for b in holes]
    assert sum(ranked) / len(ranked) >= 0.9
    assert sum(fact in r.answer for fact, r in zip(FACTS.values(), whole, strict=True)) >= 15
    assert sum(result.verdict == "correct" for result in holes) <= 2


async def test_a_follow_up_is_answered_for_itself(gateway):
    history = [{"role": "user", "content": "When does the staff door open at Millrace?"}]
    assert "23:00" in (await gateway.ask("and at Saltings?", kb="handbook", history=history)).answer


async def test_a_chinese_bridge_through_a_table_row(gateway):
    result = await gateway.ask("童书组所在的门店每天几点闭店？", kb="shouce")
    assert "20:30" in result.answer and result.route == "multi"


async def test_a_comparison_quotes_both_facts(gateway):
    result = await gateway.ask(
        "Which staff door opens earlier, Millrace or Candlewick?", kb="handbook"
    )
    assert "02:30" in result.answer and "04:15" in result.answer
