"""Spans and metrics. They cost next to nothing until `telemetry` installs the providers."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from opentelemetry import metrics, propagate, trace
from opentelemetry.trace import Span, SpanKind, StatusCode
from opentelemetry.util.types import AttributeValue

SECONDS = (0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)

tracer = trace.get_tracer("cragway")
meter = metrics.get_meter("cragway")
_stage_seconds = meter.create_histogram(
    "cragway.stage.duration", "s", "Time in each stage", explicit_bucket_boundaries_advisory=SECONDS
)


def kb_label(names: str) -> str:
    """A caller picks any subset in any order, so several names must share one label."""
    return "*" if "," in names else names


@contextmanager
def stage(
    name: str,
    kb: str = "",
    attributes: Mapping[str, AttributeValue] | None = None,
    *,
    title: str = "",
    kind: SpanKind = SpanKind.INTERNAL,
) -> Iterator[Span]:
    """A span, and a latency sample. Only an error's type is recorded: its text may quote a user.

    `kb` holds the names of knowledge bases that exist, joined by commas.
    """
    started = time.perf_counter()
    with tracer.start_as_current_span(
        title or name,
        kind=kind,
        attributes={"cragway.kb": kb, **(attributes or {})} if kb else attributes,
        record_exception=False,
        set_status_on_exception=False,
    ) as span:
        try:
            yield span
        except Exception as error:
            span.set_attribute("error.type", type(error).__name__)
            span.set_status(StatusCode.ERROR)
            raise
        finally:
            labels = {"stage": name, "kb": kb_label(kb)}
            _stage_seconds.record(time.perf_counter() - started, labels)


def trace_id() -> str:
    """Of the current trace; empty if there is none."""
    context = trace.get_current_span().get_span_context()
    return trace.format_trace_id(context.trace_id) if context.is_valid else ""


def trace_headers() -> dict[str, str]:
    """For calls to the operator's own services."""
    headers: dict[str, str] = {}
    propagate.inject(headers)
    return headers
