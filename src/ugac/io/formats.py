"""Telling a file's format, and handing it to that format's reader."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from ugac.io import npy, paths, pictures
from ugac.io.image import Image, check_level
from ugac.io.tiff import ome
from ugac.io.tiff import reader as tiff
from ugac.utils.errors import UgacError

Kind = Literal["picture", "tiff", "nifti", "itk", "dicom", "npy"]

_BY_SUFFIX: dict[Kind, Sequence[str]] = {
    "picture": paths.PICTURES,
    "tiff": paths.TIFF,
    "nifti": (*paths.NIFTI, *paths.MGH),
    "itk": paths.ITK,
    "dicom": paths.DICOM,
    "npy": paths.NUMPY,
}
# TIFF within, but only by-products of the image beside them: camera raw files, and overviews.
_BY_PRODUCTS = (".dng", ".cr2", ".nef", ".arw", ".pef", ".srw", ".thm", ".ovr", ".bak", ".partial")
_TIFF_MARKS = b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"
_DICOM_MARK = slice(128, 132)
_DATA_FILE = re.compile(rb"^(?:ElementDataFile *=|data ?file:) *(.+?)\s*$", re.MULTILINE)

# They log what they then raise, or what the readers check.
for _library in ("tifffile", "imagecodecs"):
    logging.getLogger(_library).addHandler(logging.NullHandler())


def kind_of(path: Path) -> Kind | None:
    """Tell by the suffix or, where that is none of the known ones, by the content."""
    suffix = paths.suffix_of(path).lower()
    if suffix in paths.ANALYZE and all(file.is_file() for file in _analyze_pair(path)):
        return "nifti"
    if known := next((kind for kind, own in _BY_SUFFIX.items() if suffix in own), None):
        return known
    start = b"" if path.suffix.lower() in _BY_PRODUCTS else _start(path)
    if start[_DICOM_MARK] == b"DICM":
        return "dicom"
    if start[:4] in _TIFF_MARKS:
        return "tiff"
    return "picture" if pictures.format_of(start) else None


def files_of(path: Path) -> list[Path]:
    """Return all the files of a file's image; a listing names it by the first."""
    suffix = paths.suffix_of(path).lower()
    if suffix in paths.ANALYZE and kind_of(path) == "nifti":
        mat = path.with_suffix(".mat")  # SPM's, with the geometry
        return [*_analyze_pair(path), *filter(Path.is_file, [mat])]
    if (data := _data_file(path)) and data.is_file():
        return [path, data]
    return ome.set_files(path)


def decode(path: Path, parts: Sequence[Path], level: int) -> Image:
    kind = "dicom" if parts else kind_of(path)
    if kind in ("tiff", "picture") and _start(path)[:2] in (b"II", b"MM"):  # whatever its suffix
        return tiff.read(path, level)
    check_level(level)
    is_pair = kind is None and path.suffix.lower() in paths.ANALYZE
    for other in _analyze_pair(path) if is_pair else [_data_file(path)]:
        if other and path.exists() and not other.exists():
            raise UgacError(f"lacks its other file, {other.name}. Put that beside it.")
    # The medical libraries load only for their files.
    if kind == "dicom":
        from ugac.io.dicom import reader

        return reader.read(parts or [path], series=bool(parts))
    if kind == "nifti":
        from ugac.io import nifti

        return nifti.read(path)
    if kind == "itk":
        from ugac.io import itk

        return itk.read(path, files_of(path)[-1])
    return npy.read(path) if kind == "npy" else pictures.read(path)


def _data_file(path: Path) -> Path | None:
    """Return the one file that a MetaImage or NRRD header names for its voxels."""
    if path.suffix.lower() not in (".mhd", ".nhdr"):
        return None
    found = _DATA_FILE.search(_start(path, 2**20))
    name = found[1].decode(errors="surrogateescape") if found else "LOCAL"
    return None if re.match("LOCAL$|LIST|.*%", name) else path.parent / name


def _analyze_pair(path: Path) -> list[Path]:
    cased = str.upper if path.suffix.isupper() else str.lower
    return [path.with_suffix(cased(suffix)) for suffix in (".hdr", ".img")]


def _start(path: Path, size: int = _DICOM_MARK.stop) -> bytes:
    try:
        if path.is_file():  # opening a pipe would wait for ever
            with path.open("rb") as file:
                return file.read(size)
    except OSError:
        pass
    return b""
