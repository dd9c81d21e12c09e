"""Running a generator at a coarser scale than the images'."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Self

from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

from ugac.ggd import Estimate
from ugac.nets.generator import Generator, Slab
from ugac.utils.settings import Settings


class ShrinkableSettings(Settings):
    shrink: int = Field(1, ge=1, le=16)
    """The networks see images shrunk by this factor, and `data.crop` counts those pixels."""

    @abstractmethod
    def network(self, source: Slab, target: Slab, *, heads: bool) -> Generator:
        """Build the network that reads the shrunken images."""

    def build(self, source: Slab, target: Slab, *, heads: bool) -> Generator:
        network = self.network(source, target, heads=heads)
        return Shrunken(network, self.shrink) if self.shrink > 1 else network


def shrink_of(generator: Settings) -> int:
    return generator.shrink if isinstance(generator, ShrinkableSettings) else 1


class Shrunken(Generator):
    """Averages blocks of pixels for its network, and enlarges the result bilinearly.

    It pads for itself, since its stride need not divide the sides of training's views.
    """

    def __init__(self, network: Generator, factor: int) -> None:
        super().__init__()
        self.network, self.factor = network, factor
        self.stride, self.min_side = factor * network.stride, factor * network.min_side
        self.reach = factor * (network.reach + 1)
        self.mixes_batch = network.mixes_batch

    def for_tiles(self, sample: Callable[[], Tensor]) -> Self:
        return type(self)(self.network.for_tiles(lambda: self._shrunk(sample())), self.factor)

    def place_tile(self, corner: tuple[int, int], image_size: tuple[int, int]) -> None:
        top, left, height, width = (pixels // self.factor for pixels in (*corner, *image_size))
        self.network.place_tile((top, left), (height, width))

    def forward(self, x: Tensor) -> Estimate:
        def enlarged(coarse: Tensor) -> Tensor:
            fine = F.interpolate(coarse, scale_factor=self.factor, mode="bilinear")
            return fine.narrow(2, 0, x.shape[2]).narrow(3, 0, x.shape[3])

        return Estimate(*(enlarged(m) for m in self.network(self._shrunk(x)) if m is not None))

    def _shrunk(self, x: Tensor) -> Tensor:
        below, right = (-side % self.stride for side in x.shape[2:])
        return F.avg_pool2d(F.pad(x, (0, right, 0, below), "replicate"), self.factor)
