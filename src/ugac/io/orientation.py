"""The orientation tag that EXIF and TIFF share."""

from dataclasses import replace

import numpy as np

from ugac.image import Image

# Tag value: whether rows and columns swap, and the axes that are then reversed.
_TURNS = {
    2: (False, (1,)),
    3: (False, (0, 1)),
    4: (False, (0,)),
    5: (True, ()),
    6: (True, (1,)),
    7: (True, (0, 1)),
    8: (True, (0,)),
}


def upright(image: Image, orientation: int) -> Image:
    """Return the image as a viewer shows it."""
    swap, reversed_axes = _TURNS.get(orientation, (False, ()))
    pixels, resolution = image.pixels, image.resolution
    if swap:
        pixels = pixels.swapaxes(0, 1)
        resolution = resolution and (resolution[1], resolution[0])
    return replace(image, pixels=np.flip(pixels, reversed_axes), resolution=resolution)
