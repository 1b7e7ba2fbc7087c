"""Rewriting a question: by the LLM if there is one that works, else from the user's own words."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import BaseModel, Field

from cragway.crag import prompts
from cragway.knowledge.text import gist, is_chinese, keywords, shorten, terms
from cragway.models.chat import Chat, Message

CONTEXT_WIDTH = 240
CONTEXT_TURNS = 3
LLM_TURNS = 6
LLM_TURN_CHARS = 1000

_LEANS_BACK = re.compile(
    r"^\W*(?:and|but|so|or|also|then|what if|what about|how about|same for|even if|yes|no"
    r"|ok(?:ay)?)\b"
    r"|\b(?:it|its|they|them|their|that|this|those|these|ones?|he|she|his|her|instead|else|too)\b"
    r"|^\W*(?:那|还有|如果|要是)|呢\W*$|[它他她]|这[个些种样项]|那[个些种样边里]|上述|刚才",
    re.IGNORECASE,
)
_COURTESY = re.compile(
    r"\b(?:hi|hello|hey|hiya|good (?:morning|afternoon|evening)|please|pls|thanks?(?: you)?|sorry"
    r"|quick (?:one|question)|just wondering|(?:can|could) you tell me|do you know|i was wondering"
    r"|i(?: would|'d) like to know|any idea)\b[\s,!.:]*"
    r"|(?:你好|您好|[早晚]上好|下午好|请问一?下?|想?问一?下|麻烦|辛苦|谢谢|打扰一?下|请教一?下)[呀啊，,！!。：]*",
    re.IGNORECASE,
)


def leans_on_context(question: str) -> bool:
    """A pronoun, a conjunction or too few words of its own: it may be a follow-up."""
    few = 12 if is_chinese(question) else 3
    return bool(_LEANS_BACK.search(question)) or len(terms(question)) <= few


def with_context(question: str, earlier: Sequence[str]) -> str:
    """The question, then the user's turns back to the last one that could stand alone."""
    turns: list[str] = []
    for turn in reversed([turn for turn in earlier if terms(turn)][-CONTEXT_TURNS:]):
        turns.insert(0, next(shorten(" ".join(turn.split()), CONTEXT_WIDTH)))
        if not leans_on_context(turn):
            break
    return f"{question} (earlier: {' '.join(turns)})" if turns else question


def plain(question: str) -> str:
    """Without greetings and preamble, which pull the search away from the subject."""
    return " ".join(_COURTESY.sub(" ", question).split()) or question


class _Query(BaseModel):
    query: str = Field(pattern=r"\w", max_length=1000)


@dataclass(frozen=True)
class Rewriter:
    question: str
    history: Sequence[Message]
    chat: Chat | None

    @property
    def earlier(self) -> list[str]:
        return [text for role, text in self.history if role == "user"]

    async def condense(self) -> str:
        """The question in a form that stands alone."""
        if not self.earlier:
            return self.question
        turns = [(role, text[:LLM_TURN_CHARS]) for role, text in self.history[-LLM_TURNS:]]
        written = await self._ask(prompts.CONDENSE, conversation=turns, question=self.question)
        leans = leans_on_context(self.question)
        return written or (with_context(self.question, self.earlier) if leans else self.question)

    async def rewrite(self, query: str) -> str:
        if written := await self._ask(prompts.REWRITE, question=query):
            return written
        context = [] if query != self.question else self.earlier[-1:]
        # The final stop makes it a statement, as the passages are, and so a new query to embed.
        return " ".join(keywords(plain(" ".join(map(gist, [query, *context]))))) + "."

    def own_turns(self) -> list[str]:
        """The question, after the user's earlier turns that it needs."""
        turns = self.earlier[-CONTEXT_TURNS:] if leans_on_context(self.question) else []
        return [*turns, self.question]

    async def for_web(self) -> str:
        """It sees the user's turns alone: no passage, and no earlier answer."""
        turns = self.own_turns()
        written = await self._ask(prompts.WEB_QUERY, questions=turns)
        return written or plain(" ".join(reversed(turns[-2:])))

    async def _ask(self, instructions: str, **data: object) -> str:
        reply = self.chat and await self.chat.json(prompts.prompt(instructions, **data), _Query)
        return reply.query.strip() if reply else ""
