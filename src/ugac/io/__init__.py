"""Reading and writing image files."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from ugac.errors import UgacError
from ugac.image import Image, Pixels, check_finite
from ugac.io import pictures, tiff
from ugac.io.atomic import write_bytes

TIFF_SUFFIXES = (".tif", ".tiff")
SUFFIXES = (".png", ".jpg", ".jpeg", *TIFF_SUFFIXES)


def read_image(path: Path) -> Image:
    """Decode a file by its content. The error's message leaves the path to the caller."""
    try:
        with path.open("rb") as file:
            is_tiff = file.read(2) in (b"II", b"MM")
        image = tiff.read(path) if is_tiff else pictures.read(path)
    except UgacError:
        raise
    except Exception as error:  # decoders raise many types on a damaged file
        cause = getattr(error, "strerror", None) or error
        raise UgacError(f"cannot be read ({cause}). Replace or remove it.") from error
    check_finite(image.pixels)
    return image


def lossless_suffix(source: Path, pixels: Pixels) -> str:
    """Return the source's suffix if its format holds `pixels` exactly, else PNG's or TIFF's."""
    if source.suffix.lower() in TIFF_SUFFIXES:
        return source.suffix
    if pixels.dtype not in (np.uint8, np.uint16) or pixels.shape[2] not in (1, 3):
        return ".tif"
    return source.suffix if source.suffix.lower() == ".png" else ".png"


def write_image(path: Path, image: Image) -> None:
    """Write a TIFF or a PNG, as the suffix says."""
    encode: Callable[[Image], bytes] = (
        tiff.encode if path.suffix.lower() in TIFF_SUFFIXES else pictures.encode_png
    )
    write_bytes(path, encode(image), durable=False)
