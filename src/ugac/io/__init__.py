"""Reading image files. Each image carries the writer of its format."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ugac.arrays import extremes, whole
from ugac.arrays.disk import MOST_IN_MEMORY, byte_count
from ugac.errors import UgacError, unreadable
from ugac.image import Image, check_finite
from ugac.io import names, numpy_file, pictures, tiff

_DICOM_MARK = slice(128, 132)

# They log what they then raise, or what the readers check.
for _library in ("tifffile", "imagecodecs"):
    logging.getLogger(_library).addHandler(logging.NullHandler())


def read_image(path: Path, parts: Sequence[Path] = ()) -> Image:
    """Decode a file, or the DICOM series of these `parts`.

    The error's message leaves the path to the caller.
    """
    try:
        image = _decode(path, parts)
        pixels = image.pixels
        if byte_count(pixels.shape, pixels.dtype) <= MOST_IN_MEMORY:
            image = replace(image, pixels=whole(pixels))
        if pixels.dtype.kind == "f":
            check_finite(np.array(extremes(image.pixels)))
    except (UgacError, MemoryError):
        raise
    except Exception as error:  # decoders raise many types on a damaged file
        raise unreadable(error) from error
    return image


def is_dicom(path: Path) -> bool:
    """Tell by the suffix or, where that is none of the known ones, by the content."""
    if suffix := names.suffix_of(path):
        return suffix.lower() in names.DICOM
    try:
        with path.open("rb") as file:
            return file.read(_DICOM_MARK.stop)[_DICOM_MARK] == b"DICM"
    except OSError:
        return False


def _decode(path: Path, parts: Sequence[Path]) -> Image:
    # The medical libraries load only for their files.
    if parts or is_dicom(path):
        from ugac.io.dicom import reader

        return reader.read(parts or [path], series=bool(parts))
    suffix = names.suffix_of(path).lower()
    if suffix in names.NIFTI:
        from ugac.io import nifti

        return nifti.read(path)
    if suffix in names.NUMPY:
        return numpy_file.read(path)
    with path.open("rb") as file:
        is_tiff = file.read(2) in (b"II", b"MM")
    return tiff.read(path) if is_tiff else pictures.read(path)
