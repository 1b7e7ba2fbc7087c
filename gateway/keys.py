"""API keys. Only a hash is stored, beside the policies, so a revocation reaches every replica."""

import hashlib
import hmac
import secrets
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from functools import lru_cache
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from cragway.config.errors import InvalidInputError, describe
from cragway.config.files import decode, parse_yaml
from cragway.config.names import check_name
from cragway.config.source import Entry, Source

Right = Literal["ask", "ingest", "admin"]
PREFIX = "cgw"
MAX_KBS = 500  # With the longest names, the entry is still within the size that is read back.
MAX_PER_MINUTE = 1_000_000_000


def _printable(name: str) -> str:
    """YAML refuses some control characters, so such a key could never be read back."""
    if not name.isprintable():
        raise ValueError("it holds a character that cannot be printed")
    return name


class Key(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    format: Literal[1] = 1
    id: str
    name: Annotated[str, Field(min_length=1, max_length=100), AfterValidator(_printable)]
    sha256: str = Field(pattern="^[0-9a-f]{64}$")
    kbs: Annotated[list[str], Field(max_length=MAX_KBS)] | None
    """None means every knowledge base, present and future."""
    rights: list[Right]
    per_minute: int = Field(gt=0, le=MAX_PER_MINUTE)
    created: datetime
    revoked: bool = False

    def may(self, right: Right) -> bool:
        return right in self.rights or "admin" in self.rights


def _hash(token: str) -> str:
    """A token is 256 random bits, so a fast hash is enough."""
    return hashlib.sha256(token.encode()).hexdigest()


def id_of(token: str) -> str:
    """The part of a token that is no secret. An id gives itself."""
    return token.removeprefix(f"{PREFIX}_").partition("_")[0]


@lru_cache(maxsize=4096)  # Every request would otherwise parse YAML.
def parse_key(entry: Entry | None) -> Key | None:
    """A damaged entry opens nothing."""
    try:
        return Key.model_validate(parse_yaml(decode(entry.data))) if entry else None
    except (InvalidInputError, ValidationError):
        return None


def find_key(token: str, entries: Mapping[str, Entry]) -> Key | None:
    key = parse_key(entries.get(f"keys/{id_of(token)}"))
    return (
        key if key and not key.revoked and hmac.compare_digest(key.sha256, _hash(token)) else None
    )


def has_keys(entries: Mapping[str, Entry]) -> bool:
    """Revoked and damaged keys count: losing the last key must not open the server."""
    return any(name.startswith("keys/") for name in entries)


async def create_key(
    source: Source, name: str, kbs: Sequence[str] | None, rights: Sequence[str], per_minute: int
) -> str:
    """The token, which is shown once and never stored."""
    id_ = secrets.token_hex(6)
    token = f"{PREFIX}_{id_}_{secrets.token_hex(32)}"
    fields = {
        "id": id_,
        "name": name,
        "sha256": _hash(token),
        "kbs": None if kbs is None else [check_name(kb) for kb in kbs],
        "rights": rights,
        "per_minute": per_minute,
        "created": datetime.now(UTC).replace(microsecond=0),
    }
    try:
        key = Key.model_validate(fields)
    except ValidationError as error:
        raise InvalidInputError(describe(error.errors())) from None
    if not await source.write(f"keys/{id_}", key.model_dump_json(indent=2).encode(), None):
        return await create_key(source, name, kbs, rights, per_minute)
    return token


async def revoke_key(source: Source, id_: str) -> None:
    while True:
        entry = source.entries().get(f"keys/{id_}")
        if entry and not parse_key(entry):
            place = source.place(f"keys/{id_}")
            raise InvalidInputError(f"{place} is damaged, so it opens nothing already")
        if not (key := parse_key(entry)):
            raise InvalidInputError(f"there is no key {id_!r}; `cragway keys list` shows their ids")
        revoked = key.model_copy(update={"revoked": True})
        if await source.write(f"keys/{id_}", revoked.model_dump_json(indent=2).encode(), entry):
            return
