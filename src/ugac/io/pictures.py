"""PNG and JPEG.

Pillow reads the headers, and decodes JPEG. It would cut 16-bit colour PNG to 8 bits, so libpng
decodes and encodes PNG.
"""

import struct
import zlib
from pathlib import Path

import imagecodecs
import numpy as np
from PIL import ExifTags
from PIL.ImageFile import ImageFile
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile

from ugac.errors import UgacError
from ugac.image import Image, Pixels, check_size
from ugac.io.alpha import over_black
from ugac.io.orientation import upright

_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_JPEG_SIGNATURE = b"\xff\xd8\xff"
_PNG_HEADER_BYTES = 33  # the signature and the IHDR chunk
_UNITS_PER_METRE = {2: 1 / 0.0254, 3: 100.0}


def read(path: Path) -> Image:
    data = path.read_bytes()
    if not data.startswith((_PNG_SIGNATURE, _JPEG_SIGNATURE)):
        raise UgacError("is not a PNG, JPEG or TIFF file. Convert or remove it.")
    is_png = data.startswith(_PNG_SIGNATURE)
    # Opened through the format's class, since `Image.open` has a lower size limit of its own.
    with (PngImageFile if is_png else JpegImageFile)(path) as header:
        check_size(header.height, header.width, 1)
        if is_png:
            if getattr(header, "is_animated", False):
                raise UgacError("is animated. Save each frame as a file of its own.")
            pixels = _decode_png(data)
        else:
            pixels = np.atleast_3d(np.asarray(header.convert("L" if header.mode == "L" else "RGB")))
        # The base method reads the header alone; PNG's own would decode the image again.
        orientation = ImageFile.getexif(header).get(ExifTags.Base.Orientation, 1)
        x, y = map(float, header.info.get("dpi", (0, 0)))
    return upright(Image(pixels, (x, y) if x > 0 and y > 0 else None), orientation)


def _decode_png(data: bytes) -> Pixels:
    pixels = np.atleast_3d(imagecodecs.png_decode(data))
    has_alpha = pixels.shape[2] in (2, 4)
    return over_black(pixels[..., :-1], pixels[..., -1]) if has_alpha else pixels


def encode_png(image: Image) -> bytes:
    data = bytes(imagecodecs.png_encode(image.pixels.copy(order="C"), level=1))
    if image.resolution is None or image.resolution_unit not in _UNITS_PER_METRE:
        return data
    x, y = (round(r * _UNITS_PER_METRE[image.resolution_unit]) for r in image.resolution)
    body = b"pHYs" + struct.pack(">IIB", x, y, 1)
    chunk = struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))
    return data[:_PNG_HEADER_BYTES] + chunk + data[_PNG_HEADER_BYTES:]
