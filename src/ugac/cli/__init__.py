"""The `ugac` command: parse, call the Python function, print."""

import os
from typing import Annotated

import typer

from ugac.cli import exchange, models, studies
from ugac.cli.allocator import keep_freed_memory
from ugac.cli.options import plain_errors
from ugac.errors import UgacError

_SHARED = "train", "translate"

app = typer.Typer(
    help="Unpaired image-to-image translation with per-pixel uncertainty.",
    epilog="Example: ugac train t1/ t2/ --out run && ugac translate run new_t1/ --out result",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.add_typer(models.app)
app.add_typer(studies.app)
app.add_typer(exchange.app)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(f"ugac {version('ugac')}")
        raise typer.Exit


@app.callback()
def main(
    context: typer.Context,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    keep_freed_memory()
    if "TORCHELASTIC_RUN_ID" in os.environ and context.invoked_subcommand not in _SHARED:
        with plain_errors():
            raise UgacError(
                f"only {' and '.join(_SHARED)} share out their work. Leave out torchrun."
            )
