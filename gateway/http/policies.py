"""Policies, for admin keys."""

from typing import Annotated, Any

from fastapi import APIRouter, Depends, Path
from pydantic import BaseModel, ConfigDict, Field

from cragway.config import edits
from cragway.config.centre import InForce, version_of
from cragway.config.edits import Edit
from cragway.config.files import shallow
from cragway.config.history import Revision, revisions
from cragway.config.policy import as_layer
from cragway.config.source import DEFAULTS_KEY, Source
from cragway.gateway.http.context import AnyCaller, Gateway
from cragway.gateway.http.errors import RefusedError

router = APIRouter(prefix="/v1/policies", tags=["policies"])


class _Body(BaseModel):
    model_config = ConfigDict(extra="forbid")


class _Write(_Body):
    if_version: str | None = Field(None, description="Write only if this is still the version.")


class PolicyValues(_Write):
    values: dict[str, Any] = Field(
        min_length=1, description="By dotted path. Null inherits again.", max_length=100
    )


class PolicyText(_Body):
    text: str = Field(description="The whole policy, in YAML or JSON.")


class PolicyReplacement(PolicyText, _Write):
    pass


class PolicyRollback(_Write):
    to: int | None = Field(None, description="A revision. By default, the previous valid one.")


class PolicyStatus(BaseModel):
    version: str = Field(description="Of what is stored.")
    error: str = Field(description="Why what is stored is invalid. Empty if it is valid.")


async def _managed(
    kb: Annotated[str, Path(description="A knowledge base, or `defaults`.")], caller: AnyCaller
) -> str:
    caller.require("admin", None if kb == DEFAULTS_KEY else kb)
    if kb == DEFAULTS_KEY and caller.allowed is not None:
        raise RefusedError(403, "forbidden", "the defaults need a key for every knowledge base")
    edits.policy_key(kb)
    return kb


Kb = Annotated[str, Depends(_managed)]


async def _current(gateway: Gateway) -> Source:
    await gateway.parts.centre.source.refresh()
    return gateway.parts.centre.source


@router.get("")
async def list_policies(gateway: Gateway, caller: AnyCaller) -> dict[str, PolicyStatus]:
    """Each stored policy that the caller may manage, and whether it is valid."""
    caller.require("admin")
    snapshot = gateway.parts.centre.snapshot()
    errors = snapshot.errors()
    return {
        name: PolicyStatus(version=version_of(snapshot.entries, key), error=errors.get(key, ""))
        for key in snapshot.policies
        for name in [key.removeprefix("kb/")]
        if caller.allowed is None or name in caller.allowed
    }


@router.get("/{kb}")
async def show_policy(kb: Kb, gateway: Gateway) -> InForce:
    """The values in force on this replica, and where each came from."""
    return gateway.parts.centre.snapshot().policy(kb)


@router.patch("/{kb}")
async def set_policy(kb: Kb, body: PolicyValues, gateway: Gateway, caller: AnyCaller) -> Edit:
    """Change some values, and keep the rest."""
    source, changes = gateway.parts.centre.source, as_layer(shallow(body.values))
    return await edits.set_values(source, kb, changes, caller.name, body.if_version)


@router.put("/{kb}")
async def apply_policy(
    kb: Kb, body: PolicyReplacement, gateway: Gateway, caller: AnyCaller
) -> Edit:
    """Replace the whole policy."""
    source = gateway.parts.centre.source
    return await edits.apply_text(source, kb, body.text, caller.name, body.if_version)


@router.post("/{kb}/validate")
@router.post("/{kb}/diff")
async def preview_policy(kb: Kb, body: PolicyText, gateway: Gateway) -> Edit:
    """What applying this would change, or 422 if it is invalid. Nothing is written."""
    return edits.preview(await _current(gateway), kb, body.text)


@router.get("/{kb}/history")
async def policy_history(kb: Kb, gateway: Gateway) -> list[Revision]:
    """Who changed what, and when, newest first."""
    return revisions(await _current(gateway), edits.policy_key(kb))[::-1]


@router.post("/{kb}/rollback")
async def roll_back_policy(
    kb: Kb, body: PolicyRollback, gateway: Gateway, caller: AnyCaller
) -> Edit:
    """Store an earlier revision again."""
    source = gateway.parts.centre.source
    return await edits.roll_back(source, kb, body.to, caller.name, body.if_version)
