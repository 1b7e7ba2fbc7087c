"""`cragway serve`."""

from __future__ import annotations

import math
import signal
import sys
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from cragway.config.errors import InvalidInputError, OutageError
from cragway.gateway.commands import shell

if TYPE_CHECKING:
    from cragway.config.settings import Settings


def serve(
    host: Annotated[
        str, typer.Option(help="Any but a loopback address needs an API key.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535)] = 8000,
    quiet: Annotated[bool, typer.Option("--quiet", help="Log only warnings and errors.")] = False,
) -> None:
    """Serve the HTTP API. Its documentation is at /docs."""
    import asyncio

    from cragway.config import logs, telemetry
    from cragway.gateway.allocator import return_freed_memory

    return_freed_memory()
    settings = shell.settings()
    logs.log_as_json(content=settings.trace_content, quiet=quiet)
    # Uvicorn raises the signal again once it has drained, which would lose the last spans.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    with telemetry.installed(settings, serving=True), suppress(KeyboardInterrupt):
        asyncio.run(_serve(settings, host, port))


async def _serve(settings: Settings, host: str, port: int) -> None:
    import uvicorn

    from cragway.gateway.http.admission import GRACE_SECONDS
    from cragway.gateway.http.app import create_app
    from cragway.gateway.http.guard import is_loopback
    from cragway.gateway.http.observe import observe
    from cragway.gateway.keys import has_keys
    from cragway.router import AsyncCragway

    exposed = not is_loopback(host)
    # Started here, as a failure in the application's own start-up is shown as a traceback.
    async with AsyncCragway(settings) as gateway:
        await gateway.parts.start()
        # With the keys out of reach it starts unready, and refuses everyone until they are back.
        with suppress(OutageError):
            if exposed and not has_keys(gateway.parts.centre.source.entries()):
                raise InvalidInputError(
                    f"serving on {host} would open every knowledge base to the network; "
                    "run `cragway keys create NAME` first"
                )
        await gateway.parts.load()
        config = uvicorn.Config(
            observe(create_app(gateway, exposed=exposed)),
            host,
            port,
            log_config=None,
            access_log=False,
            timeout_graceful_shutdown=math.ceil(settings.deadline + GRACE_SECONDS),
        )
        await uvicorn.Server(config).serve()
