"""Writing output: atomic files, CSV tables, and folders that a command may write to."""

import csv
import io
import os
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from ugac.utils.errors import UgacError

PARTIAL_SUFFIX = ".partial"


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn a failed write of `path` into a message that says what to do."""
    try:
        yield
    except OSError as error:
        raise UgacError(
            f"{path}: cannot be written ({error.strerror or error}). Free some space or check "
            "the path and its permissions, then run the same command again."
        ) from error


@contextmanager
def replacing(path: Path, *, durable: bool = False) -> Iterator[BinaryIO]:
    """Yield a file that replaces `path` in one step; a `durable` one reaches the disk first."""
    partial = path.with_name(f".{zlib.crc32(os.fsencode(path.name)):08x}{PARTIAL_SUFFIX}")
    with writing(path):
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with partial.open("w+b") as file:
                yield file
                if durable:
                    file.flush()
                    os.fsync(file.fileno())
            partial.replace(path)
        except BaseException:
            with suppress(OSError):
                partial.unlink()
            raise


def write_bytes(path: Path, data: bytes, *, durable: bool = True) -> None:
    with replacing(path, durable=durable) as file:
        file.write(data)


def file_cell(name: str) -> str:
    """Return a relative path that no spreadsheet runs as a formula; "./" keeps its meaning."""
    return f"./{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name


def write_table(path: Path, rows: Iterable[Sequence[object]]) -> None:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    write_bytes(path, text.getvalue().encode(errors="surrogateescape"))


def require_own(outputs: Iterable[Path], command: str, *, marked: bool) -> None:
    """Refuse to write over files, or into folders in use, unless `command` has `marked` them."""
    if marked:
        return
    for path in outputs:
        if path.is_file() or any(path.glob("[!.]*")):
            raise UgacError(
                f"{path}: exists, and ugac {command} did not write it. Choose another --out."
            )
