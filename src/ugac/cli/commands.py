"""The commands and their options."""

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
        help="Whether files of one name are aligned pairs. Default: told from their edges.",
    ),
]
Palette = Annotated[
    str | None,
    typer.Option(
        metavar="facades|cityscapes|maps|FILE",
        help="The colours of the label images, for Acc.SEGM, IoU.SEGM and IoU.P2P.",
    ),
]
Realism = Annotated[
    bool | None,
    typer.Option(
        "--realism/--no-realism",
        help="Distances in DINOv2's features. Default: without pairs, if the extra is installed.",
    ),
]
Clip = Annotated[bool, typer.Option("--clip", help="Clip damaged input to the images' range.")]
Limit = Annotated[int | None, typer.Option(metavar="N", help="Score at most N images.")]


@app.command(epilog="Example: ugac demo --out ugac-demo")
def demo(
    out: Annotated[Path, typer.Option(metavar="DIR", help="Folder to write.")] = Path("ugac-demo"),
    steps: Annotated[int | None, typer.Option(metavar="N", help="Train shorter or longer.")] = None,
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


@app.command(epilog="Example: ugac evaluate run test_t1/ test_t2/ --out report")
def evaluate(
    model: Model,
    a: Annotated[
        Path,
        typer.Argument(
            metavar="A|DATASET",
            help="Held-out images of domain A; or, alone, a data set with a test or val split.",
        ),
    ],
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="Gets report.html, metrics.json, images.csv.")
    ],
    b: Annotated[
        Path | None, typer.Argument(metavar="[B]", help="Held-out images of domain B.")
    ] = None,
    reverse: Reverse = False,
    paired: Paired = None,
    palette: Palette = None,
    scorer_data: Annotated[
        Path | None,
        typer.Option(
            metavar="DATASET",
            help="Pairs for IoU.P2P's scorer to train on. Default: the scored pairs.",
        ),
    ] = None,
    realism: Realism = None,
    clip: Clip = False,
    limit: Limit = None,
    seed: Annotated[int, typer.Option(metavar="N", help="Of the damage.")] = 0,
    passes: Passes = None,
    device: Device = "auto",
    quiet: Quiet = False,
) -> None:
    """Report a model's accuracy, and how it survives damaged input."""
    with plain_errors(), _verdict_despite_errors():
        metrics = ugac.evaluate(
            model,
            a,
            b,
            out=out,
            reverse=reverse,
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
        typer.Argument(metavar="DATASET", help="As for train, with a test or val split to score."),
    ],
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="Gets report.html, results.csv, figures and runs.")
    ],
    methods: Annotated[
        str | None, typer.Option(metavar="NAME,NAME", help=f"Default: {METHOD_NAMES}.")
    ] = None,
    seeds: Annotated[int, typer.Option(metavar="N", help="Runs of each method.")] = 1,
    search: Annotated[
        int,
        typer.Option(
            metavar="N",
            help="Loss weightings that each baseline tries first, each for a sixth of a run.",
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
    paired: Paired = None,
    palette: Palette = None,
    realism: Realism = None,
    clip: Clip = False,
    limit: Limit = None,
    device: Device = "auto",
    quiet: Quiet = False,
) -> None:
    """Train and compare methods, as the paper does. The same command resumes."""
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
        typer.echo(f"{finding['headline']} {finding['detail']}")


@app.command("import", epilog="Example: ugac import latest_net_G_A.pth --out old.safetensors")
def import_model(
    file: Annotated[Path, typer.Argument(metavar="FILE.pth", help="The generator from A to B.")],
    out: Annotated[Path, typer.Option(metavar="MODEL", help="The model file to write.")],
    back: Annotated[
        Path | None, typer.Option(metavar="FILE.pth", help="The generator from B to A.")
    ] = None,
    running_statistics: Annotated[
        bool, typer.Option("--eval", help="Have batch norm use its running statistics.")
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
    """Write one direction as ONNX, with its scaling and σ, for any size."""
    with plain_errors():
        ugac.export(model, out=out, reverse=reverse, passes=passes, quiet=quiet)
