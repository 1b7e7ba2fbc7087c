"""`cragway policy`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

from cragway.gateway.commands import shell

if TYPE_CHECKING:
    from cragway.config.centre import InForce
    from cragway.config.source import Source

app = typer.Typer(help="Show and change thresholds and web policy.", no_args_is_help=True)
Kb = Annotated[str, typer.Argument(help="A knowledge base, or `defaults`.")]


@app.command()
def show(kb: Kb = "defaults", as_json: shell.AsJson = False) -> None:
    """Show the values in force, and where each came from."""
    import json

    from cragway.config.centre import resolve
    from cragway.config.edits import policy_key
    from cragway.config.policy import flatten

    async def read(source: Source) -> InForce:
        return resolve(source.entries(), policy_key(kb), source)

    found = shell.with_source(read)
    if as_json:
        shell.show_json(found)
        return
    shell.show(f"# {kb}, version {found.version}")
    for path, value in flatten(found.policy.model_dump()):
        shell.show(
            f"{f'{path}: {json.dumps(value, ensure_ascii=False)}':<48} # {found.origins[path]}"
        )


@app.command("set")
def set_(kb: Kb, assignments: Annotated[list[str], typer.Argument(metavar="KEY=VALUE...")]) -> None:
    """Change values, as in thresholds.correct=0.8. `KEY=` inherits again."""
    from cragway.config.edits import parse_assignments, set_values

    changes = parse_assignments(assignments)
    shell.with_source(lambda source: set_values(source, kb, changes))
    shell.show(f"{kb}: set {', '.join(changes)}")
