"""`cragway replay` and `cragway gaps`, which read the decision log."""

from __future__ import annotations

import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cragway.config.errors import InvalidInputError
from cragway.gateway.commands import shell

if TYPE_CHECKING:
    from cragway.router import AsyncCragway
    from cragway.router.decisions.gaps import Gaps
    from cragway.router.decisions.ledger import Selection
    from cragway.router.decisions.replay import Replay

Days = Annotated[float, typer.Option(help="How far back to look.")]


async def _recent(gateway: AsyncCragway, kb: str, days: float) -> Selection:
    from cragway.router.access import require
    from cragway.router.decisions.ledger import Selection
    from cragway.router.decisions.log import DAY

    if not days > 0:
        raise InvalidInputError(f"--days is {days}; give a number above 0")
    await require(gateway.parts.stores, gateway.parts.centre.snapshot(), [kb])
    return Selection(kb, since=time.time() - days * DAY)


def one_line(text: str | None) -> str:
    return "(text not kept)" if text is None else " ".join(text.split())


def replay(
    kb: str,
    assignments: Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...")] = None,
    policy: Annotated[
        Path | None, typer.Option(help="A whole policy, as for `policy apply`.")
    ] = None,
    days: Days = 7,
    flips: Annotated[int, typer.Option(min=0, max=1000, help="How many flips to list.")] = 20,
    as_json: shell.AsJson = False,
) -> None:
    """Show what a policy change would have done to logged traffic. No model runs."""
    from cragway.config.edits import parse_assignments
    from cragway.config.policy import parse_layer
    from cragway.gateway.commands.policy import read_policy
    from cragway.router.decisions.replay import propose, what_if

    changes = parse_assignments(assignments or [])
    whole = parse_layer(read_policy(policy)) if policy else None

    async def work(gateway: AsyncCragway) -> Replay:
        selection, snapshot = await _recent(gateway, kb, days), gateway.parts.centre.snapshot()
        current, proposed = snapshot.policy(kb).policy, propose(snapshot, kb, changes, whole)
        return await what_if(gateway.parts.decisions, selection, current, proposed, flips)

    found = shell.with_gateway(work)
    if as_json:
        shell.show_json(found)
        return
    shell.show(f"{kb}: {found.decisions:,} decisions in the last {days:g} days\n")
    shell.show(f"{'':10}{'logged':>10}{'replayed':>10}{'change':>10}")
    for name, before in vars(found.before).items():
        after = getattr(found.after, name)
        shell.show(f"{name:10}{before:10,}{after:10,}{after - before:+10,}")
    shell.show(f"\nVerdicts that flip: {found.flipped:,}")
    for flip in found.flips:
        change = f"{flip.before} -> {flip.after}{'?' if flip.doubt else ''}"
        shell.show(f"  {flip.confidence or 0:.2f}  {change:24} {one_line(flip.question)}")
    for note in found.notes:
        shell.show(f"note: {note}")


def gaps(
    kb: str,
    days: Days = 30,
    top: Annotated[int, typer.Option(min=1, help="How many topics to show.")] = 20,
    as_json: shell.AsJson = False,
) -> None:
    """Show unanswered questions by topic: the documents to write next."""
    from cragway.router.decisions.gaps import find_gaps

    async def work(gateway: AsyncCragway) -> Gaps:
        selection, parts = await _recent(gateway, kb, days), gateway.parts
        return await find_gaps(parts.decisions, selection, await parts.embedder(), top)

    found = shell.with_gateway(work)
    if as_json:
        shell.show_json(found)
        return
    shell.show(f"{kb}: {found.unanswered:,} unanswered questions in the last {days:g} days")
    for gap in found.gaps:
        nearest = f"  (nearest: {gap.nearest})" if gap.nearest else ""
        shell.show(f"\n{gap.count:6,}  {one_line(gap.topic)}{nearest}")
        for question in gap.questions:
            if question != gap.topic:
                shell.show(f"{'':10}{one_line(question)}")
    if found.ungrouped:
        shell.show(
            f"\nnote: {found.ungrouped:,} had no text in the log, or were too rare to group."
        )
