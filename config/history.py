"""Who changed a policy, when, and to what. One bounded record for each policy."""

from collections.abc import Sequence
from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field, ValidationError

from cragway.config.errors import ConfigurationError, InvalidInputError
from cragway.config.files import decode
from cragway.config.source import HISTORY, Entry, Source

MAX_POLICY_BYTES = 64_000
MAX_REVISIONS = 20
# With the policy and in base64, this fits the 512 KiB that Consul allows a transaction.
MAX_HISTORY_BYTES = 200_000
NOT_KEPT = "(not kept, as it was not text or too long)"


class Revision(BaseModel):
    number: int
    action: str
    who: str | None = None
    when: datetime | None = None
    changes: list[str] = []
    text: str | None = Field(description="The whole policy as stored. Null if there was none.")


class _Record(BaseModel):
    format: Literal[1] = 1
    revisions: list[Revision] = Field(min_length=1)


def text_of(entry: Entry | None) -> str | None:
    if entry is None:
        return None
    try:
        return decode(entry.data) if len(entry.data) <= MAX_POLICY_BYTES else NOT_KEPT
    except InvalidInputError:
        return NOT_KEPT


def revisions(source: Source, key: str) -> list[Revision]:
    """Oldest first. The last is what is stored now, even if Cragway did not write it."""
    text = text_of(source.read(key))
    if not (record := source.read(HISTORY + key)):
        return [Revision(number=0, action="as first found", text=text)]
    try:
        found = _Record.model_validate_json(record.data).revisions
    except ValidationError:
        raise ConfigurationError(
            f"{source.place(HISTORY + key)} is damaged or from a newer Cragway; "
            "upgrade, or delete it to start a new history"
        ) from None
    if found[-1].text != text:
        found.append(Revision(number=found[-1].number + 1, action="edited directly", text=text))
    return found


def encode(history: Sequence[Revision]) -> bytes:
    """The newest revisions that fit."""
    data = _Record(revisions=list(history[-MAX_REVISIONS:])).model_dump_json().encode()
    return encode(history[1:]) if len(data) > MAX_HISTORY_BYTES and history[1:] else data
