"""`cragway ingest` and `cragway kb`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cragway.gateway.commands import shell

if TYPE_CHECKING:
    from cragway.knowledge.ingest import IngestReport
    from cragway.knowledge.library import Summary
    from cragway.router import AsyncCragway

app = typer.Typer(help="List and delete knowledge bases.", no_args_is_help=True)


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
    """Show each knowledge base's size and embedder."""

    async def summaries(gateway: AsyncCragway) -> list[Summary]:
        stores, snapshot = gateway.parts.stores, gateway.parts.centre.snapshot()
        return [await stores.summary(name, snapshot) for name in await gateway.knowledge_bases()]

    found = shell.with_gateway(summaries)
    if as_json:
        shell.show_json(found)
        return
    for kb in found:
        shell.show(
            f"{kb.name}: {kb.documents:,} documents, {kb.passages:,} passages, {kb.embedder}"
        )
    if not found:
        shell.complain("There are no knowledge bases yet; `cragway ingest KB PATH` creates one.")


@app.command()
def delete(
    kb: str, yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False
) -> None:
    """Delete a knowledge base's index. Its policy and your files stay."""
    import sys

    if not yes and sys.stdin.isatty():
        typer.confirm(f"Delete the index of {kb}?", abort=True)
    shell.with_gateway(lambda g: g.parts.stores.delete(kb, g.parts.centre.snapshot()))
    shell.show(f"Deleted {kb}")
