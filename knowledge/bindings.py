"""Store bindings: the entries at `stores/<name>`, which say where a knowledge base is kept."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from cragway.config.errors import InvalidInputError, describe
from cragway.config.files import decode, parse_yaml

FOLDER = "stores"
DEFAULT_CONNECTION = "default"

# No patterns or lists: one that matched nothing would look like a search that found nothing.
IndexName = Annotated[str, Field(pattern=r'^[^\s_.+\-\\/*?"<>|,#:][^\s\\/*?"<>|,#:]{0,254}$')]
FieldName = Annotated[str, Field(pattern=r"^[^\s*,^]{1,255}$")]


class Fields(BaseModel):
    """Where an attached index keeps each part of a document. A dot reaches into an object."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    text: FieldName
    title: FieldName | None = None
    id: FieldName | None = None
    metadata: list[FieldName] = Field([], max_length=32)
    vector: FieldName | None = None


class Binding(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    format: Literal[1] = 1
    connection: str
    index: IndexName | None = None
    """An existing index or alias, which is only ever read."""
    fields: Fields | None = None
    embedder: str | None = None
    """The model that made the vectors in `fields.vector`."""

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if bool(self.index) != bool(self.fields):
            raise ValueError("an attached index needs both `index` and `fields.text`")
        if bool(self.embedder) != bool(self.fields and self.fields.vector):
            raise ValueError("`fields.vector` and the `embedder` that made it go together")
        return self


def as_binding(value: Any) -> Binding:
    try:
        return Binding.model_validate(value)
    except ValidationError as error:
        raise InvalidInputError(describe(error.errors())) from None


def parse_binding(data: bytes) -> Binding:
    return as_binding(parse_yaml(decode(data)) or {})
