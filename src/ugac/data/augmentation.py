"""Random mirroring, zoom, warps and corruption of each image of an N×C×H×W batch, on its device."""

import torch
from torch import Tensor
from torch.nn import functional as F

_MAX_TURN = 0.25  # radians
_MAX_STRETCH = 0.1
_MAX_SHIFT = 0.1  # of half the side
_BEND = 0.03  # a standard deviation, in half sides
_BEND_CELLS = 5
_BILINEAR_DEVIATION = 2 / 3  # what interpolation leaves of white noise


def per_image(images: Tensor) -> Tensor:
    """Draw one number in [0, 1) for each image, shaped to broadcast over it."""
    return torch.rand(len(images), 1, 1, 1, device=images.device)


def white_noise(like: Tensor) -> Tensor:
    """Draw standard normal noise, alike in every memory layout, which a compiler may change."""
    return torch.randn_like(like, memory_format=torch.contiguous_format)


def pink_noise(like: Tensor, largest_cell: int) -> Tensor:
    """Draw one plane of unit variance for each image, as strong in each octave from two pixels."""
    count, _, height, width = like.shape
    cells = [2**octave for octave in range(1, max(largest_cell, 2).bit_length())]
    grids = (
        torch.randn(count, 1, height // c + 1, width // c + 1, device=like.device) for c in cells
    )
    octaves = [F.interpolate(grid, (height, width), mode="bilinear") for grid in grids]
    return torch.stack(octaves).sum(0) / (_BILINEAR_DEVIATION * len(cells) ** 0.5)


def flip_axes(horizontal: bool, vertical: bool) -> tuple[int, ...]:
    """Return the axes of N×C×H×W that those flips reverse."""
    return (2,) * vertical + (3,) * horizontal


def mirror(images: Tensor, horizontal: bool, vertical: bool) -> Tensor:
    for axis, wanted in ((3, horizontal), (2, vertical)):
        if wanted:
            images = torch.where(per_image(images) < 0.5, images.flip(axis), images)
    return images


def zoom_in(images: Tensor, limit: float) -> Tensor:
    """Enlarge a random part by up to `limit`, with nearest neighbours, so label colours survive."""
    kept = 1 / (1 + limit * per_image(images))
    for axis, shape in ((2, (-1, 1)), (3, (1, -1))):
        size = images.shape[axis]
        centres = torch.arange(size, device=images.device).view(shape) + 0.5
        sources = centres * kept + per_image(images) * size * (1 - kept)
        images = images.gather(axis, sources.long().clamp_max(size - 1).expand_as(images))
    return images


def places(images: Tensor) -> Tensor:
    """Return each pixel's column and row in its square image, from −1 to 1, as N×2×H×W."""
    side = images.shape[-1]
    line = (2 * torch.arange(side, device=images.device) + 1) / side - 1
    return torch.stack(torch.meshgrid(line, line, indexing="xy")).expand(len(images), -1, -1, -1)


def sample_at(images: Tensor, where: Tensor, mode: str) -> Tensor:
    """Interpolate images at the `places` in `where`."""
    return F.grid_sample(images, where.permute(0, 2, 3, 1), mode, "reflection", False)


def warp_places(where: Tensor, strength: float = 1.0) -> Tensor:
    """Turn, stretch, shift and bend each image's `places` a little."""
    turn, wide, tall, across, down = (strength * (2 * per_image(where) - 1) for _ in range(5))
    cos, sin = (_MAX_TURN * turn).cos(), (_MAX_TURN * turn).sin()
    x, y = where.split(1, 1)
    moved = [
        (1 + _MAX_STRETCH * wide) * cos * x - sin * y + _MAX_SHIFT * across,
        sin * x + (1 + _MAX_STRETCH * tall) * cos * y + _MAX_SHIFT * down,
    ]
    bends = torch.randn(len(where), 2, _BEND_CELLS, _BEND_CELLS, device=where.device)
    return torch.cat(moved, 1) + strength * _BEND * sample_at(bends, where, "bilinear")


def warp(images: Tensor, strength: float) -> Tensor:
    """Warp with nearest neighbours, so that noise and label colours survive."""
    return sample_at(images, warp_places(places(images), strength), "nearest")


def augment(images: Tensor, zoom: float, horizontal: bool, vertical: bool) -> Tensor:
    images = mirror(zoom_in(images, zoom) if zoom else images, horizontal, vertical)
    return images.contiguous(memory_format=torch.channels_last)


def random_windows(images: list[Tensor], side: int) -> list[Tensor]:
    """Cut one random square out of each image, and the same out of its aligned ones."""
    count, _, height, width = images[0].shape
    if (height, width) == (side, side):
        return images
    device = images[0].device
    offsets = torch.arange(side, device=device)
    rows, columns = (
        torch.randint(size - side + 1, (count, 1), device=device) + offsets
        for size in (height, width)
    )
    places = (width * rows[:, :, None] + columns[:, None]).view(count, -1, 1)
    pixels = (each.permute(0, 2, 3, 1).flatten(1, 2) for each in images)
    windows = (each.gather(1, places.expand(-1, -1, each.shape[2])) for each in pixels)
    return [each.unflatten(1, (side, side)).permute(0, 3, 1, 2) for each in windows]


def paste_spots(images: list[Tensor], cell: int, share: float) -> list[Tensor]:
    """Replace a `share` of each image's cells by cells from nearby, alike in its aligned images."""
    count, _, height, width = images[0].shape
    draws = torch.rand(count, 2, height // cell + 1, width // cell + 1, device=images[0].device)
    # Off the generators' grid by a pixel, or they would look for spots only on it.
    draws = F.interpolate(draws, scale_factor=cell)[..., 1 : height + 1, 1 : width + 1]
    chosen, way = draws[:, :1] < share, draws[:, 1:] < 0.5
    shifts = (2 * cell, 3 * cell), (-3 * cell, -2 * cell)
    moved = ([each.roll(shift, (2, 3)) for shift in shifts] for each in images)
    return [
        torch.where(chosen, torch.where(way, both[0], both[1]), each)
        for each, both in zip(images, moved, strict=True)
    ]


def jitter_gain(images: Tensor, deviation: float) -> Tensor:
    """Multiply each image by a log-normal gain."""
    return images * (deviation * torch.randn_like(per_image(images))).exp()


def corrupt(images: Tensor, free_gain: bool = True) -> Tensor:
    """Apply a random mix of gain, offset, fine and coarse noise and dead pixels, unclipped.

    Where a gain or an offset is information, `free_gain=False` leaves those out.
    """

    def strength(chance: float, limit: float) -> Tensor:
        return limit * per_image(images) * (per_image(images) < chance)

    count, planes, height, width = images.shape
    images = images + free_gain * (strength(0.5, 0.35) - strength(0.5, 0.4) * images)

    uniform = torch.rand_like(images, memory_format=torch.contiguous_format) * 2 - 1
    laplace = uniform.sign() * (1 - uniform.abs()).clamp_min(1e-7).log()
    coarse = torch.randn(count, planes, height // 4, width // 4, device=images.device)
    coarse = F.interpolate(coarse, (height, width), mode="bilinear")
    fine = strength(0.8, 0.22) * laplace + strength(0.5, 0.25) * white_noise(images)
    images = images + fine + strength(0.3, 0.1) * coarse

    dead = torch.rand(count, 1, height, width, device=images.device) < strength(0.4, 0.4)
    return torch.where(dead, per_image(images), images)
