"""/metrics, and a log line for each request. FastAPI itself opens the server span."""

import logging
import time
from threading import Lock

from fastapi import FastAPI, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from cragway.config import tracing
from cragway.gateway.http.context import Asker
from cragway.gateway.http.errors import RefusedError

log = logging.getLogger(__name__)

_scraping = Lock()  # Two scrapes at once would share the exporter's queue, and repeat series.


def is_probe(scope: Scope) -> bool:
    """Machines ask for these every few seconds."""
    return scope["path"] in ("/healthz", "/readyz", "/metrics")


def observe(app: FastAPI) -> FastAPI:
    app.add_api_route("/metrics", metrics, tags=["health"], response_class=Response)
    app.add_middleware(RequestLog)
    return app


def metrics(caller: Asker) -> Response:
    """Prometheus's text format. It names every knowledge base, so a key must reach them all."""
    if caller.allowed is not None:
        raise RefusedError(403, "forbidden", "/metrics needs a key for all knowledge bases")
    with _scraping:
        return Response(generate_latest(), media_type=CONTENT_TYPE_PLAIN_0_0_4)


class RequestLog:
    """Logs the route's template, never the path or query, which are the caller's text."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or is_probe(scope):
            return await self._app(scope, receive, send)
        started, status, failure = time.perf_counter(), 500, None

        async def sending(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                if trace_id := tracing.trace_id():  # An error's body has none.
                    MutableHeaders(scope=message).append("X-Trace-Id", trace_id)
            await send(message)

        try:
            await self._app(scope, receive, sending)
        except Exception as error:
            failure = error
            raise
        finally:
            caller = scope.get("state", {}).get("caller")
            fields = {
                "method": scope["method"],
                "route": getattr(scope.get("route"), "path", None),
                "status": status,
                "ms": round((time.perf_counter() - started) * 1000, 1),
                "key": caller.key.id if caller and caller.key else None,
            }
            level = logging.ERROR if failure or status >= 500 else logging.INFO
            log.log(level, "request", extra={"fields": fields}, exc_info=failure)
