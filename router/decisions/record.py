"""What the log keeps of a request, and the labels that people add."""

from dataclasses import dataclass, field
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from cragway.config.policy import Route
from cragway.crag.stage import Step
from cragway.crag.verdict import Verdict
from cragway.knowledge.filters import Filter
from cragway.models.chat import Usage
from cragway.router.contract import Evidence, Outcome, Reason

FORMAT = 1

Origin = Literal["queue", "volunteered"]
_Texts = Annotated[
    list[Annotated[str, Field(pattern=r"\S", max_length=1000)]], Field(max_length=20)
]


@dataclass(frozen=True)
class Trail:
    """The part that charts and replay read in bulk. It holds no text."""

    id: str
    time: float
    routes: tuple[Route, ...]
    """Two, if the question escalated."""
    outcome: Outcome
    reason: Reason | None
    verdict: Verdict | None
    confidence: float | None
    """None if nothing was graded."""
    thresholds: tuple[float, float] | None = None
    """The `correct` and `incorrect` that the confidence was held against."""
    evaluator: str = ""
    lead: str | None = None
    """The knowledge base whose thresholds those were, if they were one's."""
    shared: bool = False
    """The request covered several knowledge bases."""
    earlier: tuple[tuple[float, int], ...] = ()
    """The confidence and hop of each attempt at the whole question that was not correct."""
    own: float | None = None
    """The confidence before any web search."""
    web: Literal["closed", "open", "searched"] = "closed"
    """Open: only the verdict or the policy's mode kept the question off the web."""
    judge: Literal["absent", "idle", "ruled"] = "absent"


@dataclass(frozen=True)
class Detail:
    """Where a policy keeps text out, `question` is None and no other field holds any."""

    trace_id: str
    searched: list[str]
    covered: list[str]
    """Every knowledge base that the question could have been meant for."""
    policy: dict[str, str]
    steps: list[Step]
    usage: Usage
    degraded: list[str]
    gap: bool
    """The documents did not answer it, and no outage was to blame."""
    question: str | None = None
    """A follow-up is kept in the form that stands alone."""
    filter: Filter | None = None
    answer: str = ""
    evidence: list[Evidence] = field(default_factory=list)
    nearest: str | None = None
    """The document that came closest."""
    filter_left_out: bool = False
    """It was too long to keep."""


class Feedback(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    supported: bool | None = Field(None, description="The evidence given answers the question.")
    answerable: bool | None = Field(None, description="The documents hold the answer.")
    answers: _Texts = Field([], description="The answer, in the documents' own words.")
    gold: _Texts = Field([], description="The ids of the documents that hold it.")

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if self.supported is None and self.answerable is None and not self.answers + self.gold:
            raise ValueError("give supported, answerable, answers or gold")
        if self.answerable is False and self.answers + self.gold:
            raise ValueError("a question that is not answerable has no answers or gold")
        return self


@dataclass(frozen=True)
class Remark:
    feedback: Feedback
    who: str
    time: float


@dataclass(frozen=True)
class Decision:
    trail: Trail
    detail: Detail
    queue: Remark | None = None
    volunteered: Remark | None = None

    @property
    def labellable(self) -> bool:
        """Tuning can ask it again, of the one knowledge base that its label is about."""
        whole = self.detail.question and not self.detail.filter_left_out
        return bool(whole and self.trail.verdict and not self.trail.shared)
