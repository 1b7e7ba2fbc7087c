"""The LLM judge: one call settles what the local evaluator is unsure of."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator

from cragway.crag.evaluator import Grade
from cragway.crag.prompts import JUDGE, prompt
from cragway.crag.refine import EVIDENCE_ROOM, choose, recompose
from cragway.models.chat import Chat

SURELY_SHOWN, MOST_SHOWN = 2, 4  # Past the first two, only passages with some chance.
SOME_CHANCE = 0.15
CONFIDENCE = {"yes": 0.95, "partly": 0.5, "no": 0.05}  # Stated values, not calibrated ones.


def shown_strips(grade: Grade) -> set[int]:
    """A short passage whole; of a long one, as much as fits, the likeliest strips first."""
    return choose(grade.passage, grade.answer_shares, 0, EVIDENCE_ROOM)


class _Reply(BaseModel):
    grade: Annotated[Literal["yes", "partly", "no"], BeforeValidator(lambda v: str(v).lower())]
    passages: list[int] = []
    query: str | None = None


@dataclass(frozen=True)
class Ruling:
    grades: list[Grade]
    query: str
    """A better search. It has seen passages, so it never goes to the web."""


@dataclass(frozen=True)
class Judge:
    chat: Chat
    identity: str
    criteria: str

    async def rule(self, grades: Sequence[Grade], known: Sequence[str]) -> Ruling | None:
        """`grades` come best first. None if the judge failed, which is no verdict."""
        shown = {
            n: grade.pair.lead + recompose(grade.passage, shown_strips(grade))
            for n, grade in enumerate(grades[:MOST_SHOWN], 1)
            if n <= SURELY_SHOWN or grade.confidence >= SOME_CHANCE
        }
        question = grades[0].pair.question
        asked = prompt(
            JUDGE, question=question, criteria=self.criteria, known=known, passages=shown
        )
        if (reply := await self.chat.json(asked, _Reply)) is None:
            return None
        if reply.grade != "no" and not set(reply.passages) <= shown.keys():
            self.chat.reject()
            return None
        named = reply.passages or [1]
        ruled = [
            replace(
                grade,
                confidence=CONFIDENCE[reply.grade if n in named else "no"],
                evaluator=self.identity,
            )
            # One that the judge did not see must not outrank its ruling on better ones.
            if n in shown or grade.confidence > CONFIDENCE["no"]
            else grade
            for n, grade in enumerate(grades, 1)
        ]
        return Ruling(ruled, (reply.query or "").strip())
