"""What the commands share: output, progress, and an open gateway."""

from __future__ import annotations

import gc
import logging
import re
import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

if TYPE_CHECKING:
    from cragway.config.settings import Settings
    from cragway.config.source import Source
    from cragway.router import AsyncCragway

Value = TypeVar("Value")
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]

COLLECT_AFTER = 20_000  # At the usual 700, collecting takes a tenth of the imports' time.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def printable(text: str) -> str:
    """Documents and file names may hold escape codes, which a terminal would obey."""
    return _CONTROL.sub("\ufffd", text)


def show(text: str = "") -> None:
    print(printable(text))


def complain(text: str) -> None:
    print(printable(text), file=sys.stderr)


def show_json(value: Any) -> None:
    from pydantic_core import to_json

    sys.stdout.buffer.write(to_json(value, indent=2) + b"\n")


def settings() -> Settings:
    """Also sends Cragway's notices, such as a download's size, to standard error."""
    from cragway.config.settings import load_settings

    log = logging.getLogger("cragway")
    log.setLevel(logging.INFO)
    log.handlers = [logging.StreamHandler()]
    return load_settings()


def with_gateway(
    work: Callable[[AsyncCragway], Awaitable[Value]], gateway: AsyncCragway | None = None
) -> Value:
    gc.set_threshold(COLLECT_AFTER)
    import asyncio

    from cragway.config import telemetry
    from cragway.router import AsyncCragway

    async def run() -> Value:
        async with gateway or AsyncCragway(settings()) as opened:
            with telemetry.installed(opened.parts.settings):
                await opened.parts.start()
                return await work(opened)

    return asyncio.run(run())


def with_source(work: Callable[[Source], Awaitable[Value]], *, or_snapshot: bool = False) -> Value:
    """For commands that only touch the configuration, and so need not import the engine.
    It fails if Consul cannot be read, unless a snapshot will do."""
    import asyncio

    from cragway.config.centre import Centre
    from cragway.config.errors import OutageError
    from cragway.config.sources import open_source

    async def run() -> Value:
        source = open_source(settings())
        Centre(source, quiet=True)  # It listens, and remembers each good policy that passes.
        logging.getLogger("cragway.config.consul_source").disabled = True  # Said once, below.
        try:
            await source.start()
            if problem := source.problem():
                if not or_snapshot:
                    raise OutageError(problem)
                complain(f"warning: {problem}")
            return await work(source)
        finally:
            await source.close()

    return asyncio.run(run())


@contextmanager
def progress_bar() -> Iterator[Callable[[int, int], None]]:
    """A bar on a terminal, and a line every tenth of the way elsewhere."""
    if not sys.stderr.isatty():
        tenth = 0

        def tell(done: int, total: int) -> None:
            nonlocal tenth
            if tenth < (tenth := done * 10 // total) < 10:
                complain(f"Indexed {done:,} of {total:,} documents")

        yield tell
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    bar = Progress(*columns, console=Console(stderr=True), transient=True)
    task = bar.add_task("Indexing")

    def advance(done: int, total: int) -> None:
        bar.update(task, completed=done, total=total)
        bar.start()  # Not sooner: a first download draws bars of its own.

    try:
        yield advance
    finally:
        bar.stop()
