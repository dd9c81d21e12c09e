"""PNG, JPEG, WebP, BMP, GIF and PNM.

Pillow reads the headers, and decodes. It would cut 16-bit colour PNG to 8 bits, so libpng
decodes and encodes PNG.
"""

import io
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

from ugac.io.arrays import Array, Pixels, whole
from ugac.io.geometry import Resolution, upright, upright_resolution
from ugac.io.image import Image, Output, Writer, check_size, over_black
from ugac.io.outputs import write_bytes
from ugac.io.paths import FORMATS, suffix_of, with_suffix
from ugac.io.tiff import TiffWriter
from ugac.utils.errors import UgacError

# Opened through each format's class, since `Image.open` has a lower size limit of its own.
_SIGNATURES: dict[tuple[bytes, ...], tuple[str, type[ImageFile]]] = {
    (b"\x89PNG\r\n\x1a\n",): ("PNG", PngImageFile),
    (b"\xff\xd8\xff",): ("JPEG", JpegImageFile),
    (b"RIFF",): ("WebP", WebPImageFile),
    (b"BM",): ("BMP", BmpImageFile),
    (b"GIF8",): ("GIF", GifImageFile),
    tuple(b"P%d" % number for number in range(1, 7)): ("PNM", PpmImageFile),
}
# By suffix: Pillow's name of the format, and the types and channels that it holds exactly.
_LOSSLESS = {
    ".bmp": ("BMP", {("uint8", 1), ("uint8", 3)}),
    ".webp": ("WEBP", {("uint8", 3)}),
    ".pgm": ("PPM", {("uint8", 1), ("uint16", 1)}),
    ".ppm": ("PPM", {("uint8", 3)}),
}
_PNG_HEADER_BYTES = 33  # the signature and the IHDR chunk
_INCHES_PER_METRE = 1 / 0.0254


def read(path: Path) -> Image:
    data = path.read_bytes()
    found = [entry for signatures, entry in _SIGNATURES.items() if data.startswith(signatures)]
    if not found:
        raise UgacError(f"is not a {FORMATS} file. Convert or remove it.")
    name, opener = found[0]
    with opener(io.BytesIO(data)) as file:
        check_size((file.height, file.width, 1))
        if getattr(file, "is_animated", False):
            raise UgacError("is animated. Save each frame as a file of its own.")
        # The base method reads the header alone; PNG's own would decode the image again.
        orientation = ImageFile.getexif(file).get(ExifTags.Base.Orientation, 1)
        x, y = map(float, file.info.get("dpi", (0, 0)))
        pixels = np.atleast_3d(imagecodecs.png_decode(data) if name == "PNG" else _decoded(file))
    if pixels.shape[2] in (2, 4):
        pixels = over_black(pixels[..., :-1], pixels[..., -1])
    writer = PictureWriter(suffix_of(path), upright_resolution(x, y, orientation))
    return Image(upright(pixels[None], orientation), name, writer, colour=pixels.shape[2] == 3)


def _decoded(file: ImageFile) -> Pixels:
    if file.mode.startswith("I"):
        return np.asarray(file).astype(np.uint16)
    # Pillow would cut it to 8 bits. Its decoder for any maximum but 255 is told that maximum.
    decoders: Any = file.tile
    if file.mode == "RGB" and any(d[0].startswith("ppm") and d[3][-1] > 255 for d in decoders):
        raise UgacError("is a 16-bit colour PPM. Save it as PNG or TIFF.")
    grey = file.mode in ("1", "L")
    return np.asarray(
        file.convert("RGBA" if file.has_transparency_data else "L" if grey else "RGB")
    )


@dataclass(frozen=True)
class PictureWriter(Writer):
    """Keeps the source's format where that holds the pixels exactly, and else takes PNG or TIFF."""

    suffix: str
    dpi: Resolution = None

    def write(self, stem: Path, pixels: Array, output: Output) -> None:
        kind = pixels.dtype.name, pixels.shape[3]
        name, kinds = _LOSSLESS.get(self.suffix.lower(), ("", set()))
        if kind[0] not in ("uint8", "uint16") or kind[1] not in (1, 3):
            self._tiff.write(stem, pixels, output)
        elif kind in kinds:
            picture, file = whole(pixels)[0], io.BytesIO()
            options = {"lossless": True} | ({"dpi": self.dpi} if self.dpi else {})
            PIL.Image.fromarray(picture[..., 0] if kind[1] == 1 else picture).save(
                file, name, **options
            )
            write_bytes(with_suffix(stem, self.suffix), file.getvalue(), durable=False)
        else:
            suffix = self.suffix if self.suffix.lower() == ".png" else ".png"
            write_png(with_suffix(stem, suffix), whole(pixels)[0], self.dpi)

    def sigma_files(self, stem: Path) -> list[Path]:
        return self._tiff.sigma_files(stem)

    @property
    def _tiff(self) -> TiffWriter:
        return TiffWriter(resolution=self.dpi)


def write_png(path: Path, picture: Pixels, dpi: Resolution = None) -> None:
    write_bytes(path, encode_png(picture, dpi), durable=False)


def encode_png(picture: Pixels, dpi: Resolution = None) -> bytes:
    data = bytes(imagecodecs.png_encode(picture.copy(order="C"), level=1))
    if dpi is None:
        return data
    body = b"pHYs" + struct.pack(">IIB", *(round(r * _INCHES_PER_METRE) for r in dpi), 1)
    chunk = struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))
    return data[:_PNG_HEADER_BYTES] + chunk + data[_PNG_HEADER_BYTES:]
