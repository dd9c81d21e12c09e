"""Writing output: files and sets of files that are whole or absent, and folders that are ours."""

import csv
import errno
import io
import json
import os
import shutil
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from secrets import token_hex
from typing import BinaryIO

from ugac.utils.errors import UgacError
from ugac.utils.signals import uninterrupted

PARTIAL_SUFFIX = ".partial"
_LOCK = ".lock"
_STAGE_PREFIX = ".ugac-stage-"
_NEW, _OLD, _FIRST = "new", "old", "first.json"  # within a stage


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


def write_table(path: Path, rows: Iterable[Sequence[object]], *, durable: bool = True) -> None:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    write_bytes(path, text.getvalue().encode(errors="surrogateescape"), durable=durable)


@contextmanager
def replacing_together(
    folder: Path, obsolete: Iterable[Path] = (), first: str | None = None
) -> Iterator[Path]:
    """Yield an empty folder, whose files then take their places in the `claimed` `folder`.

    The `obsolete` files, relative to `folder`, go at the same time. Old and new files never lie
    side by side, and the file `first` is never absent. A signal waits for the exchange. If the
    process is killed outright, the next claim completes one of the two sets.
    """
    stage = folder / f"{_STAGE_PREFIX}{token_hex(4)}"
    try:
        with writing(folder):
            (stage / _NEW).mkdir(parents=True)
        yield stage / _NEW
        with writing(folder), uninterrupted():
            _swap(stage, folder, obsolete, first)
            _settle(stage, folder)
    except UgacError as error:
        raise UgacError(str(error).replace(str(stage / _NEW), str(folder))) from error
    finally:
        with writing(folder):
            _settle(stage, folder)


def files_in(folder: Path) -> list[Path]:
    """Return the relative paths of all files below a folder: sorted, and hidden ones last."""
    names = [(at / name).relative_to(folder) for at, _, files in folder.walk() for name in files]
    return sorted(names, key=lambda name: (name.parts[0].startswith("."), name))


def _swap(stage: Path, folder: Path, obsolete: Iterable[Path], leading: str | None) -> None:
    """Put all old files but one aside. Replacing that one is the step from old to new."""
    first, *others = sorted(files_in(stage / _NEW), key=lambda name: name.as_posix() != leading)
    for name in (first, *others):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if (folder / name).is_dir():
            raise UgacError(f"{folder / name}: is a folder. Remove it, or choose another --out.")
    write_bytes(stage / _FIRST, json.dumps(first.as_posix()).encode(), durable=False)
    for name in {*others, *obsolete} - {first}:
        if (folder / name).is_file():
            _move(folder / name, stage / _OLD / name)
    _move(stage / _NEW / first, folder / first)


def _settle(stage: Path, folder: Path) -> None:
    """Bring in the rest of the new files if the first is in place, and else the old ones."""
    with suppress(FileNotFoundError, NotADirectoryError, ValueError):
        first = json.loads((stage / _FIRST).read_bytes())
        kept = stage / (_OLD if (stage / _NEW / first).exists() else _NEW)
        for name in files_in(kept):
            _move(kept / name, folder / name)
        (stage / _FIRST).unlink()
    shutil.rmtree(stage, ignore_errors=True)


def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        source.replace(target)
    except OSError as error:
        if error.errno != errno.EXDEV:  # a subfolder may be a link to another disk
            raise
        source.move(target)


def marker(folder: Path, command: str) -> Path:
    """Return the hidden folder that tells that `command` writes here, and holds its notes."""
    return folder / f".ugac-{command}"


@contextmanager
def claimed(
    folder: Path, command: str, outputs: Iterable[str] = (".",), *, ours: bool = False
) -> Iterator[None]:
    """Create and mark `folder` as `command`'s, and keep other processes out of it.

    It is refused if any of `outputs` is in use, unless it is marked or the caller knows it as
    `ours`. The system frees the lock of a process that is killed.
    """
    from filelock import FileLock, Timeout

    mark = marker(folder, command)
    require_own([folder / name for name in outputs], command, marked=ours or mark.exists())
    lock = FileLock(folder / _LOCK, timeout=0)
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except Timeout as error:
            raise UgacError(
                f"{folder}: another process is writing here. Wait for it, or choose another --out."
            ) from error
    try:
        with writing(folder):
            if not mark.exists():
                mark.mkdir()
            for stage in folder.glob(f"{_STAGE_PREFIX}*"):
                _settle(stage, folder)
        yield
    finally:
        with suppress(OSError):  # filelock notices a file that went while it waited
            (folder / _LOCK).unlink()
        lock.release()


def require_own(outputs: Iterable[Path], command: str, *, marked: bool) -> None:
    """Refuse to write over files, or into folders in use, unless `command` has `marked` them."""
    if marked:
        return
    for path in outputs:
        if path.is_file() or any(path.glob("[!.]*")):
            raise UgacError(
                f"{path}: exists, and ugac {command} did not write it. Choose another --out."
            )
