"""Answers written by the LLM. Text reaches the caller only once its citations check out."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from cragway.crag.prompts import ANSWER, DIRECT, UNKNOWN, prompt
from cragway.models.chat import Chat, Message
from cragway.router.contract import Evidence
from cragway.router.evidence import CITATION

DIRECT_TURNS = 10
OPENING_CHARS = 40  # Held back on the direct path, until it is clear that they are no refusal.
_REFUSAL = re.compile(
    rf"{UNKNOWN}|^\W*(?:(?:i'm |i am )?sorry\W+(?:but )?|unfortunately\W+|很?抱歉\W*|对不起\W*)?(?:"
    r"i (?:do not|don't|dont) (?:know|have (?:enough|that|this|any) information)"
    r"|i (?:cannot|can't|could not|couldn't|am unable to) (?:find|answer|tell)"
    r"|the (?:\w+ )?(?:evidence|context|documents?|passages?) (?:\w+ )?(?:does|do)(?: not|n't) "
    r"(?:say|state|mention|specify|contain|hold|provide|answer)"
    r"|我?不知道|我?无法(?:回答|确定|找到)|(?:提供的)?(?:证据|资料|文档)中?(?:没有|未)(?:提到|提及|说明|找到|相关))",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Written:
    text: str
    refused: bool = False


def _refuses(text: str) -> bool:
    return bool(_REFUSAL.search(text.replace("’", "'")))


def _cites_only(text: str, count: int) -> bool:
    """It cites something, and nothing but the evidence."""
    cited = [int(n) for mark in CITATION.findall(text) for n in re.findall(r"\d+", mark)]
    return bool(cited) and all(1 <= n <= count for n in cited)


def _tidy(text: str) -> str:
    """【1】 and [1, 2] become [1] and [1][2]."""
    return CITATION.sub(lambda mark: "".join(f"[{n}]" for n in re.findall(r"\d+", mark[1])), text)


async def write(
    chat: Chat, question: str, evidence: Sequence[Evidence], on_draft: Callable[[str], None] | None
) -> Written | None:
    """None if the model failed, or cited nothing, or cited evidence that does not exist."""

    def checked(text: str) -> None:
        marks = list(CITATION.finditer(text))
        if on_draft and marks and _cites_only(text, len(evidence)) and not _refuses(text):
            on_draft(_tidy(text[: marks[-1].end()]))

    shown = {item.n: f"{item.title}: {item.text}" for item in evidence}
    asked = prompt(ANSWER, evidence=shown, question=question)
    if (text := await chat.text(asked, checked if on_draft else None)) is None:
        return None
    if _refuses(text):
        return Written("", refused=True)
    if not _cites_only(text, len(evidence)):
        chat.reject()
        return None
    return Written(_tidy(text))


async def converse(
    chat: Chat, question: str, history: Sequence[Message], on_draft: Callable[[str], None] | None
) -> Written | None:
    """The direct path."""

    def opened(text: str) -> None:
        if on_draft and len(text) >= OPENING_CHARS and not _refuses(text):
            on_draft(re.sub(r"\s*</?\w{0,5}$", "", text))  # Perhaps half of a <think> tag.

    turns = [turn for turn in history if turn[0] != "system"][-DIRECT_TURNS:]
    text = await chat.text(
        [("system", DIRECT), *turns, ("user", question)], opened if on_draft else None
    )
    return None if text is None else Written(text, _refuses(text))
