"""The web fallback, and every reason not to take it."""

import asyncio
import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass

from opentelemetry.trace import SpanKind

from cragway.config import tracing
from cragway.config.errors import OutageError
from cragway.config.policy import Web
from cragway.crag.privacy import is_allowed, is_private
from cragway.crag.stage import CANDIDATES, Finding, Need, Stage
from cragway.knowledge.documents import Content, Paragraph, cut
from cragway.knowledge.web import WebSearch

log = logging.getLogger(__name__)

MAX_RESULTS = 50  # Cutting runs on the event loop, and a provider may send thousands.
TITLE_CHARS = 300
RESULT_CHARS = 4000
TRIGGERS = {
    "never": (),
    "when_incorrect": ("incorrect",),
    "when_unsure": ("incorrect", "ambiguous"),
}


@dataclass
class WebFallback:
    provider: WebSearch
    policies: Sequence[Web]
    """Of every knowledge base that the question could have been meant for."""
    blocked: bool = False

    def _wanted(self, stage: Stage, finding: Finding) -> bool:
        # After any outage the verdict may be the outage's doing, so the question stays inside.
        healthy = not stage.budget.degraded and stage.budget.seconds > 0
        return healthy and all(finding.verdict in TRIGGERS[web.mode] for web in self.policies)

    def _private(self, *texts: str) -> bool:
        terms = [term for web in self.policies for term in web.blocked_terms]
        self.blocked = any(is_private(text, terms) for text in texts)
        return self.blocked

    async def correct(self, stage: Stage, question: str, finding: Finding) -> Finding:
        """Incorrect passages give way to the web's; ambiguous ones are merged with them."""
        if not self._wanted(stage, finding) or self._private(*stage.rewriter.own_turns()):
            return finding
        # A second opinion before the question leaves. The query is written meanwhile.
        finding, query = await asyncio.gather(
            stage.settle(finding, insist=True), stage.rewriter.for_web()
        )
        if not self._wanted(stage, finding) or self._private(query):
            return finding
        started = time.perf_counter()
        domains = next((web.allow_domains for web in self.policies if web.allow_domains), [])
        stage.record(finding, "web")
        try:
            with tracing.stage("web", stage.source, kind=SpanKind.CLIENT):
                async with asyncio.timeout(stage.budget.seconds):
                    results = await self.provider.search(query, domains)
        except (OutageError, TimeoutError) as error:
            log.warning("The web search failed: %s", error)
            stage.budget.degrade("web")
            return finding
        cuts = [
            cut(hit.url, hit.title[:TITLE_CHARS], Content([Paragraph(hit.text[:RESULT_CHARS])]))
            for hit in results[:MAX_RESULTS]
            if is_allowed(hit.url, self.policies)
        ]
        passages = sorted((p for passages in cuts for p in passages), key=lambda p: p.position)
        need = Need(question, [], finding.need.hop, finding.need.chain)
        grades = await stage.grade(Need(question, []), passages[:CANDIDATES])
        kept = finding.grades if finding.verdict == "ambiguous" else ()
        return await stage.settle(stage.conclude(need, [*kept, *grades], query, "web", started))
