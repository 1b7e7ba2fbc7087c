"""`cragway ask`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cragway.config.errors import InvalidInputError, OtherEmbedderError
from cragway.gateway.commands import shell
from cragway.gateway.commands.knowledge import report_problems

if TYPE_CHECKING:
    from cragway.router import AsyncCragway, Result

COLOURS = {"correct": "green", "ambiguous": "yellow", "incorrect": "red"}


def ask(
    question: str,
    docs: Annotated[Path | None, typer.Option(help="A folder or file to answer from.")] = None,
    kb: Annotated[
        list[str] | None, typer.Option(help="A knowledge base. Repeat for several.")
    ] = None,
    where: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=VALUE", help="Only documents with this metadata."),
    ] = None,
    as_json: shell.AsJson = False,
    explain: Annotated[bool, typer.Option("--explain", help="Draw the steps.")] = False,
) -> None:
    """Answer a question with citations, or say that the documents do not."""
    from cragway.router.api import AsyncCragway, as_query

    if docs and kb:
        raise InvalidInputError("give --docs or --kb, not both")
    wanted: dict[str, list[str]] = {}
    for condition in where or ():
        key, equals, value = condition.partition("=")
        if not equals:
            raise InvalidInputError(f"--where {condition} is not KEY=VALUE")
        wanted.setdefault(key, []).append(value)
    private, name = AsyncCragway.for_folder(docs, shell.settings()) if docs else (None, "")
    query = as_query(question, kb=name or kb or None, filter=wanted)

    async def from_folder(gateway: AsyncCragway, folder: Path) -> tuple[Result, bool]:
        with shell.progress_bar() as progress:
            # This index only mirrors the folder, so there is nothing in it to protect.
            report = await gateway.ingest(name, folder, prune=True, progress=progress)
        report_problems(report)
        if not await gateway.knowledge_bases():
            raise InvalidInputError(f"none of the documents in {folder} could be read")
        return await gateway.ask(query), not report.failed

    async def work(gateway: AsyncCragway) -> tuple[Result, bool]:
        if not docs:
            return await gateway.ask(query), True
        try:
            return await from_folder(gateway, docs)
        except OtherEmbedderError:
            # `kb delete` cannot reach this index, and would hit a knowledge base of the same name.
            shell.complain(f"The embedder has changed, so {docs} is indexed again.")
            await gateway.parts.stores.delete(name, gateway.parts.centre.snapshot())
            return await from_folder(gateway, docs)

    result, whole = shell.with_gateway(work, private)
    if as_json:
        shell.show_json(result)
    else:
        _show(result)
    if explain:
        _explain(result, stderr=as_json)
    raise typer.Exit(0 if whole else 1)


def _show(result: Result) -> None:
    from cragway.router.evidence import sources

    shell.show(result.answer)
    if result.evidence:
        shell.show("\n" + sources(result))
    if result.degraded:
        shell.complain(f"warning: worked around a fault in {', '.join(result.degraded)}")


def _explain(result: Result, *, stderr: bool) -> None:
    from rich.console import Console
    from rich.text import Text
    from rich.tree import Tree

    confidence = "" if result.confidence is None else f", confidence {result.confidence:.2f}"
    tree = Tree(Text(f"route {result.route}: {result.outcome}{confidence}", "bold"))
    hops = {hop: tree.add(f"hop {hop}") for hop in sorted({step.hop for step in result.steps})}
    for step in result.steps:
        label = Text.assemble(
            (f"{step.verdict} {step.confidence:.2f}", COLOURS[step.verdict]),
            f" → {step.action}  ",
            (f"{step.ms} ms, {step.source}, {step.evaluator}\n", "dim"),
            shell.printable(step.query),
        )
        hops[step.hop].add(label)
    Console(stderr=stderr).print("", tree)
