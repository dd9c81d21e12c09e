"""The `ugac` command: parse, call the Python function, print."""

import atexit
import codecs
import ctypes
import gc
import io
import os
import platform
import sys
from typing import Annotated, Any

import typer

from ugac.cli import converting, evaluating, training, translating
from ugac.cli.options import plain_errors
from ugac.utils.errors import UgacError

_SHARED = "train", "translate"
_SPELLED = str.maketrans({"σ": "sigma", "α": "alpha", "β": "beta", "×": "x", "−": "-", "→": "->"})


def _spelled_out(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    text = error.object[error.start : error.end].translate(_SPELLED)
    return text.encode("ascii", "backslashreplace").decode(), error.end


class _App(typer.Typer):
    def __call__(self, *arguments: Any, **options: Any) -> Any:
        """Spell out what the output's encoding lacks, as that of a redirection on Windows does."""
        codecs.register_error("spelled-out", _spelled_out)
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(errors="spelled-out")
        collect_garbage_rarely()
        return super().__call__(*arguments, **options)


app = _App(
    help="Unpaired image-to-image translation with per-pixel uncertainty.",
    epilog="Example: ugac train t1/ t2/ --out run && ugac translate run new_t1/ --out result",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for subject in (training, translating, evaluating, converting):
    app.add_typer(subject.app)

_OBJECTS_BETWEEN_COLLECTIONS = 50_000
# From glibc's malloc.h.
_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3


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


def collect_garbage_rarely() -> None:
    """Searching PyTorch's many objects takes a quarter of a short command, partly at its end."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    # Triton would report what stays as leaks.
    atexit.register(lambda: None if "triton" in sys.modules else gc.freeze())


def keep_freed_memory() -> None:
    """By default glibc returns each large tensor to the system, and faults the next one in anew."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_MMAP_THRESHOLD, 2**25)  # the most that it allows
        mallopt(_TRIM_THRESHOLD, 2**28)
