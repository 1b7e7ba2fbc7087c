"""`cragway policy`."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from cragway.config.errors import InvalidInputError
from cragway.gateway.commands import shell

if TYPE_CHECKING:
    from cragway.config.centre import InForce
    from cragway.config.edits import Edit
    from cragway.config.source import Source

Value = TypeVar("Value")

app = typer.Typer(help="Show and change thresholds and web policy.", no_args_is_help=True)
Kb = Annotated[str, typer.Argument(help="A knowledge base, or `defaults`.")]
OptionalFile = Annotated[Path | None, typer.Argument(help="A policy in YAML or JSON.")]
IfVersion = Annotated[
    str | None, typer.Option(help="Write only if this is still the version, as `diff` gave it.")
]


def _read(read: Callable[[Source], Value]) -> Value:
    async def work(source: Source) -> Value:
        return read(source)

    return shell.with_source(work)


def read_policy(file: Path) -> str:
    from cragway.config.files import decode, naming
    from cragway.config.history import MAX_POLICY_BYTES
    from cragway.config.policy import parse_layer

    with naming(file):
        try:
            with file.open("rb") as opened:
                data = opened.read(MAX_POLICY_BYTES + 1)
        except OSError as error:
            raise InvalidInputError(error.strerror) from None
        if len(data) > MAX_POLICY_BYTES:
            raise InvalidInputError(f"over the limit of {MAX_POLICY_BYTES:,} bytes")
        parse_layer(text := decode(data))
    return text


def _report(heading: str, edit: Edit) -> None:
    shell.show(f"{heading} (version {edit.version})")
    for line in edit.changes or ["no value in force changes"]:
        shell.show(f"  {line}")
    for mask in edit.masked:
        shell.complain(f"note: {mask}")


@app.command()
def show(kb: Kb = "defaults", as_json: shell.AsJson = False) -> None:
    """Show the values in force, and where each came from."""
    import json

    from cragway.config.centre import Centre
    from cragway.config.edits import policy_key
    from cragway.config.policy import flatten

    async def read(source: Source) -> InForce | str:
        return Centre(source, quiet=True).snapshot().found(kb)

    policy_key(kb)
    if isinstance(found := shell.with_source(read, or_snapshot=True), str):
        raise InvalidInputError(found)
    if as_json:
        shell.show_json(found)
    else:
        shell.show(f"# {kb}, version {found.version}")
        for path, value in flatten(found.policy.model_dump()):
            line = f"{path}: {json.dumps(value, ensure_ascii=False)}"
            shell.show(f"{line:<48} # {found.origins[path]}")
    if found.error:
        raise InvalidInputError(f"{found.error} (shown is the last good policy, with the web off)")


@app.command("set")
def set_(
    kb: Kb,
    assignments: Annotated[list[str], typer.Argument(metavar="KEY=VALUE...")],
    if_version: IfVersion = None,
) -> None:
    """Change values, as in thresholds.correct=0.8. `KEY=` inherits again."""
    from cragway.config.edits import parse_assignments, set_values

    changes = parse_assignments(assignments)
    edit = shell.with_source(lambda s: set_values(s, kb, changes, if_version=if_version))
    _report(f"{kb}: set {', '.join(changes)}", edit)


@app.command()
def apply(kb: Kb, file: Path, if_version: IfVersion = None) -> None:
    """Replace the whole policy with a YAML or JSON file."""
    from cragway.config.edits import apply_text

    text = read_policy(file)
    edit = shell.with_source(lambda s: apply_text(s, kb, text, if_version=if_version))
    _report(f"{kb}: applied {file}", edit)


@app.command()
def validate(
    file: OptionalFile = None,
    kb: Annotated[str, typer.Option(help="Whose policy the file would be.")] = "defaults",
) -> None:
    """Check a file, or else every stored policy. Nothing is written."""
    from cragway.config.centre import Centre
    from cragway.config.edits import preview
    from cragway.config.source import DEFAULTS_KEY, LIVE_FOLDERS

    def faults(source: Source) -> list[str]:
        if file:
            preview(source, kb, read_policy(file))
            return []
        snapshot = Centre(source, quiet=True).snapshot()
        strays = [
            f"{source.place(key)} is never read; a policy belongs at {source.place('kb/NAME')}"
            for key in snapshot.entries
            if key != DEFAULTS_KEY and key.rpartition("/")[0] not in LIVE_FOLDERS
        ]
        return [*dict.fromkeys(snapshot.errors().values()), *strays]

    if found := _read(faults):
        for fault in found:
            shell.complain(f"error: {fault}")
        raise typer.Exit(2)
    shell.show(f"{file} is valid for {kb}" if file else "Every stored policy is valid")


@app.command()
def diff(
    kb: Kb,
    file: OptionalFile = None,
    to: Annotated[int | None, typer.Option(help="A revision, in place of a file.")] = None,
) -> None:
    """Show what `apply` would change, or without a file what `rollback` would."""
    from cragway.config.edits import preview, revision

    if file and to is not None:
        raise InvalidInputError("give a file or --to, not both")
    edit = _read(lambda s: preview(s, kb, read_policy(file) if file else revision(s, kb, to).text))
    _report(f"{kb}: changes from what is stored", edit)


@app.command()
def history(kb: Kb = "defaults", as_json: shell.AsJson = False) -> None:
    """Show who changed what, and when, newest first."""
    from cragway.config.edits import policy_key
    from cragway.config.history import revisions

    found = _read(lambda source: revisions(source, policy_key(kb)))[::-1]
    if as_json:
        shell.show_json(found)
        return
    for each in found:
        by = f" by {each.who} at {each.when:%Y-%m-%d %H:%M:%S} UTC" if each.when else ""
        shell.show(f"{each.number}: {each.action}{by}")
        for line in each.changes if each.when else (each.text or "no policy").splitlines():
            shell.show(f"  {line}")


@app.command()
def rollback(
    kb: Kb,
    to: Annotated[int | None, typer.Option(help="A revision, as `history` numbers them.")] = None,
    if_version: IfVersion = None,
) -> None:
    """Go back to the previous valid revision, or to the one given."""
    from cragway.config.edits import roll_back

    edit = shell.with_source(lambda source: roll_back(source, kb, to, if_version=if_version))
    _report(f"{kb}: rolled back", edit)


@app.command()
def restore() -> None:
    """Write what an emptied Consul lost back to it, from this machine's snapshot."""
    from cragway.config.consul_source import ConsulSource

    async def work(source: Source) -> list[str]:
        if not isinstance(source, ConsulSource):
            raise InvalidInputError("there is no Consul to restore; set CRAGWAY_CONSUL__URL")
        return await source.restore()

    keys = shell.with_source(work, or_snapshot=True)
    shell.show(f"Restored {', '.join(keys)}" if keys else "This machine knows of nothing lost")


@app.command()
def schema() -> None:
    """Print the JSON Schema of a policy."""
    from cragway.config.policy import json_schema

    shell.show_json(json_schema())
