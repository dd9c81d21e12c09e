"""PNG, JPEG, WebP, BMP, GIF and PNM.

Pillow reads the headers, and decodes. It would cut 16-bit colour PNG to 8 bits, so libpng
decodes and encodes PNG.
"""

import io
import re
import struct
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import PIL.Image
from PIL import ExifTags
from PIL.BmpImagePlugin import BmpImageFile
from PIL.GifImagePlugin import GifImageFile
from PIL.ImageFile import ImageFile
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile
from PIL.PpmImagePlugin import PpmImageFile
from PIL.WebPImagePlugin import WebPImageFile

from ugac.io import cmyk
from ugac.io.arrays import Array, Pixels, whole
from ugac.io.geometry import Resolution, microscopic, upright, upright_resolution
from ugac.io.image import Image, Output, check_size
from ugac.io.no_data import is_picture, split_alpha, with_alpha
from ugac.io.outputs import write_bytes
from ugac.io.paths import FORMATS, suffix_of, with_suffix
from ugac.io.tiff.writer import Scale, TiffWriter
from ugac.utils.errors import UgacError

# Opened through each format's class, since `Image.open` has a lower size limit of its own.
_SIGNATURES: dict[bytes, tuple[str, type[ImageFile]]] = {
    rb"\x89PNG\r\n\x1a\n": ("PNG", PngImageFile),
    rb"\xff\xd8\xff": ("JPEG", JpegImageFile),
    rb"RIFF....WEBP": ("WebP", WebPImageFile),
    rb"BM.{12}[\x0c-\x7c]\0\0\0": ("BMP", BmpImageFile),
    rb"GIF8[79]a": ("GIF", GifImageFile),
    rb"P[1-6]\s+(#|\d+\s+\d+\s)": ("PNM", PpmImageFile),
}
# By suffix: Pillow's name of the format, and the types and channels that it holds exactly.
_LOSSLESS = {
    ".bmp": ("BMP", {("uint8", 1), ("uint8", 3)}),
    ".webp": ("WEBP", {("uint8", 3), ("uint8", 4)}),
    ".pgm": ("PPM", {("uint8", 1), ("uint16", 1)}),
    ".pnm": ("PPM", {("uint8", 1), ("uint16", 1), ("uint8", 3)}),
    ".ppm": ("PPM", {("uint8", 3)}),
}
_PNG_HEADER_BYTES = 33  # the signature and the IHDR chunk
_MICRONS_PER_INCH = 25_400


def format_of(start: bytes) -> tuple[str, type[ImageFile]] | None:
    """Return the name and the reader of the format whose files start with these bytes."""
    return next((kind for mark, kind in _SIGNATURES.items() if re.match(mark, start, re.S)), None)


def read(path: Path) -> Image:
    data = path.read_bytes()
    if not (found := format_of(data)):
        raise UgacError(f"is not a {FORMATS} file. Convert or remove it.")
    name, opener = found
    with opener(io.BytesIO(data)) as file:
        check_size((file.height, file.width, 1))
        if getattr(file, "is_animated", False):
            raise UgacError("is animated. Save each frame as a file of its own.")
        # The base method reads the header alone; PNG's own would decode the image again.
        orientation = ImageFile.getexif(file).get(ExifTags.Base.Orientation, 1)
        x, y = map(float, file.info.get("dpi", (0, 0)))
        pixels = np.atleast_3d(imagecodecs.png_decode(data) if name == "PNG" else _decoded(file))
    dpi = upright_resolution(x, y, orientation)
    microns = microscopic(dpi, _MICRONS_PER_INCH)
    image = Image(
        upright(pixels[None], orientation),
        name,
        PictureWriter(suffix_of(path), dpi),
        colour=pixels.shape[2] >= 3,
        pixel_size_um=microns and (microns[1], microns[0]),
    )
    return split_alpha(image) if pixels.shape[2] in (2, 4) else image


def _decoded(file: ImageFile) -> Pixels:
    if file.mode.startswith("I"):
        return np.asarray(file).astype(np.uint16)
    if file.mode == "CMYK":
        return cmyk.to_rgb(np.asarray(file), file.info.get("icc_profile"))
    # Pillow would cut it to 8 bits. Its decoder for any maximum but 255 is told that maximum.
    decoders: Any = file.tile
    if file.mode == "RGB" and any(d[0].startswith("ppm") and d[3][-1] > 255 for d in decoders):
        raise UgacError("is a 16-bit colour PPM. Save it as PNG or TIFF.")
    mode = "RGBA" if file.has_transparency_data else "L" if file.mode in ("1", "L") else "RGB"
    return np.asarray(file if file.mode == mode else file.convert(mode))


@dataclass(frozen=True)
class PictureWriter:
    """Keeps the source's format where that holds the pixels exactly, and else takes PNG or TIFF."""

    suffix: str
    dpi: Resolution = None

    def write(self, stem: Path, pixels: Array, output: Output) -> None:
        name, kinds = _LOSSLESS.get(self.suffix.lower(), ("", set()))
        if not is_picture(pixels):
            TiffWriter(scale=Scale(self.dpi)).write(stem, pixels, output)
            return
        picture = whole(with_alpha(pixels, output.no_data))[0]
        if (picture.dtype.name, picture.shape[2]) in kinds:
            suffix, data = self.suffix, _encoded(picture, name, self.dpi, output.description)
        else:
            suffix = self.suffix if self.suffix.lower() == ".png" else ".png"
            data = encode_png(picture, self.dpi, output.description)
        write_bytes(with_suffix(stem, suffix), data, durable=False)


def _encoded(picture: Pixels, name: str, dpi: Resolution, description: str) -> bytes:
    file, exif = io.BytesIO(), PIL.Image.Exif()
    exif[ExifTags.Base.ImageDescription] = description
    options = {"lossless": True, "exact": True, "exif": exif} | ({"dpi": dpi} if dpi else {})
    PIL.Image.fromarray(picture[..., 0] if picture.shape[2] == 1 else picture).save(
        file, name, **options
    )
    data = file.getvalue()
    return data.replace(b"\n", f"\n# {description}\n".encode(), 1) if name == "PPM" else data


def write_png(path: Path, picture: Pixels) -> None:
    write_bytes(path, encode_png(picture), durable=False)


def encode_png(picture: Pixels, dpi: Resolution = None, description: str = "") -> bytes:
    data = bytes(imagecodecs.png_encode(picture.copy(order="C"), level=1))
    bodies = [b"tEXtDescription\0" + description.encode()] if description else []
    if dpi:
        per_metre = (round(dots * 1e6 / _MICRONS_PER_INCH) for dots in dpi)
        bodies.append(b"pHYs" + struct.pack(">IIB", *per_metre, 1))
    chunks = (struct.pack(">I", len(b) - 4) + b + struct.pack(">I", zlib.crc32(b)) for b in bodies)
    return b"".join([data[:_PNG_HEADER_BYTES], *chunks, data[_PNG_HEADER_BYTES:]])
