"""What every generator takes and returns."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn

from ugac.nets.layers import ImageNorm


@dataclass(frozen=True)
class Slab:
    """Neighbouring slices, stacked one after another along a tensor's channel axis."""

    channels: int
    slices: int = 1
    palette: tuple[tuple[float, ...], ...] = ()  # of a label map: each class's pixel

    @property
    def planes(self) -> int:
        return self.slices * self.channels


class Generator(nn.Module):
    """Maps an N×planes×H×W slab, nominally in [0, 1], to an `Estimate` of the same size."""

    stride: int  # H and W are multiples of this
    min_side = 1  # and at least this
    reach: int  # pixels of context that a tile needs on each side
    untiled_pixels = 0  # it takes so many whole, if memory allows, however far it reaches
    mixes_batch = False  # in training, an image's result depends on the others
    tap_widths: list[int]  # the channels of `taps`

    def taps(self, x: Tensor) -> list[Tensor]:
        """Return feature maps along the encoder, from the input itself to deep ones."""
        raise NotImplementedError

    def for_tiles(self, sample: Callable[[], Tensor]) -> Self:
        """Return a generator that normalizes every input as this one does a sample, pooled.

        Tiles that were each normalized by their own statistics would meet in seams.
        """
        if not any(isinstance(layer, ImageNorm) for layer in self.modules()):
            return self
        twin = copy.deepcopy(self)
        for layer in twin.modules():
            if isinstance(layer, ImageNorm):
                layer.pinning = True
        twin(sample())
        return twin

    def place_tile(self, corner: tuple[int, int], image_size: tuple[int, int]) -> None:
        """Tell a generator from `for_tiles` where in the image its next input lies."""

    def means(self, *batches: Tensor) -> Sequence[Tensor]:
        """Translate batches of one shape; in a single pass, where that changes nothing."""
        if self.mixes_batch or len(batches) == 1:
            return [self(batch).mean for batch in batches]
        return self(torch.cat(batches)).mean.chunk(len(batches))
