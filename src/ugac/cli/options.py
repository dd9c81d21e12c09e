"""Options and error handling that several commands use."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from ugac.utils.errors import Stopped, UgacError, about

METHOD_NAMES = (
    "ugac-plus, ugac, cyclegan, noisy-cyclegan, guess-cyclegan, distancegan, gcgan, unit, cut, "
    "fastcut"
)

Model = Annotated[
    Path, typer.Argument(metavar="MODEL", help="A model file, a run folder, or hf://owner/name.")
]
Device = Annotated[str, typer.Option(metavar="auto|cpu|cuda|mps", help="The device to compute on.")]
Quiet = Annotated[bool, typer.Option("--quiet", help="Show no progress, only warnings.")]
Reverse = Annotated[bool, typer.Option("--reverse", help="Translate from B to A.")]
Passes = Annotated[
    int | None,
    typer.Option(
        metavar="N",
        help=("Test-time augmentation or dropout passes for σ. Default: the model's own."),
    ),
]
Subject = Annotated[
    str | None,
    typer.Option(
        metavar="PATTERN",
        help="A regular expression that finds the subject (patient or slide) in a file's "
        "relative path. Default: guessed from names and DICOM headers.",
    ),
]
Swap = Annotated[bool, typer.Option("--swap", help="Exchange the domains A and B.")]
Preset = Annotated[
    str | None,
    typer.Option(
        metavar="scan|photo|paper",
        help=("The set of defaults. Default: photo for colour images, else scan."),
    ),
]
Size = Annotated[
    str | None,
    typer.Option(
        metavar="small|full", help=("The networks' size. Default: full on a CUDA GPU, else small.")
    ),
]
Steps = Annotated[
    int | None,
    typer.Option(metavar="N", help="A run's length in steps, in place of --minutes."),
]
Minutes = Annotated[
    float | None,
    typer.Option(
        metavar="M",
        help=(
            "A run's length in minutes, with start-up. Default: 15 on a CPU; on a CUDA GPU, the "
            "length follows from the data."
        ),
    ),
]


@contextmanager
def plain_errors() -> Iterator[None]:
    try:
        yield
    except (UgacError, OSError) as error:
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(1) from None
    except Stopped as stop:
        typer.echo(stop, err=True)
        raise typer.Exit(128 + stop.signal_number) from None


def assignment(text: str) -> tuple[str, Any]:
    from ugac.io.yaml_file import parse_yaml

    key, _, value = text.partition("=")
    with about(f"--set {key}"):
        parsed = parse_yaml(os.fsencode(value))
    if parsed is None:
        raise UgacError(f"--set {text}: is not KEY=VALUE. Write, for example, data.batch=8.")
    return key.strip(), parsed
