"""Cutting square windows out of images, on the host."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ugac.data.foreground import content, well_filled
from ugac.io.arrays import ALL, Array, Pixels, as_planes, slab, spread

MIN_CROP = 32  # below this the discriminator has no patch to score
CROP_MULTIPLE = 16  # the largest stride of any generator
LARGE_SIDE = 512  # from here on, an image may be mostly empty around its content
EMPTY_SHARE = 0.1  # of windows, which are drawn anywhere so that background stays background
_MAX_DRAWS = 100
_MIN_FILLING = 0.5  # of a window, beside the usual
_MAP_SIDE = 512
_POINTS_ACROSS_A_WINDOW = 16
_MAPPED_SLICES = 4
_MIN_SPREAD = 16
_PIXELS_AT_ONCE = 2**19

Scale = Callable[[Pixels], Pixels]  # from the files' units to the networks' range


class ImageSlices(NamedTuple):
    """An image, and which of its slices may be drawn."""

    image: Array
    slices: Pixels = np.zeros(1, np.intp)


class _ContentMap(NamedTuple):
    wanted: Pixels  # whether a window around each point would be well filled
    step: int  # pixels between the points


class CropSampler:
    """Square windows of a set of images, as N×planes×side×side float32 in the networks' range.

    Each holds `context` neighbouring slices, one after another. A smaller image is mirrored out,
    or else `centred` on its background. Given the `background` in the networks' range, windows of
    a large image that is mostly empty are moved to its content.
    """

    def __init__(
        self,
        parts: Sequence[ImageSlices],
        side: int,
        scale: Scale = np.asarray,
        context: int = 1,
        centred: bool = False,
        background: Pixels | None = None,
    ) -> None:
        self._centred, self._background = centred, background
        self._maps: dict[int, _ContentMap | None] = {}
        self._parts, self._side, self._scale, self._context = parts, side, scale, context
        self._slack = (np.array([part.image.shape[1:3] for part in parts]) - side).clip(0)
        self._counts = np.array([len(part.slices) for part in parts])

    def __len__(self) -> int:
        return int(self._counts.sum())

    def random(self, count: int, rng: np.random.Generator, share: slice = ALL) -> Tensor:
        """Draw images, without repeats where there are enough, and a slice and a window in each.

        Only the `share` of them is read. A batch of nothing but background is drawn again: batch
        norm's gradients overflow on it.
        """
        for _ in range(_MAX_DRAWS):
            indices = rng.choice(len(self._parts), count, replace=count > len(self._parts))
            corners = rng.integers(self._slack[indices] + 1)
            numbers = rng.integers(self._counts[indices])
            corners = self._on_content(indices, corners, rng)
            batch = self._cut(indices[share], numbers[share], corners[share])
            if any((window != window[:, :1, :1]).any() for window in batch):
                break
        return batch

    def spread(self, limit: int) -> Iterator[Tensor]:
        """Yield up to `limit` windows, a few at a time: evenly over the slices, in their order.

        They cover the images about once, and are the same on every call.
        """
        tiles = (self._counts * (1 + self._slack // self._side).prod(1)).sum()
        count = min(max(int(tiles), _MIN_SPREAD), limit)
        indices, numbers = self._locate(np.arange(1, 2 * count, 2) * len(self) // (2 * count))
        rng = np.random.default_rng(0)
        corners = self._on_content(indices, rng.integers(self._slack[indices] + 1), rng)
        at_once = max(_PIXELS_AT_ONCE // self._side**2, 1)
        for start in range(0, count, at_once):
            part = slice(start, start + at_once)
            yield self._cut(indices[part], numbers[part], corners[part])

    def central(self, limit: int) -> Tensor:
        """Return the middle of up to `limit` slices, spread evenly over the set."""
        indices, numbers = self._locate(spread(len(self), limit))
        corners = self._on_content(indices, self._slack[indices] // 2, np.random.default_rng(0))
        return self._cut(indices, numbers, corners)

    def _on_content(self, indices: Pixels, corners: Pixels, rng: np.random.Generator) -> Pixels:
        """Move most windows of mostly empty images to where there is content."""
        for row, index in enumerate(indices.tolist()):
            if index not in self._maps:
                self._maps[index] = self._content_map(self._parts[index])
            if (found := self._maps[index]) and rng.random() >= EMPTY_SHARE:
                centre = rng.choice(np.argwhere(found.wanted)) * found.step
                corner = centre - self._side // 2 + rng.integers(found.step, size=2)
                corners[row] = corner.clip(0, self._slack[index])
        return corners

    def _content_map(self, part: ImageSlices) -> _ContentMap | None:
        longer = max(part.image.shape[1:3])
        if self._background is None or longer < max(LARGE_SIDE, 2 * self._side):
            return None
        step = max(self._side // _POINTS_ACROSS_A_WINDOW, longer // _MAP_SIDE, 1)
        points = slice(None, None, step)
        shown = [
            content(self._scale(part.image[slice(z, z + 1), points, points]), self._background)[0]
            for z in part.slices[spread(len(part.slices), _MAPPED_SLICES)]
        ]
        reach, mean = self._side // step // 2, torch.from_numpy(np.mean(shown, axis=0))
        shares = F.avg_pool2d(mean[None], 2 * reach + 1, 1, reach, count_include_pad=False)
        wanted = well_filled(shares[0].numpy(), _MIN_FILLING)
        return None if wanted is None else _ContentMap(wanted, step)

    def _locate(self, numbers: Pixels) -> tuple[Pixels, Pixels]:
        """Turn numbers among all slices into images, and numbers among their own slices."""
        ends = self._counts.cumsum()
        indices = ends.searchsorted(numbers, side="right")
        return indices, numbers - (ends - self._counts)[indices]

    def _cut(self, indices: Pixels, numbers: Pixels, corners: Pixels) -> Tensor:
        side, windows = self._side, []
        for index, number, (top, left) in zip(indices, numbers, corners, strict=True):
            image, z = self._parts[index].image, self._parts[index].slices[number]
            rows, columns = slice(top, top + side), slice(left, left + side)
            window = as_planes(slab(image, z, self._context, rows, columns))
            missing = [side - size for size in window.shape[:2]]
            if any(missing) and self._centred:
                window = np.pad(window, [*((n // 2, n - n // 2) for n in missing), (0, 0)], "edge")
            elif any(missing):  # mirrored, so that a discriminator meets no border
                window = np.pad(window, [*((0, n) for n in missing), (0, 0)], "symmetric")
            windows.append(window)
        planes = np.stack(windows)
        # Neighbouring slices side by side, so that the last axis is the domain's channels.
        scaled = self._scale(planes.reshape(len(planes), side, side * self._context, -1))
        return torch.from_numpy(scaled.reshape(len(planes), side, side, -1)).permute(0, 3, 1, 2)


def middle_slice(slabs: Tensor, slices: int) -> Tensor:
    """Return the channels of the middle slice of N×planes×H×W slabs."""
    return slabs.chunk(slices, 1)[slices // 2]
