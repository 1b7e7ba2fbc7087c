"""`cragway keys`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

from cragway.gateway.commands import shell

if TYPE_CHECKING:
    from cragway.config.source import Source

app = typer.Typer(help="Create and revoke API keys.", no_args_is_help=True)


@app.command()
def create(
    name: Annotated[str, typer.Argument(help="Who or what the key is for.")],
    kb: Annotated[
        list[str] | None, typer.Option(help="Limit it to this knowledge base. Repeatable.")
    ] = None,
    can: Annotated[
        list[str] | None, typer.Option(help="ask (the default), ingest or admin. Repeatable.")
    ] = None,
    per_minute: Annotated[int, typer.Option(help="Requests a minute, on each replica.")] = 1200,
) -> None:
    """Print a new key. From then on the server requires one."""
    from cragway.gateway.keys import create_key

    shell.show(
        shell.with_source(lambda s: create_key(s, name, kb or None, can or ["ask"], per_minute))
    )
    shell.complain("Keep this key: only its hash is stored.")


@app.command("list")
def list_() -> None:
    """Show each key's id, name and reach."""
    from cragway.gateway.keys import parse_key

    async def each(source: Source) -> None:
        for name, entry in sorted(source.entries().items()):
            if not name.startswith("keys/"):
                continue
            if key := parse_key(entry):
                rights = "revoked" if key.revoked else ", ".join(key.rights)
                reach = "every knowledge base" if key.kbs is None else ", ".join(key.kbs)
                shell.show(f"{key.id}  {key.name}: {rights}; {reach}; {key.per_minute} a minute")
            else:
                shell.complain(f"warning: {source.place(name)} is damaged, and opens nothing")

    shell.with_source(each)


@app.command()
def revoke(id_: Annotated[str, typer.Argument(metavar="ID", help="Or the key itself.")]) -> None:
    """Refuse a key from now on."""
    from cragway.gateway.keys import id_of, revoke_key

    id_ = id_of(id_)
    shell.with_source(lambda source: revoke_key(source, id_))
    shell.show(f"Revoked {id_}")
