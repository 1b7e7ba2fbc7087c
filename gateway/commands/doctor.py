"""`cragway doctor`."""

import logging
from textwrap import indent

import typer

from cragway.config.errors import ConfigurationError
from cragway.gateway.commands import shell


def doctor(as_json: shell.AsJson = False) -> None:
    """Try each configured service, and say what to fix. Exits 1 if any check fails."""
    import asyncio

    from cragway.gateway.checks import Check, examine

    try:
        settings = shell.settings()
        for handler in logging.getLogger("cragway").handlers:  # The report says what went wrong.
            handler.addFilter(lambda record: record.levelno < logging.WARNING)
        checks = asyncio.run(examine(settings))
    except ConfigurationError as error:
        checks = [Check("settings", "failed", str(error), "Correct it in the environment or .env.")]
    if as_json:
        shell.show_json(checks)
    else:
        width = max(len(check.name) for check in checks)
        for check in checks:
            shell.show(f"{check.status:8} {check.name:{width}}  {check.detail}")
            if check.fix:
                shell.show(indent(check.fix, " " * (width + 11)))
    raise typer.Exit(any(check.status == "failed" for check in checks))
