"""The server's log: one JSON object a line, on standard error, with the trace id."""

import json
import logging
import traceback
from datetime import UTC, datetime
from typing import Any

from opentelemetry import trace

# Loggers whose messages never quote a user. Others do: an HTTP client logs URLs, which hold web
# queries, and asyncio logs the text of a task's exception.
DISCREET = ("cragway", "uvicorn.error", "opentelemetry", "huggingface_hub")
WITHHELD = "Text withheld; CRAGWAY_TRACE_CONTENT=true shows it"


class JsonFormatter(logging.Formatter):
    """`extra={"fields": {...}}` adds keys to the line."""

    def __init__(self, content: bool) -> None:
        super().__init__()
        self._content = content

    def format(self, record: logging.LogRecord) -> str:
        line: dict[str, Any] = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
        }
        if self._content or record.name.startswith(DISCREET):
            line |= {"message": record.getMessage().strip(), **getattr(record, "fields", {})}
        else:
            line |= {"message": WITHHELD, "at": f"{record.pathname}:{record.lineno}"}
        if (context := trace.get_current_span().get_span_context()).is_valid:
            line["trace_id"] = trace.format_trace_id(context.trace_id)
            line["span_id"] = trace.format_span_id(context.span_id)
        if record.exc_info and (error := record.exc_info[1]):
            lines = traceback.format_exception(error) if self._content else _stack(error, set())
            line |= {"error": type(error).__name__, "stack": "".join(lines)}
        return json.dumps(line)


def _stack(error: BaseException | None, seen: set[int]) -> list[str]:
    """Where an error and its causes arose, and their types, but none of their text."""
    if error is None or id(error) in seen:
        return []
    seen.add(id(error))
    members = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
    causes = (error.__cause__ or error.__context__, *members)
    return [
        *(line for cause in causes for line in _stack(cause, seen)),
        *traceback.format_tb(error.__traceback__),
        f"{type(error).__name__}\n",
    ]


def log_as_json(*, content: bool, quiet: bool) -> None:
    """Libraries are heard from the level of warnings up."""
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter(content))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    for name in DISCREET:
        logging.getLogger(name).handlers.clear()
    for name in ("cragway", "uvicorn.error"):
        logging.getLogger(name).setLevel(logging.WARNING if quiet else logging.INFO)
