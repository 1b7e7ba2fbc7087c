"""What each result adds to the trace and the metrics."""

from collections.abc import Mapping

from opentelemetry.trace import Span

from cragway.config.tracing import kb_label, meter
from cragway.crag.verdict import VERDICTS
from cragway.router.contract import Result

_requests = meter.create_counter("cragway.requests", description="By route, verdict and outcome")
_verdicts = meter.create_counter(
    "cragway.verdicts", description="On a knowledge base's own passages, before any web search"
)
_confidence = meter.create_histogram(
    "cragway.confidence",
    description="The final confidence",
    explicit_bucket_boundaries_advisory=[tenth / 10 for tenth in range(1, 10)],
)
_web = meter.create_counter("cragway.web.searches", description="Questions sent to the web")
_tokens = meter.create_counter("cragway.llm.tokens", description="LLM tokens, by type")
_degraded = meter.create_counter("cragway.degraded", description="Failures that were worked around")


def record(span: Span, result: Result, question: str | None) -> None:
    """`question` is None unless content is to be traced."""
    labels = {"route": result.route, "verdict": result.verdict or "none", "outcome": result.outcome}
    span.set_attributes({f"cragway.{name}": value for name, value in labels.items()})
    span.set_attributes({f"cragway.policy.{kb}": version for kb, version in result.policy.items()})
    span.set_attributes({"cragway.request.id": result.id, "cragway.degraded": result.degraded})
    span.set_attribute("openinference.span.kind", "CHAIN")
    if result.reason:
        span.set_attribute("cragway.reason", result.reason)
    if result.confidence is not None:
        span.set_attribute("cragway.confidence", result.confidence)
    if question is not None:
        span.set_attributes({"input.value": question, "output.value": result.answer})
    _count(result, labels)


def _count(result: Result, labels: Mapping[str, str]) -> None:
    """A question counts once for each knowledge base that was searched, which share its tokens."""
    searched = list(result.policy) if result.verdict else []
    kbs = searched or [kb_label(",".join(result.policy))]
    web = next((step for step in result.steps if step.action == "web"), None)
    # An answer from the web must not hide a gap in the documents.
    own = web.verdict if web else result.verdict
    for kb in kbs:
        _requests.add(1, {**labels, "kb": kb})
        _web.add(int(web is not None), {"kb": kb})
        _tokens.add(result.usage.prompt_tokens / len(kbs), {"kb": kb, "type": "input"})
        _tokens.add(result.usage.completion_tokens / len(kbs), {"kb": kb, "type": "output"})
        for part in {part.partition(":")[0] for part in result.degraded}:
            _degraded.add(1, {"kb": kb, "part": part})
    for kb in searched:
        _confidence.record(result.confidence or 0, {"kb": kb})
        for verdict in VERDICTS:  # Zeros too, so that every share exists from the start.
            _verdicts.add(int(verdict == own), {"kb": kb, "verdict": verdict})
