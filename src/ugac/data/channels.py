"""Arrays on one grid, read as the channels of one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ugac.io.arrays import Array, Pixels, Region
from ugac.io.image import Image


@dataclass(frozen=True)
class SeveralInputs(Image):
    """An image whose channels come from several files."""

    words: tuple[set[str], ...] = ()  # that may name each input: its folders, and such as T1w


@dataclass(frozen=True)
class Channels:
    parts: Sequence[Array]

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.parts[0].shape[:3], sum(part.shape[3] for part in self.parts))

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.result_type(*(part.dtype for part in self.parts))

    def __getitem__(self, region: Region) -> Pixels:
        return np.concatenate([part[region] for part in self.parts], axis=3)
