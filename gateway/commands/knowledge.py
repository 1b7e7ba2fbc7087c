"""`cragway ingest` and `cragway kb`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cragway.config.errors import CragwayError
from cragway.gateway.commands import shell

if TYPE_CHECKING:
    from cragway.knowledge.ingest import IngestReport
    from cragway.knowledge.shelf import Summary
    from cragway.router import AsyncCragway

app = typer.Typer(help="List, place, attach and delete knowledge bases.", no_args_is_help=True)


def ingest(
    kb: str,
    paths: list[Path],
    prune: Annotated[
        bool, typer.Option("--prune", help="Allow dropping more than half of a folder's documents.")
    ] = False,
) -> None:
    """Create a knowledge base from files and folders, or bring it up to date."""
    with shell.progress_bar() as progress:
        report = shell.with_gateway(lambda g: g.ingest(kb, *paths, prune=prune, progress=progress))
    report_problems(report)
    shell.show(
        f"{kb}: {report.added} added, {report.updated} updated, {report.unchanged} unchanged, "
        f"{report.dropped} dropped, {len(report.failed)} failed"
    )
    raise typer.Exit(1 if report.failed else 0)


def report_problems(report: IngestReport) -> None:
    if skipped := report.unsupported:
        names = ", ".join(file.name for file in skipped[:5]) + (", …" if skipped[5:] else "")
        shell.complain(f"skipped {len(skipped)} of a type that Cragway does not read: {names}")
    for label, problems in (("warning", report.warnings), ("error", report.failed)):
        for file, cause in problems.items():
            shell.complain(f"{label}: {file}: {cause}")


@app.command("list")
def list_(as_json: shell.AsJson = False) -> None:
    """Show each knowledge base's size, embedder and store."""
    problems = []

    async def summaries(gateway: AsyncCragway) -> list[Summary]:
        stores, snapshot, found = gateway.parts.stores, gateway.parts.centre.snapshot(), []
        for name in await gateway.knowledge_bases():
            try:
                found.append(await stores.summary(name, snapshot))
            except CragwayError as error:
                problems.append(f"error: {name}: {error}")
        return found

    found = shell.with_gateway(summaries)
    if as_json:
        shell.show_json(found)
    for kb in [] if as_json else found:
        passages = "" if kb.passages is None else f"{kb.passages:,} passages, "
        shell.show(f"{kb.name}: {kb.documents:,} documents, {passages}{kb.embedder} ({kb.store})")
    for problem in problems:
        shell.complain(problem)
    if not (found or problems or as_json):
        shell.complain("There are no knowledge bases yet; `cragway ingest KB PATH` creates one.")
    raise typer.Exit(1 if problems else 0)


@app.command()
def bind(kb: str, connection: str) -> None:
    """Keep a new knowledge base on a named connection. Then ingest into it."""
    _bind(kb, {"connection": connection})
    shell.show(f"Bound {kb} to {connection}")


@app.command()
def attach(
    kb: str,
    index: Annotated[str, typer.Argument(help="An existing index or alias.")],
    text: Annotated[str, typer.Option(help="The field that holds the text.")],
    title: Annotated[str | None, typer.Option(help="The field that holds the title.")] = None,
    id_: Annotated[
        str | None, typer.Option("--id", help="The field to cite as the document, if not _id.")
    ] = None,
    metadata: Annotated[
        list[str] | None, typer.Option(help="A field to return and filter by. Repeatable.")
    ] = None,
    vector: Annotated[str | None, typer.Option(help="A field of vectors to search too.")] = None,
    embedder: Annotated[
        str | None, typer.Option(help="The model that made them, which Cragway must use too.")
    ] = None,
    connection: Annotated[str, typer.Option(help="A connection from the settings.")] = "default",
) -> None:
    """Serve an existing Elasticsearch or OpenSearch index as a knowledge base, read-only."""
    fields = {"text": text, "title": title, "id": id_, "metadata": metadata or [], "vector": vector}
    _bind(kb, {"connection": connection, "index": index, "fields": fields, "embedder": embedder})
    shell.show(f"Attached {index} as {kb}")


def _bind(kb: str, values: dict[str, Any]) -> None:
    from cragway.knowledge.bindings import as_binding

    binding = as_binding(values)
    shell.with_gateway(lambda g: g.parts.stores.bind(kb, g.parts.centre.snapshot(), binding))


@app.command()
def delete(
    kb: str, yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False
) -> None:
    """Delete a knowledge base's index and binding. Its policy, files and attached index stay."""
    import sys

    if not yes and sys.stdin.isatty():
        typer.confirm(f"Delete the knowledge base {kb}?", abort=True)
    shell.with_gateway(lambda g: g.parts.stores.delete(kb, g.parts.centre.snapshot()))
    shell.show(f"Deleted {kb}")
