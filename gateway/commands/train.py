"""`cragway classifier train` and `cragway evaluator train`."""

from __future__ import annotations

from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cragway.config.errors import ConfigurationError
from cragway.gateway.commands import shell

if TYPE_CHECKING:
    from cragway.router import AsyncCragway

classifier_app = typer.Typer(help="Train the query classifier.", no_args_is_help=True)
evaluator_app = typer.Typer(help="Train the evaluator.", no_args_is_help=True)
Out = Annotated[Path, typer.Option(help="Where to write the weights.", dir_okay=False)]


@classifier_app.command("train")
def train_classifier(
    labels: Annotated[
        list[Path],
        typer.Argument(help="JSON Lines, CSV or XLSX with `question` and `route`, or folders."),
    ],
    out: Out = Path("classifier.safetensors"),
) -> None:
    """Fit the classifier to labelled questions."""
    from cragway.classifier.training import read_labelled, train

    labelled = read_labelled(labels)

    async def work(gateway: AsyncCragway) -> None:
        await train(
            labelled, await gateway.parts.local_embedder(gateway.parts.settings.embedder), out
        )

    shell.with_gateway(work)
    shell.show(
        f"Trained on {len(labelled):,} questions. Use it with CRAGWAY_CLASSIFIER={out.resolve()}"
    )


@evaluator_app.command("train")
def train_evaluator(
    folders: Annotated[
        list[Path], typer.Argument(help="Searched for train.jsonl beside corpus.jsonl or docs/.")
    ],
    out: Out = Path("evaluator.safetensors"),
    start: Annotated[
        str | None,
        typer.Option(
            help="A weight file or a published cross-encoder. Default: the shipped weights."
        ),
    ] = None,
    epochs: Annotated[int, typer.Option(min=0, help="With 0, it is only calibrated.")] = 1,
    rate: Annotated[float, typer.Option(min=0, help="The peak learning rate.")] = 4e-5,
    seed: int = 0,
) -> None:
    """Fine-tune the evaluator on labelled questions, then calibrate it on those held out."""
    import asyncio

    if not (find_spec("torch") and find_spec("transformers")):
        raise ConfigurationError(
            "training needs the `train` extra: in a clone, `pip install '.[train]'`"
        )
    from cragway.crag.evaluator import SHIPPED
    from cragway.training.recipe import Recipe

    origin = Path(start) if start and start.endswith(".safetensors") else start or SHIPPED
    asyncio.run(Recipe(shell.settings(), origin, epochs, rate, seed).run(folders, out))
    shell.show(f"Use it with CRAGWAY_EVALUATOR={out.resolve()}")
