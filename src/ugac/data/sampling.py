"""Cutting square windows out of images, on the host."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from ugac.image import Pixels

_MOST_DRAWS = 100


class Windows:
    """Square windows of a set of images, as N×C×side×side float32 in the networks' range."""

    def __init__(
        self, images: Sequence[Pixels], side: int, scale: Callable[[Pixels], Pixels] = np.asarray
    ) -> None:
        self._images = images
        self._side = side
        self._scale = scale
        self._slack = np.array([image.shape[:2] for image in images]) - side

    def __len__(self) -> int:
        return len(self._images)

    def random(self, count: int, rng: np.random.Generator) -> Tensor:
        """Draw images, without repeats where there are enough, and a window in each.

        A batch of nothing but background is drawn again: batch norm's gradients overflow on it.
        """
        for _ in range(_MOST_DRAWS):
            indices = rng.choice(len(self), count, replace=count > len(self))
            batch = self._cut(indices, rng.integers(self._slack[indices].clip(0) + 1))
            if any((window != window[:, :1, :1]).any() for window in batch):
                break
        return batch

    def central(self, most: int) -> Tensor:
        """Return the middle of up to `most` images, spread evenly over the set."""
        indices = np.linspace(0, len(self) - 1, min(most, len(self))).astype(int)
        return self._cut(indices, self._slack[indices].clip(0) // 2)

    def _cut(self, indices: Pixels, corners: Pixels) -> Tensor:
        side, windows = self._side, []
        for index, (top, left) in zip(indices, corners, strict=True):
            window = self._images[index][top : top + side, left : left + side]
            if window.shape[:2] != (side, side):
                # Mirrored, so that the discriminator meets no border that the data lacks.
                missing = [(0, side - size) for size in window.shape[:2]]
                window = np.pad(window, [*missing, (0, 0)], mode="symmetric")
            windows.append(window)
        return torch.from_numpy(self._scale(np.stack(windows))).permute(0, 3, 1, 2)
