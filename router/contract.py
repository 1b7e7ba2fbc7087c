"""What a caller sends and gets back, through every interface."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Discriminator,
    Field,
    Tag,
    model_validator,
)
from pydantic.dataclasses import dataclass as pydantic_dataclass
from pydantic.json_schema import SkipJsonSchema

from cragway.config.policy import Route
from cragway.crag.stage import Step
from cragway.crag.verdict import Verdict
from cragway.knowledge.filters import Condition, Filter, Scalar, Scalars
from cragway.models.chat import Usage

MAX_QUESTION_CHARS = 4000
MAX_TURNS = 200
MAX_TURN_CHARS = 50_000
MAX_NAMED = 32

Outcome = Literal["answered", "partial", "abstained"]
Reason = Literal["not_found", "unsure", "needs_llm", "llm_unsure", "web_blocked", "deadline"]


def _question(text: str) -> str:
    if not text.strip():
        raise ValueError("it is empty")
    if len(text) > MAX_QUESTION_CHARS:
        raise ValueError(f"it has {len(text):,} characters; the limit is {MAX_QUESTION_CHARS:,}")
    return text.strip()


# A length constraint also makes pydantic refuse lone surrogates, which no tokenizer takes.
Text = Annotated[str, Field(min_length=0)]


def _form(given: object) -> str:
    """Choosing first keeps the other form's complaints out of an error."""
    listed = given.get("conditions") if isinstance(given, dict) else None
    full = isinstance(listed, list) and any(isinstance(one, dict | Condition) for one in listed)
    return "full" if full or isinstance(given, Filter) else "short"


AnyFilter = Annotated[
    Annotated[Filter, Tag("full")]
    | Annotated[dict[str, Scalar | Scalars], Field(max_length=32), Tag("short")],
    Discriminator(_form),
]


class Turn(BaseModel):
    role: Literal["user", "assistant", "system"]
    content: str = Field(max_length=MAX_TURN_CHARS)


class Query(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    question: Annotated[Text, AfterValidator(_question)]
    kb: Text | Annotated[list[Text], Field(min_length=1, max_length=MAX_NAMED)] | None = Field(
        None, description="One or more knowledge bases. Without it, the gateway chooses."
    )
    history: list[Turn] | None = Field(None, max_length=MAX_TURNS)
    filter: AnyFilter | None = Field(
        None, description="Metadata that a document must have; a list means any of."
    )
    web: bool = Field(
        True, description="False keeps this question off the web, whatever the policy."
    )

    @property
    def conditions(self) -> Filter | None:
        if not isinstance(self.filter, dict):
            return self.filter
        wanted = [
            Condition(key=key, operator="is", value=value) for key, value in self.filter.items()
        ]
        return Filter(conditions=wanted) if wanted else None

    @model_validator(mode="after")
    def _filter_is_sound(self) -> Self:
        """The short form meets the full one's limits, and the log's JSON can hold each value."""
        for condition in found.conditions if (found := self.conditions) else ():
            values = condition.value if isinstance(condition.value, list) else [condition.value]
            if any(isinstance(value, float) and not math.isfinite(value) for value in values):
                raise ValueError("filter: a number must be finite")
        return self

    @property
    def named(self) -> list[str]:
        return [self.kb] if isinstance(self.kb, str) else list(dict.fromkeys(self.kb or ()))


@dataclass(frozen=True)
class Strip:
    text: str
    kept: bool


@pydantic_dataclass(frozen=True)
class Evidence:
    n: int
    origin: Literal["kb", "web"]
    kb: str | None
    document: str
    title: str
    text: str
    url: str | None
    score: float
    strips: SkipJsonSchema[Annotated[tuple[Strip, ...], Field(exclude=True)]] = field(
        default=(), repr=False, compare=False
    )
    """The whole passage. What refining dropped stays out of JSON, and so out of the log."""


@dataclass(frozen=True)
class Result:
    id: str
    trace_id: str
    outcome: Outcome
    reason: Reason | None
    answer: str
    route: Route
    verdict: Verdict | None
    confidence: float | None
    evidence: list[Evidence]
    considered: list[str]
    steps: list[Step]
    policy: dict[str, str]
    usage: Usage
    degraded: list[str]


@dataclass(frozen=True)
class Draft:
    """The answer so far. It extends the previous draft, unless the LLM failed part-way."""

    text: str


Event = Step | Draft | Result
Listener = Callable[[Event], None]
