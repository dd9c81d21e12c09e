"""A 4-D series is scored as one deep image, whose slices are those of its volumes in turn."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ugac.data.conversion import InDomain, to_domain
from ugac.data.normalization import Domain
from ugac.inference.images import frames_for, shared_gain
from ugac.io.arrays import Array, Frames, Pixels, Region
from ugac.io.image import Image
from ugac.io.no_data import FrameMasks


@dataclass(frozen=True)
class _InTurn:
    volumes: Sequence[Array]

    @property
    def shape(self) -> tuple[int, ...]:
        depth, *rest = self.volumes[0].shape
        return (depth * len(self.volumes), *rest)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.volumes[0].dtype

    def __getitem__(self, region: Region) -> Pixels:
        places = (divmod(z, self.volumes[0].shape[0]) for z in range(self.shape[0])[region[0]])
        return np.concatenate([self.volumes[n][slice(z, z + 1), *region[1:]] for n, z in places])


def in_turn(volumes: Sequence[Array]) -> Array:
    """Join equal volumes along their slices."""
    return _InTurn(volumes) if len(volumes) > 1 else volumes[0]


def unfolded(
    image: Image, domain: Domain, *, resample: bool = False, checked: bool = True
) -> InDomain:
    """Bring an image into a domain; a series with one gain, as `translate` does."""
    frames = frames_for(image, domain)
    gain = shared_gain(frames, domain, checked=checked)
    parts = [to_domain(x, domain, convert=gain, resample=resample, checked=checked) for x in frames]
    return replace(parts[0], pixels=in_turn([part.pixels for part in parts]))


def by_volume(change: Callable[[Image], Image], image: Image) -> Image:
    """Change an image's geometry so that a series stays one."""
    if not isinstance(image.pixels, Frames):
        return change(image)
    frames = [change(frame) for frame in image.frames()]
    masks = [frame.no_data for frame in frames if frame.no_data is not None]
    pixels = Frames([frame.pixels for frame in frames])
    return replace(frames[0], pixels=pixels, no_data=FrameMasks(masks) if masks else None)
