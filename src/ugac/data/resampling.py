"""Resizing images on the host."""

import numpy as np
import torch
from torch.nn import functional as F

from ugac.io.arrays import ALL, Array, Pixels, allocate, slices


def resize(image: Pixels, size: tuple[int, ...], *, labels: bool = False) -> Pixels:
    """Resize H×W×C pixels in their own type: antialiased, or for `labels` without new colours."""
    if image.shape[:2] == size:
        return image
    planes = torch.from_numpy(image.astype(np.float64)).permute(2, 0, 1)[None]
    mode = "nearest-exact" if labels else "bilinear"
    values = F.interpolate(planes, size, mode=mode, antialias=not labels)[0].permute(1, 2, 0)
    return (values if image.dtype.kind == "f" else values.round()).numpy().astype(image.dtype)


def resize_slices(pixels: Array, size: tuple[int, ...], *, labels: bool = False) -> Array:
    if pixels.shape[1:3] == size:
        return pixels
    resized = allocate((pixels.shape[0], *size, pixels.shape[3]), pixels.dtype)
    for z in range(pixels.shape[0]):
        plane = resize(slices(pixels, z, z + 1)[0], size, labels=labels)
        resized[slice(z, z + 1), ALL, ALL] = plane[None]
    return resized
