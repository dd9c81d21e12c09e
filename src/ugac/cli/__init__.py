"""The `ugac` command: parse, call the Python function, print."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

import ugac
from ugac.errors import Stopped, UgacError

app = typer.Typer(
    help="Unpaired image-to-image translation with per-pixel uncertainty.",
    epilog="Example: ugac train t1/ t2/ --out run && ugac translate run new_t1/ --out result",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Device = Annotated[str, typer.Option(metavar="auto|cpu|cuda|mps", help="Where to run.")]
Quiet = Annotated[bool, typer.Option("--quiet", help="Show no progress.")]


@contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        yield
    except (UgacError, OSError) as error:
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(1) from None
    except Stopped as stop:
        typer.echo(stop, err=True)
        raise typer.Exit(128 + stop.signal_number) from None


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(f"ugac {version('ugac')}")
        raise typer.Exit


@app.callback()
def main(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


@app.command(epilog="Example: ugac demo --out ugac-demo")
def demo(
    out: Annotated[Path, typer.Option(metavar="DIR", help="Folder to write.")] = Path("ugac-demo"),
    steps: Annotated[int | None, typer.Option(metavar="N", help="Train shorter or longer.")] = None,
    device: Device = "auto",
    quiet: Quiet = False,
) -> None:
    """Train on generated brain phantoms, and draw the result."""
    with _plain_errors():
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
        str | None, typer.Option(metavar="NAME", help="ugac-plus (the default) or ugac.")
    ] = None,
    preset: Annotated[
        str | None,
        typer.Option(metavar="scan|photo|paper", help="Default: photo for colour, else scan."),
    ] = None,
    size: Annotated[
        str | None, typer.Option(metavar="small|full", help="Default: small on a CPU, else full.")
    ] = None,
    steps: Annotated[
        int | None, typer.Option(metavar="N", help="Length in steps. Default: from the data.")
    ] = None,
    minutes: Annotated[
        float | None, typer.Option(metavar="M", help="Length in minutes, start-up included.")
    ] = None,
    seed: Annotated[int | None, typer.Option(metavar="N", help="Default: 0.")] = None,
    device: Device = "auto",
    pairs: Annotated[
        tuple[Path, Path] | None,
        typer.Option(metavar="PA PB", help="Two folders of aligned pairs, matched by name."),
    ] = None,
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
    with _plain_errors():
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
            config=config,
            settings=dict(map(_assignment, assignments or ())),
            quiet=quiet,
        )


@app.command(epilog="Example: ugac translate run new_t1/ --out result")
def translate(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A model file or a run folder.")],
    inputs: Annotated[list[Path], typer.Argument(metavar="INPUT...", help="Images or folders.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Gets images/, sigma/, summary.csv.")],
    reverse: Annotated[bool, typer.Option("--reverse", help="Translate from B to A.")] = False,
    device: Device = "auto",
    quiet: Quiet = False,
) -> None:
    """Translate images, each with a map of its uncertainty."""
    with _plain_errors():
        ugac.translate(model, inputs, out=out, reverse=reverse, device=device, quiet=quiet)


def _assignment(text: str) -> tuple[str, Any]:
    import yaml

    key, _, value = text.partition("=")
    try:
        parsed = yaml.safe_load(value)
    except yaml.YAMLError:
        parsed = None
    if parsed is None:
        raise UgacError(f"--set {text}: is not KEY=VALUE. Write, for example, data.batch=8.")
    return key.strip(), parsed
