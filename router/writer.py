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
# "不知道密码时，请联系 IT" is an answer: its opening words are about the reader.
_CONDITION = r"[^，,。]*(?:(?:时|时候|的|的话)[，,]|时[可应请须需])"
_REFUSAL = re.compile(
    r"^\W*(?:(?:i'm |i am )?sorry\W+(?:but )?|unfortunately\W+|很?抱歉\W*|对不起\W*)?(?:"
    rf"{UNKNOWN}\b|i (?:do not|don't|dont) (?:know|have (?:enough|that|this|any) information)"
    r"|i (?:cannot|can't|could not|couldn't|am unable to) (?:find|answer|tell)"
    r"|the (?:\w+ )?(?:evidence|context|documents?|passages?) (?:\w+ )?(?:does|do)(?: not|n't) "
    r"(?:say|state|mention|specify|contain|hold|provide|answer)"
    rf"|(?:我|(?!{_CONDITION}))(?:不知道|无法(?:回答|确定|找到))"
    r"|(?:提供的)?(?:证据|资料|文档)中?(?:没有|未)(?:提到|提及|说明|找到|相关))",
    re.IGNORECASE,
)
_CODE_OR_CITATION = re.compile(rf"```.*?```|`[^`\n]+`|{CITATION.pattern}", re.DOTALL)
_CLOSE_CODE = " `\n```"  # Ends whichever kind of code a draft stops in.


@dataclass(frozen=True)
class Written:
    text: str
    refused: bool = False


def _refuses(text: str, evidence: str = "") -> bool:
    """The marker counts wherever it stands, unless the documents use that word themselves."""
    marked = UNKNOWN in text.upper() and UNKNOWN not in evidence.upper()
    return marked or bool(_REFUSAL.search(text.replace("’", "'")))


def _marks(text: str) -> list[re.Match[str]]:
    """The citations. Numbers in brackets within code are none."""
    return [found for found in _CODE_OR_CITATION.finditer(text) if found[1]]


def _cites_only(marks: Sequence[re.Match[str]], count: int) -> bool:
    """It cites something, and nothing but the evidence."""
    cited = [int(n) for mark in marks for n in re.findall(r"\d+", mark[1])]
    return bool(cited) and all(1 <= n <= count for n in cited)


def _tidy(text: str) -> str:
    """【1】 and [1, 2] become [1] and [1][2]."""

    def plain(found: re.Match[str]) -> str:
        return "".join(f"[{n}]" for n in re.findall(r"\d+", found[1])) if found[1] else found[0]

    return _CODE_OR_CITATION.sub(plain, text)


async def write(
    chat: Chat, question: str, evidence: Sequence[Evidence], on_draft: Callable[[str], None] | None
) -> Written | None:
    """None if the model failed, or cited nothing, or cited evidence that does not exist."""
    shown = {item.n: f"{item.title}: {item.text}" for item in evidence}
    given = " ".join(shown.values())

    def checked(text: str) -> None:
        marks = _marks(text + _CLOSE_CODE)
        if on_draft and _cites_only(marks, len(evidence)) and not _refuses(text, given):
            on_draft(_tidy(text[: marks[-1].end()]))

    asked = prompt(ANSWER, evidence=shown, question=question)
    if (text := await chat.text(asked, checked if on_draft else None)) is None:
        return None
    if _refuses(text, given):
        return Written("", refused=True)
    if not _cites_only(_marks(text), len(evidence)):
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
