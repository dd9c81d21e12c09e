"""The commands that measure a model against held-out images."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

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
    Subject,
    Swap,
    assignment,
    plain_errors,
)
from ugac.utils.errors import Incomplete

app = typer.Typer()

Paired = Annotated[
    bool | None,
    typer.Option(
        "--paired/--unpaired",
        help=(
            "Whether files with the same name are aligned pairs. Default: checked by comparing "
            "their edges."
        ),
    ),
]
Palette = Annotated[
    str | None,
    typer.Option(
        metavar="facades|cityscapes|maps|FILE",
        help="The class colours of the label images. Adds segmentation scores.",
    ),
]
Realism = Annotated[
    bool | None,
    typer.Option(
        "--realism/--no-realism",
        help=(
            "Measure realism in DINOv2's features. Default: only without pairs, and if "
            "ugac[realism] is installed."
        ),
    ),
]
Clip = Annotated[bool, typer.Option("--clip", help="Clip damaged input to the images' range.")]
Limit = Annotated[int | None, typer.Option(metavar="N", help="Score at most N files.")]


@app.command(epilog="Example: ugac evaluate run test_t1/ test_t2/ --out report")
def evaluate(
    model: Annotated[
        Path,
        typer.Argument(
            metavar="MODEL",
            help="A model file, a run folder, hf://owner/name, or another tool's outputs.",
        ),
    ],
    a: Annotated[
        Path,
        typer.Argument(
            metavar="A|DATASET",
            help="Held-out images of domain A; or, alone, a data set with a test or val split.",
        ),
    ],
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="The folder for report.html and metrics.json.")
    ],
    b: Annotated[
        Path | None, typer.Argument(metavar="B", help="Held-out images of domain B.")
    ] = None,
    compare: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="MODEL", help=("Another model or output folder to score. May be repeated.")
        ),
    ] = None,
    reverse: Reverse = False,
    damage: Annotated[
        str,
        typer.Option(
            metavar="none|paper|all|KIND,KIND",
            help=(
                "The kinds of damage to apply to the input, such as gaussian,blur. none is fastest."
            ),
        ),
    ] = "all",
    mask: Annotated[
        Path | None,
        typer.Option(
            metavar="MASKS",
            help=(
                "Score only where a mask is not zero. Give a folder with a mask for each input, "
                "or one file for all."
            ),
        ),
    ] = None,
    subject: Subject = None,
    paired: Paired = None,
    palette: Palette = None,
    scorer_data: Annotated[
        Path | None,
        typer.Option(
            metavar="DATASET",
            help=(
                "Pairs to train the segmentation network for --palette on. Default: the scored "
                "pairs."
            ),
        ),
    ] = None,
    realism: Realism = None,
    clip: Clip = False,
    limit: Limit = None,
    seed: Annotated[int, typer.Option(metavar="N", help="The random seed of the damage.")] = 0,
    passes: Passes = None,
    device: Device = "auto",
    quiet: Quiet = False,
) -> None:
    """Report a model's accuracy, robustness and uncertainty."""
    with plain_errors(), _verdict_despite_errors():
        metrics = ugac.evaluate(
            model,
            a,
            b,
            out=out,
            compare=compare or (),
            reverse=reverse,
            damage=damage,
            mask=mask,
            subject=subject,
            paired=paired,
            palette=palette,
            scorer_data=scorer_data,
            realism=realism,
            clip=clip,
            limit=limit,
            seed=seed,
            passes=passes,
            device=device,
            quiet=quiet,
        )
    _print_verdict(metrics)


@app.command(epilog="Example: ugac benchmark data/ --out study --methods ugac-plus,cut --seeds 3")
def benchmark(
    dataset: Annotated[
        Path,
        typer.Argument(
            metavar="DATASET",
            help=("A data set's folder, as for train, with a test or val split to score."),
        ),
    ],
    out: Annotated[
        Path,
        typer.Option(
            metavar="DIR", help=("The folder for report.html, results.csv, figures and runs.")
        ),
    ],
    methods: Annotated[
        str | None,
        typer.Option(
            metavar="NAME,NAME",
            help=(
                "The methods to compare. NAME@LABEL adds a variant with its own --set values. "
                f"Default: {METHOD_NAMES}."
            ),
        ),
    ] = None,
    seeds: Annotated[
        int, typer.Option(metavar="N", help=("How many seeds to train each method with."))
    ] = 1,
    search: Annotated[
        int,
        typer.Option(
            metavar="N",
            help=(
                "Let each baseline try up to N sets of loss weights first, each for a sixth of a "
                "run."
            ),
        ),
    ] = 0,
    preset: Preset = None,
    size: Size = None,
    steps: Steps = None,
    minutes: Minutes = None,
    swap: Swap = False,
    resize: Annotated[
        int | None,
        typer.Option(
            metavar="N", help="Resize all images to N×N. Default: 256 for --preset paper."
        ),
    ] = None,
    assignments: Annotated[
        list[str] | None,
        typer.Option(
            "--set",
            metavar="[METHOD:]KEY=VALUE",
            help="A setting, for one method or for all that have it.",
        ),
    ] = None,
    subject: Subject = None,
    paired: Paired = None,
    palette: Palette = None,
    realism: Realism = None,
    clip: Clip = False,
    limit: Limit = None,
    device: Device = "auto",
    quiet: Quiet = False,
) -> None:
    """Train and compare methods, as the paper does. Repeat the command to resume."""
    with plain_errors(), _verdict_despite_errors():
        metrics = ugac.benchmark(
            dataset,
            out=out,
            methods=methods,
            seeds=seeds,
            search=search,
            preset=preset,
            size=size,
            steps=steps,
            minutes=minutes,
            swap=swap,
            resize=resize,
            settings=dict(map(assignment, assignments or ())),
            subject=subject,
            paired=paired,
            palette=palette,
            realism=realism,
            clip=clip,
            limit=limit,
            device=device,
            quiet=quiet,
        )
    _print_verdict(metrics)


@contextmanager
def _verdict_despite_errors() -> Iterator[None]:
    try:
        yield
    except Incomplete as error:
        _print_verdict(error.metrics)
        raise


def _print_verdict(metrics: Mapping[str, Any]) -> None:
    for finding in metrics["verdict"]:
        typer.echo(f"{finding['headline']}\n  {finding['detail']}")


@app.command(epilog="Example: ugac calibrate run pairs_t1/ pairs_t2/ --out calibrated.safetensors")
def calibrate(
    model: Model,
    a: Annotated[
        Path,
        typer.Argument(metavar="PA", help=("Images of domain A that were not used in training.")),
    ],
    b: Annotated[
        Path,
        typer.Argument(metavar="PB", help=("The aligned images of domain B, with matching names.")),
    ],
    out: Annotated[Path, typer.Option(metavar="NEW_MODEL", help="The model file to write.")],
    coverage: Annotated[
        float,
        typer.Option(
            metavar="SHARE", help=("The share of pixels whose interval should hold the true value.")
        ),
    ] = 0.9,
    subject: Subject = None,
    passes: Passes = None,
    unchecked: Annotated[
        bool,
        typer.Option(
            "--unchecked", help="Accept pairs that look misaligned, or unlike the training images."
        ),
    ] = False,
    device: Device = "auto",
    quiet: Quiet = False,
) -> None:
    """Fit σ and prediction intervals on aligned pairs.

    Intervals of 90% need pairs of at least 10 subjects, and are much tighter with 20.
    """
    with plain_errors():
        ugac.calibrate(
            model,
            a,
            b,
            out=out,
            coverage=coverage,
            subject=subject,
            passes=passes,
            unchecked=unchecked,
            device=device,
            quiet=quiet,
        )
