"""`cragway serve`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

from cragway.config.errors import InvalidInputError
from cragway.gateway.commands import shell

if TYPE_CHECKING:
    from cragway.config.source import Source


def serve(
    host: Annotated[
        str, typer.Option(help="Any but a loopback address needs an API key.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535)] = 8000,
) -> None:
    """Serve the HTTP API. Its documentation is at /docs."""
    import uvicorn

    from cragway.gateway.http.app import create_app
    from cragway.gateway.http.guard import is_loopback
    from cragway.gateway.keys import has_keys
    from cragway.router import AsyncCragway

    async def require_keys(source: Source) -> None:
        if not has_keys(source.entries()):
            raise InvalidInputError(
                f"serving on {host} would open every knowledge base to the network; "
                "run `cragway keys create NAME` first"
            )

    if not is_loopback(host):
        shell.with_source(require_keys)
    app = create_app(AsyncCragway(shell.settings()), exposed=not is_loopback(host))
    uvicorn.run(app, host=host, port=port, access_log=False)
