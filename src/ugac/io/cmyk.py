"""The colours that CMYK inks show."""

import imagecodecs
import numpy as np

from ugac.io.arrays import Pixels

_COLOUR_SPACE = slice(16, 20)  # in the header of an ICC profile


def to_rgb(inks: Pixels, profile: bytes | None) -> Pixels:
    """Convert channels-last inks to sRGB by the file's ICC profile; without one, as ideal inks."""
    full = np.iinfo(inks.dtype).max if inks.dtype.kind == "u" else 1
    if profile and profile[_COLOUR_SPACE] == b"CMYK":
        rgb = imagecodecs.cms_transform(
            np.ascontiguousarray(inks.reshape(1, -1, 4)),
            profile,
            imagecodecs.cms_profile("srgb"),
            colorspace="cmyk",
            outcolorspace="rgb",
        )
        return rgb.reshape(*inks.shape[:-1], 3)
    light = full - inks.astype(np.float32)
    rgb = light[..., :3] * light[..., 3:4] / full
    return (rgb if inks.dtype.kind == "f" else np.rint(rgb)).astype(inks.dtype)
