"""Labelled questions, from a file or from feedback, and whether a result bears its label out."""

import math
import re
import unicodedata
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import AliasChoices, BaseModel, BeforeValidator, Field, ValidationError
from pydantic_core import from_json

from cragway.config.errors import InvalidInputError, describe
from cragway.config.files import naming
from cragway.config.policy import Route
from cragway.knowledge.formats.labels import label_rows
from cragway.router.contract import Evidence, Query, Result
from cragway.router.decisions.record import Decision, Feedback

MAX_LABELS = 20_000
LONGEST_QUOTE = 80  # A longer answer is taken for a paraphrase, which no passage would hold.
_YES_NO = {"yes": True, "no": False, "是": True, "否": False}
_NUMERALS = "零〇一二两三四五六七八九十百千万"
_UNITS = "one|two|three|four|five|six|seven|eight|nine"
_TENS = "twenty|thirty|forty|fifty|sixty|seventy|eighty|ninety"
# A number, in figures or in words. A quote may not begin or end inside one.
_NUMBER = re.compile(
    rf"\d+(?:[.,]\d+)*|[{_NUMERALS}]+"
    rf"|\b(?:(?:{_TENS})(?:[- ](?:{_UNITS}))?|(?:four|six|seven|eigh|nine)teen)\b"
)
_NUMBER_WORD = re.compile(rf"(?:{_UNITS}|ten)\b")


@dataclass(frozen=True)
class Label:
    query: Query
    """It names no knowledge base."""
    answerable: bool
    answers: tuple[str, ...] = ()
    gold: tuple[str, ...] = ()
    route: Route | None = None
    seen: tuple[str, str, bool] | None = None
    """The document and title of the passage that a person saw, and whether it answered."""
    trusted: bool = True
    """Whether evidence that cannot be checked counts as right."""

    @property
    def quotes(self) -> list[str]:
        short = all(len(answer) <= LONGEST_QUOTE for answer in self.answers)
        return [a for a in self.answers if short and a.casefold() not in _YES_NO]

    def borne_out(self, result: Result) -> bool | None:
        """Whether the evidence holds the answer. None if the label gives no way to tell."""
        if not (self.answerable and result.evidence):
            return False
        lead = _lead(result.evidence, result.confidence)
        if self.seen and self.seen[:2] == (lead.document, lead.title):
            return self.seen[2]
        if quotes := self.quotes:
            return any(holds(f"{e.title}\n{e.text}", q) for e in result.evidence for q in quotes)
        if self.gold:
            given = {item.document for item in result.evidence}
            return (all if self.route == "multi" else any)(gold in given for gold in self.gold)
        return True if self.trusted else None


def _lead(evidence: list[Evidence], confidence: float | None) -> Evidence:
    """The passage that the verdict is about. The links of a chain come before it."""
    return next((item for item in evidence if item.score == confidence), evidence[-1])


def holds(text: str, answer: str) -> bool:
    """Whatever the case, width and spacing; but 4 is not in 14 or 4.5, nor four in fourteen."""
    text, answer = (unicodedata.normalize("NFKC", each).casefold() for each in (text, answer))
    inside = {at for n in _NUMBER.finditer(text) for at in range(n.start() + 1, n.end())}
    quote = r"\s*".join(map(re.escape, "".join(answer.split())))
    if _NUMBER_WORD.match(answer):  # Ten is not in "written", nor in "tenant".
        quote = rf"(?<![a-z]){quote}" + ("(?![a-z])" if _NUMBER_WORD.fullmatch(answer) else "")
    return any(inside.isdisjoint(found.span(1)) for found in re.finditer(f"(?=({quote}))", text))


def _listed(cell: Any) -> Any:
    """A cell holds a JSON list, or values on separate lines or between bars."""
    if isinstance(cell, str) and cell.startswith("["):
        with suppress(ValueError):
            return from_json(cell)
    return re.split(r"[|\n]", cell) if isinstance(cell, str) else cell


def _texts(cell: Any) -> Any:
    values = listed if isinstance(listed := _listed(cell), list) else [listed]
    # Data frames save 5 as 5.0, which no passage would hold.
    values = [int(v) if isinstance(v, float) and v.is_integer() else v for v in values]
    texts = (str(v).strip() if isinstance(v, str | int | float) else v for v in values)
    return [text for text in texts if text != ""]


def _word(cell: Any) -> Any:
    if not isinstance(cell, str):
        return cell
    word = unicodedata.normalize("NFKC", cell).casefold().rstrip(".。")
    return _YES_NO.get(word, word)


_Texts = Annotated[tuple[str, ...], BeforeValidator(_texts)]
_ANSWERS, _GOLD = ("answers", "answer"), ("gold", "documents", "document")


class _Row(BaseModel):
    answerable: Annotated[bool | None, BeforeValidator(_word)] = None
    answers: _Texts = Field((), validation_alias=AliasChoices(*_ANSWERS))
    gold: _Texts = Field((), validation_alias=AliasChoices(*_GOLD))
    route: Annotated[Route | None, BeforeValidator(_word)] = None


def _blank(cell: Any) -> bool:
    """A data frame's empty cell is NaN."""
    return cell in ("", None) or (isinstance(cell, float) and math.isnan(cell))


def _label(cells: dict[str, Any]) -> Label:
    stripped = {name: c.strip() if isinstance(c, str) else c for name, c in cells.items()}
    filled = {name: cell for name, cell in stripped.items() if not _blank(cell)}
    try:
        row = _Row.model_validate(filled)
        history = _listed(filled.get("history"))
        query = Query.model_validate({"question": filled.get("question", ""), "history": history})
    except ValidationError as error:
        raise InvalidInputError(describe(error.errors())) from None
    if row.route == "direct":
        return Label(query, False, route="direct")
    if row.answerable is None and not cells.keys() & {*_ANSWERS, *_GOLD}:
        raise InvalidInputError("it has no label; give answerable, answers or gold")
    answerable = bool(row.answers or row.gold) if row.answerable is None else row.answerable
    return Label(query, answerable, row.answers, row.gold, row.route)


def read_labels(file: Path) -> list[Label]:
    labels: list[Label] = []
    with naming(file):
        for line, cells in label_rows(file, ["question"]):
            if len(labels) == MAX_LABELS:
                raise InvalidInputError(f"over the limit of {MAX_LABELS:,} questions")
            with naming(f"line {line}"):
                labels.append(_label(cells))
        if not labels:
            raise InvalidInputError("it holds no questions")
    return labels


def label_of(decision: Decision, feedback: Feedback) -> Label:
    """What nobody confirmed counts against the thresholds."""
    detail, seen = decision.detail, None
    if detail.evidence and feedback.supported is not None:
        lead = _lead(detail.evidence, decision.trail.confidence)
        seen = (lead.document, lead.title, feedback.supported) if lead.origin == "kb" else None
    answerable = feedback.answerable
    if answerable is None:
        answerable = bool((seen and seen[2]) or feedback.answers or feedback.gold)
    # A long follow-up in its context may be over the limit that its question was within.
    query = Query.model_construct(question=detail.question or "", filter=detail.filter)
    answers, gold = tuple(feedback.answers), tuple(feedback.gold)
    return Label(query, answerable, answers, gold, seen=seen, trusted=False)
