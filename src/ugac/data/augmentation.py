"""Random mirroring and zoom, for each image of an N×C×H×W batch, on its device."""

import torch
from torch import Tensor


def per_image(images: Tensor) -> Tensor:
    """Draw one number in [0, 1) for each image, shaped to broadcast over it."""
    return torch.rand(len(images), 1, 1, 1, device=images.device)


def mirror(images: Tensor, horizontal: bool, vertical: bool) -> Tensor:
    for axis, wanted in ((3, horizontal), (2, vertical)):
        if wanted:
            images = torch.where(per_image(images) < 0.5, images.flip(axis), images)
    return images


def zoom_in(images: Tensor, most: float) -> Tensor:
    """Enlarge a random part by up to `most`, with nearest neighbours, so label colours survive."""
    kept = 1 / (1 + most * per_image(images))
    for axis, shape in ((2, (-1, 1)), (3, (1, -1))):
        size = images.shape[axis]
        centres = torch.arange(size, device=images.device).view(shape) + 0.5
        sources = centres * kept + per_image(images) * size * (1 - kept)
        images = images.gather(axis, sources.long().clamp_max(size - 1).expand_as(images))
    return images


def augment(images: Tensor, zoom: float, horizontal: bool, vertical: bool) -> Tensor:
    images = mirror(zoom_in(images, zoom) if zoom else images, horizontal, vertical)
    return images.contiguous(memory_format=torch.channels_last)
