"""What each result adds to the trace and the metrics."""

from opentelemetry.trace import Span

from cragway.config.tracing import meter
from cragway.router.contract import Result

_requests = meter.create_counter("cragway.requests", description="By route, verdict and outcome")
_web = meter.create_counter("cragway.web.searches", description="Questions sent to the web")
_tokens = meter.create_counter("cragway.llm.tokens", description="LLM tokens, by type")
_degraded = meter.create_counter("cragway.degraded", description="Failures that were worked around")


def record(span: Span, result: Result, question: str | None) -> None:
    """A question put to several knowledge bases counts once for each."""
    labels = {"route": result.route, "verdict": result.verdict or "none", "outcome": result.outcome}
    span.set_attributes({f"cragway.{name}": value for name, value in labels.items()})
    span.set_attributes({f"cragway.policy.{kb}": version for kb, version in result.policy.items()})
    span.set_attributes({"cragway.request.id": result.id, "cragway.degraded": result.degraded})
    if result.confidence is not None:
        span.set_attribute("cragway.confidence", result.confidence)
    if question is not None:
        span.set_attributes({"input.value": question, "output.value": result.answer})
    for kb in result.policy:
        _requests.add(1, labels | {"kb": kb})
        _web.add(any(step.action == "web" for step in result.steps), {"kb": kb})
        _tokens.add(result.usage.prompt_tokens, {"kb": kb, "type": "input"})
        _tokens.add(result.usage.completion_tokens, {"kb": kb, "type": "output"})
        for part in result.degraded:
            _degraded.add(1, {"kb": kb, "part": part.partition(":")[0]})
