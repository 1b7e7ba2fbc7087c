"""The `cragway` command."""

import gc
import io
import sys

import typer

from cragway.config.errors import CragwayError, InvalidInputError
from cragway.gateway.commands import (
    ask,
    doctor,
    keys,
    knowledge,
    policy,
    serve,
    traffic,
    train,
    tune,
)
from cragway.gateway.commands.shell import complain

app = typer.Typer(
    help="Ask your documents a question. Get a cited answer, or an honest 'not found'.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(ask.ask)
app.command()(knowledge.ingest)
app.command()(serve.serve)
app.command()(doctor.doctor)
app.command("eval")(tune.evaluate)
app.command()(tune.tune)
app.command()(traffic.replay)
app.command()(traffic.gaps)
app.add_typer(knowledge.app, name="kb")
app.add_typer(policy.app, name="policy")
app.add_typer(keys.app, name="keys")
app.add_typer(train.classifier_app, name="classifier")
app.add_typer(train.evaluator_app, name="evaluator")


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # The locale's encoding may lack Chinese.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app()
    except (CragwayError, OSError) as error:
        complain(f"error: {error}")
        sys.exit(2 if isinstance(error, InvalidInputError) else 1)
    finally:
        gc.freeze()  # Or Python walks every object once more as it exits.
