"""Which knowledge bases a request covers, and under which policies."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from cragway.config.centre import InForce, Snapshot
from cragway.config.errors import UnknownKnowledgeBaseError
from cragway.config.names import check_name
from cragway.config.policy import Policy
from cragway.knowledge.stores import Stores
from cragway.router.scope import strictest

Allowed = Collection[str] | None
"""The knowledge bases that a caller may use. None means all."""


@dataclass(frozen=True)
class Coverage:
    policies: dict[str, InForce]
    policy: Policy
    """The strictest of them."""
    broken: list[str]
    """Knowledge bases whose stored policy is invalid."""


async def usable(stores: Stores, snapshot: Snapshot, allowed: Allowed) -> list[str]:
    return [name for name in await stores.names(snapshot) if allowed is None or name in allowed]


async def require(
    stores: Stores, snapshot: Snapshot, named: Iterable[str], allowed: Allowed = None
) -> list[str]:
    """The usable knowledge bases, which must include those named."""
    names = await usable(stores, snapshot, allowed)
    for name in named:
        if name not in names:
            reachable = allowed is None or name in allowed
            raise stores.missing(name) if reachable else UnknownKnowledgeBaseError.named(name)
    return names


async def cover(stores: Stores, snapshot: Snapshot, named: list[str], allowed: Allowed) -> Coverage:
    names = await require(stores, snapshot, map(check_name, named), allowed)
    # One broken policy does not stop a question that named no knowledge base, unless all are.
    sound = [name for name in names if not isinstance(snapshot.found(name), str)]
    policies = {name: snapshot.policy(name) for name in named or sound or names}
    broken = [name for name in named or names if name not in policies or policies[name].error]
    each = [found.policy for found in policies.values()] or [snapshot.policy(None).policy]
    return Coverage(policies, strictest(each), broken)
