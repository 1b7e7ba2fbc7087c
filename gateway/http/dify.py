"""Dify's External Knowledge API."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter
from pydantic import BaseModel, Field, ValidationError, field_validator

from cragway.config.errors import InvalidInputError, describe
from cragway.gateway.http.context import Asker, Gateway, require_kb
from cragway.gateway.http.errors import DIFY_PATH
from cragway.knowledge.filters import Filter, Operator, Scalar, Scalars
from cragway.router import Evidence, Result

router = APIRouter(tags=["Dify"])

OPERATORS: dict[str, Operator] = {
    "contains": "contains",
    "start with": "starts_with",
    "end with": "ends_with",
    "is": "is",
    "in": "is",
    "=": "is",
    "not empty": "exists",
    ">": ">",
    "<": "<",
    "≥": ">=",
    "≤": "<=",
    "before": "<",
    "after": ">",
}
OPPOSITES = {
    "not contains": "contains",
    "is not": "is",
    "not in": "in",
    "≠": "=",
    "empty": "not empty",
}


class Comparison(BaseModel):
    name: str | list[str] = Field(min_length=1, description="Older versions of Dify send a list.")
    comparison_operator: str
    value: Scalar | Scalars | None = None

    @field_validator("comparison_operator")
    @classmethod
    def _known(cls, name: str) -> str:
        if OPPOSITES.get(name, name) not in OPERATORS:
            raise ValueError(f"use one of: {', '.join([*OPERATORS, *OPPOSITES])}")
        return name

    def conditions(self) -> list[dict[str, Any]]:
        given, value = self.comparison_operator, self.value
        positive = OPPOSITES.get(given, given)
        if positive == "not empty":
            value = ""
        elif value is None:  # Leaving the condition out would return what it was meant to hide.
            raise InvalidInputError(f"metadata_condition: the operator {given!r} needs a value")
        elif positive == "in" and isinstance(value, str):
            value = list(value.split(","))
        test = {"operator": OPERATORS[positive], "value": value, "negated": given in OPPOSITES}
        names = [self.name] if isinstance(self.name, str) else self.name
        return [test | {"key": name} for name in names]


class MetadataCondition(BaseModel):
    logical_operator: Literal["and", "or"] | None = None
    conditions: Annotated[list[Comparison], Field(fail_fast=True)] | None = None

    def filter(self) -> Filter | None:
        conditions = [each for given in self.conditions or () for each in given.conditions()]
        wanted = {
            "conditions": conditions,
            "match": "any" if self.logical_operator == "or" else "all",
        }
        try:
            return Filter.model_validate(wanted) if conditions else None
        except ValidationError as error:
            raise InvalidInputError(f"metadata_condition: {describe(error.errors())}") from None


class RetrievalSetting(BaseModel):
    top_k: int | None = Field(None, ge=0)
    score_threshold: float | None = Field(None, ge=0, le=1)


class Retrieval(BaseModel):
    knowledge_id: str = Field("", max_length=200)
    query: str = ""
    retrieval_setting: RetrievalSetting | None = None
    metadata_condition: MetadataCondition | None = None


class Record(BaseModel):
    content: str
    score: float
    title: str
    metadata: dict[str, str]


class Records(BaseModel):
    records: list[Record]


def _record(item: Evidence, result: Result) -> Record:
    about = {"kb": item.kb, "document": item.document, "url": item.url, "verdict": result.verdict}
    return Record(
        content=item.text,
        score=item.score,
        title=item.title or item.document,
        metadata={key: value for key, value in about.items() if value},
    )


@router.post(DIFY_PATH)
async def retrieval(gateway: Gateway, caller: Asker, asked: Retrieval | None = None) -> Records:
    """Refined passages of one knowledge base, best first; none when the verdict is incorrect."""
    if not asked or not (asked.knowledge_id or asked.query):
        return Records(records=[])  # How Dify probes an endpoint and its key.
    await require_kb(asked.knowledge_id, gateway, caller)
    result = await gateway.retrieve(
        asked.query,
        allowed=caller.allowed,
        kb=asked.knowledge_id,
        filter=asked.metadata_condition.filter() if asked.metadata_condition else None,
        web=False,  # Dify shows every record as the knowledge base's own.
    )
    setting = asked.retrieval_setting or RetrievalSetting()
    kept = [item for item in result.evidence if item.score >= (setting.score_threshold or 0)]
    kept.sort(key=lambda item: -item.score)
    return Records(records=[_record(item, result) for item in kept[: setting.top_k]])
