"""Metadata filters. Stores index each value as a tag, and this code says which tags match."""

import operator
from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

MAX_TAG_CHARS = 1000
SEPARATOR = "\x1f"
Scalar = Annotated[str, Field(max_length=MAX_TAG_CHARS)] | bool | int | float
# Or each wrong item would cost several errors.
Scalars = Annotated[list[Scalar], Field(fail_fast=True)]
Operator = Literal["is", "contains", "starts_with", "ends_with", "exists", "<", "<=", ">", ">="]

_TEXT: dict[str, Callable[[str, str], bool]] = {
    "is": operator.eq,
    "contains": operator.contains,
    "starts_with": str.startswith,
    "ends_with": str.endswith,
}
_ORDER = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


def as_text(value: object) -> str:
    """Values compare as text without case, so 2024 in a file matches "2024" in a request."""
    whole = isinstance(value, float) and value.is_integer()
    return (f"{value:.0f}" if whole else str(value)).strip().casefold()


def tag(key: str, value: object) -> str:
    return f"{as_text(key)}{SEPARATOR}{as_text(value)}"[:MAX_TAG_CHARS]


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def tags(metadata: Mapping[str, Any]) -> list[str]:
    return [
        tag(k, v) for k, values in metadata.items() for v in _listed(values) if v not in (None, "")
    ]


def as_number(text: str) -> float:
    """A number, or an ISO date as Unix time. Anything else compares false with everything."""
    try:
        return float(text)
    except ValueError:
        try:
            moment = datetime.fromisoformat(text.upper())
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        except ValueError:
            return float("nan")


class Condition(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    key: str = Field(max_length=MAX_TAG_CHARS)
    operator: Operator = "is"
    value: Scalar | Scalars = Field("", description="A list means any of.")
    negated: bool = Field(False, description="Passes the documents that would fail.")

    @property
    def wanted(self) -> list[str]:
        return [as_text(value) for value in _listed(self.value)]

    def matching(self, stored: Iterable[str]) -> list[str]:
        """The tags' values that meet the operator, before any negation."""
        if self.operator == "exists":
            return list(stored)
        if self.operator in _ORDER:
            ordered, bounds = _ORDER[self.operator], [as_number(value) for value in self.wanted]
            numbers = ((value, as_number(value)) for value in stored)
            return [value for value, n in numbers if any(ordered(n, bound) for bound in bounds)]
        meets, wanted = _TEXT[self.operator], self.wanted
        return [value for value in stored if any(meets(value, text) for text in wanted)]

    def matches(self, stored: str) -> bool:
        return bool(self.matching([stored]))


class Filter(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    conditions: list[Condition] = Field(min_length=1, max_length=32)
    match: Literal["all", "any"] = "all"
