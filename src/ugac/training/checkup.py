"""Judging generators without pairs: do they keep their input's structure, and look real?"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

import torch
from torch import Tensor

from ugac.domain import DIRECTIONS, Direction
from ugac.metrics.information import mutual_information
from ugac.metrics.patches import PatchDistance
from ugac.nets.generator import Generator
from ugac.training.feed import Feed

_PIXELS = 2**18  # of each domain
_WINDOWS = 16, 64  # the fewest and the most
_WINDOWS_AT_ONCE = 4
_LEAST_INFORMATION = 0.05  # nats
_CONSTANT_SHARE = 0.2  # of the real windows' variation
_COPY_SHARE = 0.15  # of the input's deviation
_DISTINCT = 0.6  # a distance that two samples of one domain stay below
_UNREAL = 2.5

# In the order of their bits in a checkpoint.
FAULTS = (
    "The model returns nearly the same image whatever its input.",
    "The model copies its input, though the two domains differ.",
    "The model's output does not look like the other domain.",
)


@dataclass(frozen=True)
class Health:
    structure: float  # 0 for output that ignores the input, 1 for all that a copy keeps
    distance: float  # of its patches from real ones
    faults: int  # a bit for each of `FAULTS`

    @property
    def idles(self) -> bool:
        """Tell whether the output is constant or a copy; more training mends neither."""
        return bool(self.faults & 0b11)

    @property
    def unreal(self) -> bool:
        return bool(self.faults & 0b100)

    @property
    def score(self) -> float:
        """A copy wins on structure and a memorized image on realism, so neither counts alone."""
        return max(self.structure, 0) / (1 + self.distance)


class Checkup:
    """Always looks at the same windows, so that its scores compare."""

    def __init__(self, feed: Feed, crop: int, device: torch.device) -> None:
        self._feed, self._device = feed, device
        self._count = min(max(_PIXELS // crop**2, _WINDOWS[0]), _WINDOWS[1])

    @cached_property
    def sources(self) -> dict[Direction, Tensor]:
        return dict(zip(DIRECTIONS, self._feed.sample(self._count), strict=True))

    @cached_property
    def targets(self) -> dict[Direction, Tensor]:
        return dict(zip(DIRECTIONS[::-1], self.sources.values(), strict=True))

    @cached_property
    def distances(self) -> dict[Direction, PatchDistance]:
        return {direction: PatchDistance(real) for direction, real in self.targets.items()}

    @torch.no_grad()
    def outputs(self, generators: Mapping[Direction, Generator]) -> dict[Direction, Tensor]:
        return {
            name: torch.cat(
                [net(x.to(self._device)).mean for x in self.sources[name].split(_WINDOWS_AT_ONCE)]
            ).cpu()
            for name, net in generators.items()
        }

    def health(self, outputs: Mapping[Direction, Tensor]) -> Health:
        each = [self._one_way(*item) for item in outputs.items()]
        faults = each[0].faults | each[-1].faults
        return Health(fmean(h.structure for h in each), fmean(h.distance for h in each), faults)

    def _one_way(self, direction: Direction, output: Tensor) -> Health:
        source, real = self.sources[direction], self.targets[direction]
        output = output.nan_to_num(0, 0, 0).clamp(-1, 2)
        distance = self.distances[direction](output)
        constant = output.var(0).mean() < _CONSTANT_SHARE**2 * real.var(0).mean()
        copies = (
            source.shape[1] == output.shape[1]
            and (output - source).square().mean() < _COPY_SHARE**2 * source.var()
            and distance > _DISTINCT
        )
        found = [constant, copies, distance > _UNREAL]
        most = max(_own_information(source, source), _LEAST_INFORMATION)
        first_fault = next((1 << bit for bit, fault in enumerate(found) if fault), 0)
        return Health(_own_information(source, output) / most, distance, first_fault)


def _own_information(sources: Tensor, outputs: Tensor) -> float:
    """Return how much more outputs share with their own inputs than with others.

    All heads lie in the middle, so even a constant image shares much with each.
    """
    shared = mutual_information(sources, outputs) - mutual_information(sources.roll(1, 0), outputs)
    return shared.mean().item()
