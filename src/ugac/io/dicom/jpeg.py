"""A plugin for pydicom, for the kinds of JPEG that Pillow decodes badly or not at all."""

from typing import Any

import imagecodecs
from pydicom import uid
from pydicom.pixels import get_decoder

PLUGIN = "ugac"
_LOSSLESS = uid.JPEGLossless, uid.JPEGLosslessSV1
_JPEG_LS = uid.JPEGLSLossless, uid.JPEGLSNearLossless
_JPEG_2000 = uid.JPEG2000, uid.JPEG2000Lossless, uid.HTJ2K, uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL
DECODER_DEPENDENCIES = dict.fromkeys(
    (uid.JPEGExtended12Bit, *_LOSSLESS, *_JPEG_LS, *_JPEG_2000), ("imagecodecs",)
)


def is_available(syntax: str) -> bool:
    return syntax in DECODER_DEPENDENCIES


def decode(data: bytes, runner: Any) -> bytearray:
    if runner.transfer_syntax in _JPEG_2000:
        frame = imagecodecs.jpeg2k_decode(data)
    elif runner.transfer_syntax in _JPEG_LS:
        frame = imagecodecs.jpegls_decode(data)
    else:
        # Naming one colour space twice leaves any conversion to pydicom.
        space = "RGB" if runner.samples_per_pixel == 3 else "GRAYSCALE"
        frame = imagecodecs.jpeg8_decode(data, colorspace=space, outcolorspace=space)
    runner.set_option("planar_configuration", 0)
    return bytearray(frame.astype(f"<u{runner.bits_allocated // 8}").tobytes())


def register() -> None:
    for syntax in DECODER_DEPENDENCIES:
        get_decoder(syntax).add_plugin(PLUGIN, (__name__, "decode"))
