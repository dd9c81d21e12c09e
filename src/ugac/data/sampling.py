"""Cutting square windows out of images, on the host."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ugac.io.arrays import ALL, Array, Pixels, as_planes, slab, spread

_MAX_DRAWS = 100


class ImageSlices(NamedTuple):
    """An image, and which of its slices may be drawn."""

    image: Array
    slices: Pixels = np.zeros(1, np.intp)


class CropSampler:
    """Square windows of a set of images, as N×planes×side×side float32 in the networks' range.

    Each holds `context` neighbouring slices, one after another.
    """

    def __init__(
        self,
        parts: Sequence[ImageSlices],
        side: int,
        scale: Callable[[Pixels], Pixels] = np.asarray,
        context: int = 1,
    ) -> None:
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
            batch = self._cut(indices[share], numbers[share], corners[share])
            if any((window != window[:, :1, :1]).any() for window in batch):
                break
        return batch

    def central(self, limit: int) -> Tensor:
        """Return the middle of up to `limit` slices, spread evenly over the set."""
        numbers, ends = spread(len(self), limit), self._counts.cumsum()
        indices = ends.searchsorted(numbers, side="right")
        return self._cut(
            indices, numbers - (ends - self._counts)[indices], self._slack[indices] // 2
        )

    def _cut(self, indices: Pixels, numbers: Pixels, corners: Pixels) -> Tensor:
        side, windows = self._side, []
        for index, number, (top, left) in zip(indices, numbers, corners, strict=True):
            image, z = self._parts[index].image, self._parts[index].slices[number]
            rows, columns = slice(top, top + side), slice(left, left + side)
            window = as_planes(slab(image, z, self._context, rows, columns))
            if window.shape[:2] != (side, side):
                # Mirrored, so that the discriminator meets no border that the data lacks.
                missing = [(0, side - size) for size in window.shape[:2]]
                window = np.pad(window, [*missing, (0, 0)], mode="symmetric")
            windows.append(window)
        return torch.from_numpy(self._scale(np.stack(windows))).permute(0, 3, 1, 2)
