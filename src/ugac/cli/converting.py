"""The commands that exchange models with other tools."""

from pathlib import Path
from typing import Annotated

import typer

import ugac
from ugac.cli.options import (
    Model,
    Passes,
    Quiet,
    Reverse,
    plain_errors,
)

app = typer.Typer()


@app.command("import", epilog="Example: ugac import latest_net_G_A.pth --out old.safetensors")
def import_model(
    file: Annotated[Path, typer.Argument(metavar="FILE.pth", help="The generator from A to B.")],
    out: Annotated[Path, typer.Option(metavar="MODEL", help="The model file to write.")],
    back: Annotated[
        Path | None, typer.Option(metavar="FILE.pth", help="The generator from B to A.")
    ] = None,
    running_statistics: Annotated[
        bool,
        typer.Option(
            "--eval", help=("Use batch norm's running statistics, as test.py --eval does.")
        ),
    ] = False,
    quiet: Quiet = False,
) -> None:
    """Convert a generator of CycleGAN, pix2pix or CUT. No code in the file is run."""
    with plain_errors():
        ugac.import_model(
            file,
            out=out,
            back=back,
            running_statistics=running_statistics,
            device="cpu",
            quiet=quiet,
        )


@app.command(epilog="Example: ugac export run --out model.onnx")
def export(
    model: Model,
    out: Annotated[Path, typer.Option(metavar="FILE.onnx", help="The file to write.")],
    reverse: Reverse = False,
    passes: Passes = None,
    quiet: Quiet = False,
) -> None:
    """Export one direction of a model to ONNX. The file includes the scaling and σ."""
    with plain_errors():
        ugac.export(model, out=out, reverse=reverse, passes=passes, quiet=quiet)
