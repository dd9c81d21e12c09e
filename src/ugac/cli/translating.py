"""The commands that apply a model to images."""

from pathlib import Path
from typing import Annotated

import typer

import ugac
from ugac.cli.options import (
    Device,
    Model,
    Passes,
    Quiet,
    Reverse,
    plain_errors,
)

app = typer.Typer()


@app.command(epilog="Example: ugac translate run new_t1/ --out result")
def translate(
    model: Model,
    inputs: Annotated[
        list[Path],
        typer.Argument(
            metavar="INPUT...", help="Images, folders, quoted patterns or .txt files of paths."
        ),
    ],
    out: Annotated[
        Path, typer.Option(metavar="DIR", help=("The folder for images/, sigma/ and summary.csv."))
    ],
    reverse: Reverse = False,
    level: Annotated[
        int,
        typer.Option(
            metavar="N", min=0, help=("The pyramid level of slides; 0 is full resolution.")
        ),
    ] = 0,
    passes: Passes = None,
    precision: Annotated[
        str,
        typer.Option(
            metavar="float32|bfloat16",
            help=(
                "bfloat16 is faster on hardware that supports it, and precise enough for 8-bit "
                "output."
            ),
        ),
    ] = "float32",
    device: Device = "auto",
    quiet: Quiet = False,
) -> None:
    """Translate images, each with a map of its uncertainty σ. Repeat the command to resume."""
    with plain_errors():
        ugac.translate(
            model,
            inputs,
            out=out,
            reverse=reverse,
            level=level,
            passes=passes,
            precision=precision,
            distributed=True,
            device=device,
            quiet=quiet,
        )


@app.command(epilog="Example: ugac view run new_t1/ --target new_t2/")
def view(
    model: Model,
    inputs: Annotated[
        list[Path] | None, typer.Argument(metavar="[INPUT]...", help="Images or folders to show.")
    ] = None,
    target: Annotated[
        Path | None,
        typer.Option(
            metavar="TARGETS",
            help="The real images to show beside the translations, matched to the inputs by name.",
        ),
    ] = None,
    reverse: Reverse = False,
    port: Annotated[
        int, typer.Option(metavar="N", min=0, max=65535, help="Default: any free one.")
    ] = 0,
    browser: Annotated[bool, typer.Option(help="Whether to open the page.")] = True,
    device: Device = "auto",
    quiet: Quiet = False,
) -> None:
    """Look at translations and σ in a browser."""
    with plain_errors():
        ugac.view(
            model,
            inputs or (),
            target=target or (),
            reverse=reverse,
            port=port,
            browser=browser,
            device=device,
            quiet=quiet,
        )
