"""The commands that look at data and train on it."""

from pathlib import Path
from typing import Annotated

import typer

import ugac
from ugac.cli.options import (
    METHOD_NAMES,
    Device,
    Minutes,
    Preset,
    Quiet,
    Size,
    Steps,
    Subject,
    Swap,
    assignment,
    plain_errors,
)

app = typer.Typer()


@app.command(epilog="Example: ugac demo --out ugac-demo")
def demo(
    out: Annotated[Path, typer.Option(metavar="DIR", help=("The folder to write to."))] = Path(
        "ugac-demo"
    ),
    steps: Annotated[
        int | None,
        typer.Option(metavar="N", help=("Train for this many steps, not for a fixed time.")),
    ] = None,
    device: Device = "auto",
    quiet: Quiet = False,
) -> None:
    """Train on generated head phantoms, and draw the result."""
    with plain_errors():
        typer.echo(ugac.demo(out, steps=steps, device=device, quiet=quiet))


@app.command(epilog="Example: ugac train t1/ t2/ --out run --minutes 10")
def train(
    a: Annotated[
        Path,
        typer.Argument(
            metavar="A|DATASET",
            help="Domain A's images: a folder, a quoted pattern or a .txt file of paths. Or, "
            "alone, a folder with trainA/ and trainB/, A/ and B/, or side-by-side images "
            "in train/.",
        ),
    ],
    out: Annotated[
        Path, typer.Option(metavar="RUN", help=("The folder for the model, its log and samples."))
    ],
    b: Annotated[Path | None, typer.Argument(metavar="B", help="Domain B's images.")] = None,
    method: Annotated[
        str | None, typer.Option(metavar="NAME", help=f"One of {METHOD_NAMES}. Default: ugac-plus.")
    ] = None,
    preset: Preset = None,
    size: Size = None,
    steps: Steps = None,
    minutes: Minutes = None,
    seed: Annotated[
        int | None, typer.Option(metavar="N", help=("The random seed. Default: 0."))
    ] = None,
    device: Device = "auto",
    pairs: Annotated[
        tuple[Path, Path] | None,
        typer.Option(
            metavar="PA PB",
            help=("Two folders of aligned pairs to train on too. Files match by name or subject."),
        ),
    ] = None,
    subject: Subject = None,
    init: Annotated[
        Path | None, typer.Option(metavar="MODEL", help="Start from a model's weights.")
    ] = None,
    swap: Swap = False,
    config: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE.yaml", help=("A file of settings, such as a run's config.yaml.")
        ),
    ] = None,
    assignments: Annotated[
        list[str] | None,
        typer.Option(
            "--set",
            metavar="KEY=VALUE",
            help=("A setting from docs/settings.md, such as data.batch=8. May be repeated."),
        ),
    ] = None,
    quiet: Quiet = False,
) -> None:
    """Train a model on unpaired images. Repeat the command to resume."""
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
            init=init,
            subject=subject,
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
        typer.Argument(
            metavar="PATH", help="An image, folder or pattern, a data set, a run or a model."
        ),
    ],
    subject: Subject = None,
    quiet: Quiet = False,
) -> None:
    """Show how images or a model are read. That includes skipped files, and the scaling."""
    with plain_errors():
        typer.echo(ugac.inspect(path, subject=subject, quiet=quiet))
