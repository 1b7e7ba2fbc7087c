"""The knowledge bases that one request may search, and the policy that holds across them."""

import asyncio
import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from itertools import zip_longest

from cragway.config.errors import CragwayError, OutageError
from cragway.config.policy import RETRIEVING, Policy, merge
from cragway.config.tracing import stage
from cragway.crag.evaluator import Evaluator, Pair
from cragway.crag.stage import Lookup
from cragway.knowledge.documents import Passage
from cragway.knowledge.filters import Filter
from cragway.knowledge.store import Search, Store
from cragway.knowledge.text import gist, terms
from cragway.models.chat import Budget
from cragway.models.embedder import Embedded, Embedder

log = logging.getLogger(__name__)

SHORTLIST = 3  # How many knowledge bases are searched when the request names none.
AUDITIONS = 8
MENTION_DEPTH = 60


def strictest(policies: Sequence[Policy]) -> Policy:
    if len(policies) == 1:
        return policies[0]
    modes = ["never", "when_incorrect", "when_unsure"]
    layer = {
        f"routes.{route}.thresholds.{name}": max(
            getattr(policy.thresholds_for(route), name) for policy in policies
        )
        for route in RETRIEVING
        for name in ("correct", "incorrect")
    }
    judging = {policy.judge.mode for policy in policies}
    messages = {policy.abstain_message for policy in policies}
    rest = {
        "routes.direct.enabled": all(policy.routes.direct.enabled for policy in policies),
        "routes.multi.enabled": all(policy.routes.multi.enabled for policy in policies),
        "routes.multi.max_hops": min(policy.routes.multi.max_hops for policy in policies),
        "max_rewrites": min(policy.max_rewrites for policy in policies),
        "web.mode": min((policy.web.mode for policy in policies), key=modes.index),
        "judge.mode": judging.pop() if len(judging) == 1 else "when_unsure",
        "abstain_message": messages.pop() if len(messages) == 1 else None,
    }
    return merge([("strictest", layer | rest)])[0]


@dataclass
class Scope:
    stores: dict[str, Store]
    embedder: Embedder
    question: str
    filter: Filter | None
    budget: Budget
    embedded: Embedded = field(default_factory=Embedded)
    outdated: dict[str, set[str]] = field(default_factory=dict)

    async def retrieve(self, lookup: Lookup) -> list[Passage]:
        """Each knowledge base's passages in turn, as their scores share no scale."""
        source = lookup.mentioned_in
        found = await self._search_all(replace(lookup, limit=MENTION_DEPTH) if source else lookup)
        passages = (passage for rank in zip_longest(*found.values()) for passage in rank if passage)
        return [p for p in passages if not source or source.strips_naming(p)][: lookup.limit]

    async def narrow(self, evaluator: Evaluator) -> None:
        """Keep the knowledge bases whose best passages are the most relevant."""
        if len(self.stores) <= SHORTLIST:
            return
        asked = set(terms(self.question))
        found = await self._search_all(Lookup(self.question, 2))
        passages = [passage for passages in found.values() for passage in passages]
        passages.sort(key=lambda p: -len(asked.intersection(terms(f"{p.title} {p.text}"))))
        grades = await evaluator.grade([Pair(self.question, p) for p in passages[: AUDITIONS * 2]])
        best = (grade.passage.kb for grade in sorted(grades, key=lambda grade: -grade.relevance))
        names = [name for name in dict.fromkeys([*best, *found]) if name][:SHORTLIST]
        self.stores = {name: self.stores[name] for name in names}

    async def _search_all(self, lookup: Lookup) -> dict[str, list[Passage]]:
        """One store's failure is worked around. If all fail, so does the request."""
        vector = await self.embedded.vector(self.embedder, gist(lookup.text))
        mentions = lookup.mentioned_in.text if lookup.mentioned_in else ""
        search = Search(
            lookup.text, vector, lookup.limit, lookup.name, self.filter, mentions=mentions
        )
        names = list(self.stores)
        replies = await asyncio.gather(
            *(self._search(n, search) for n in names), return_exceptions=True
        )
        found = {
            n: reply for n, reply in zip(names, replies, strict=True) if isinstance(reply, list)
        }
        for name, reply in zip(names, replies, strict=True):
            if isinstance(reply, BaseException):
                if not found or not isinstance(reply, CragwayError):
                    raise reply
                log.warning("Searching %s failed: %s", name, reply)
                self.budget.degrade(f"store:{name}")
                self.stores.pop(name, None)
        return found

    async def _search(self, name: str, search: Search) -> list[Passage]:
        store = self.stores[name]
        attributes: dict[str, str | int] = {
            "gen_ai.operation.name": "retrieval",
            "gen_ai.data_source.id": name,
            "gen_ai.request.top_k": search.limit,
        }
        with stage("retrieve", name, attributes, title=f"retrieval {name}"):
            try:
                # A hop that starts just before the deadline may finish.
                async with asyncio.timeout(max(self.budget.seconds, 1)):
                    if name not in self.outdated:
                        editions = await store.editions()
                        self.outdated[name] = editions.not_in_force(self.question, date.today())
                    found = await store.search(replace(search, without=self.outdated[name]))
            except TimeoutError:
                raise OutageError(f"the store of {name} did not answer in time") from None
        return [replace(passage, kb=name) for passage in found]
