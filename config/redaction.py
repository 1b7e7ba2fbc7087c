"""Keeping users' text out of the spans that libraries open.

The Elasticsearch client and the MCP server record whole exceptions, which may quote a question,
and FastAPI records the query string.
"""

from collections.abc import Sequence

from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult
from opentelemetry.trace import Status

# A path holds a document's id, or whatever a mistaken client put there. `http.route` stays.
PRIVATE = frozenset({"url.path", "url.query", "url.full", "db.statement", "db.query.text"})


class Redacting(SpanExporter):
    """It runs on the exporter's thread, so no request waits for it."""

    def __init__(self, inner: SpanExporter) -> None:
        self._inner = inner

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        return self._inner.export([_redacted(span) for span in spans])

    def shutdown(self) -> None:
        self._inner.shutdown()


def _redacted(span: ReadableSpan) -> ReadableSpan:
    """Without its events, the text of its status, or its private attributes."""
    attributes = span.attributes or {}
    if not span.events and not span.status.description and PRIVATE.isdisjoint(attributes):
        return span
    return ReadableSpan(
        name=span.name,
        context=span.context,
        parent=span.parent,
        resource=span.resource,
        attributes={name: value for name, value in attributes.items() if name not in PRIVATE},
        links=span.links,
        kind=span.kind,
        status=Status(span.status.status_code),
        start_time=span.start_time,
        end_time=span.end_time,
        instrumentation_scope=span.instrumentation_scope,
    )
