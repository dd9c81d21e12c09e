"""The commands that make and use models."""

from pathlib import Path
from typing import Annotated

import typer

import ugac
from ugac.cli.options import (
    METHOD_NAMES,
    Device,
    Minutes,
    Model,
    Passes,
    Preset,
    Quiet,
    Reverse,
    Size,
    Steps,
    Swap,
    assignment,
    plain_errors,
)

app = typer.Typer()


@app.command(epilog="Example: ugac demo --out ugac-demo")
def demo(
    out: Annotated[Path, typer.Option(metavar="DIR", help="Folder to write.")] = Path("ugac-demo"),
    steps: Annotated[int | None, typer.Option(metavar="N", help="Train shorter or longer.")] = None,
    device: Device = "auto",
    quiet: Quiet = False,
) -> None:
    """Train on generated brain phantoms, and draw the result."""
    with plain_errors():
        typer.echo(ugac.demo(out, steps=steps, device=device, quiet=quiet))


@app.command(epilog="Example: ugac train t1/ t2/ --out run --minutes 10")
def train(
    a: Annotated[
        Path,
        typer.Argument(
            metavar="A|DATASET",
            help="Domain A's images; or, alone, a folder with trainA/ and trainB/, "
            "A/ and B/, or side-by-side images in train/.",
        ),
    ],
    out: Annotated[Path, typer.Option(metavar="RUN", help="The run's folder.")],
    b: Annotated[Path | None, typer.Argument(metavar="[B]", help="Domain B's images.")] = None,
    method: Annotated[
        str | None, typer.Option(metavar="NAME", help=f"{METHOD_NAMES}. Default: the first.")
    ] = None,
    preset: Preset = None,
    size: Size = None,
    steps: Steps = None,
    minutes: Minutes = None,
    seed: Annotated[int | None, typer.Option(metavar="N", help="Default: 0.")] = None,
    device: Device = "auto",
    pairs: Annotated[
        tuple[Path, Path] | None,
        typer.Option(metavar="PA PB", help="Two folders of aligned pairs, matched by name."),
    ] = None,
    swap: Swap = False,
    config: Annotated[
        Path | None, typer.Option(metavar="FILE.yaml", help="Settings, as in a run's config.yaml.")
    ] = None,
    assignments: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="One setting, such as data.batch=8."),
    ] = None,
    quiet: Quiet = False,
) -> None:
    """Train on unpaired images. The same command resumes."""
    with plain_errors():
        ugac.train(
            a,
            b,
            out=out,
            method=method,
            preset=preset,
            size=size,
            steps=steps,
            minutes=minutes,
            seed=seed,
            device=device,
            pairs=pairs,
            swap=swap,
            config=config,
            settings=dict(map(assignment, assignments or ())),
            distributed=True,
            quiet=quiet,
        )


@app.command(epilog="Example: ugac inspect t1/")
def inspect(
    path: Annotated[
        Path,
        typer.Argument(metavar="PATH", help="An image, a folder, a data set, a run or a model."),
    ],
    quiet: Quiet = False,
) -> None:
    """Show what ugac finds in a path, what it skips, and how it would scale it."""
    with plain_errors():
        typer.echo(ugac.inspect(path, quiet=quiet))


@app.command(epilog="Example: ugac calibrate run pairs_t1/ pairs_t2/ --out calibrated.safetensors")
def calibrate(
    model: Model,
    a: Annotated[Path, typer.Argument(metavar="PA", help="Images of A that it never saw.")],
    b: Annotated[Path, typer.Argument(metavar="PB", help="Their aligned truths, by name.")],
    out: Annotated[Path, typer.Option(metavar="NEW_MODEL", help="The model file to write.")],
    coverage: Annotated[
        float, typer.Option(metavar="SHARE", help="Of pixels within their intervals.")
    ] = 0.9,
    passes: Passes = None,
    unchecked: Annotated[
        bool,
        typer.Option(
            "--unchecked", help="Take pairs that look unaligned, or unlike the training images."
        ),
    ] = False,
    device: Device = "auto",
    quiet: Quiet = False,
) -> None:
    """Fit σ to the true error, and set intervals. 90% takes 10 pairs, and better 20."""
    with plain_errors():
        ugac.calibrate(
            model,
            a,
            b,
            out=out,
            coverage=coverage,
            passes=passes,
            unchecked=unchecked,
            device=device,
            quiet=quiet,
        )


@app.command(epilog="Example: ugac translate run new_t1/ --out result")
def translate(
    model: Model,
    inputs: Annotated[list[Path], typer.Argument(metavar="INPUT...", help="Images or folders.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Gets images/, sigma/, summary.csv.")],
    reverse: Reverse = False,
    passes: Passes = None,
    precision: Annotated[
        str,
        typer.Option(
            metavar="float32|bfloat16",
            help="bfloat16 is faster where the hardware has it, and good for 8 bits.",
        ),
    ] = "float32",
    device: Device = "auto",
    quiet: Quiet = False,
) -> None:
    """Translate images, each with a map of its uncertainty."""
    with plain_errors():
        ugac.translate(
            model,
            inputs,
            out=out,
            reverse=reverse,
            passes=passes,
            precision=precision,
            distributed=True,
            device=device,
            quiet=quiet,
        )


@app.command(epilog="Example: ugac view run new_t1/")
def view(
    model: Model,
    inputs: Annotated[
        list[Path] | None, typer.Argument(metavar="[INPUT]...", help="Images or folders to offer.")
    ] = None,
    port: Annotated[
        int, typer.Option(metavar="N", min=0, max=65535, help="Default: any free one.")
    ] = 0,
    browser: Annotated[bool, typer.Option(help="Whether to open the page.")] = True,
    device: Device = "auto",
    quiet: Quiet = False,
) -> None:
    """Look at translations and σ in a local page, and damage the input."""
    with plain_errors():
        ugac.view(model, inputs or (), port=port, browser=browser, device=device, quiet=quiet)
