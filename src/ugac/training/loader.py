"""The inputs of each step.

All that is random in a step follows from the seed and the step's number. So a resumed run draws
what an unbroken one would, and a checkpoint needs no generator state.
"""

from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

from ugac.data.dataset import Dataset
from ugac.data.sampling import CropSampler
from ugac.training.config import RunConfig
from ugac.training.step import StepInputs
from ugac.utils.devices import seed_torch
from ugac.utils.distributed import SINGLE, Ranks

_MIN_SAMPLED = 16
_MAX_SAMPLED_VALUES = 2**26  # of a domain
_STEPS_AHEAD = 2

Drawn = tuple[int, list[Tensor]]  # a seed, and the windows of A, of B and of the pairs


class BatchLoader:
    def __init__(
        self, dataset: Dataset, config: RunConfig, device: torch.device, ranks: Ranks = SINGLE
    ) -> None:
        self._config, self._ranks = config, ranks
        self._pool = ThreadPoolExecutor(_STEPS_AHEAD)
        self._ahead: dict[int, Future[Drawn]] = {}
        self._device = device
        crop, slices = config.data.crop, config.data.slices
        self._values = max(dataset.a.domain.channels, dataset.b.domain.channels) * slices * crop**2
        self.training: list[CropSampler] = []
        self.validation: list[
            CropSampler
        ] = []  # held out, unless a domain has too few images to spare one
        splits = dataset.splits(config.data.held_out)
        for side, (training, held_out, _) in zip((dataset.a, dataset.b), splits, strict=True):
            self.training.append(CropSampler(training, crop, side.domain.scale, slices))
            self.validation.append(
                CropSampler(held_out or training, crop, side.domain.scale, slices)
            )
        self._pairs = CropSampler(dataset.pairs, crop, context=slices) if dataset.pairs else None

    def sample(self, limit: int = 256) -> tuple[Tensor, Tensor]:
        """Return many windows of A and of B as training shows them; the same on every call."""
        seed_torch(self._config.seed, self._device)
        rng = np.random.default_rng(self._config.seed)
        limit = min(limit, max(_MAX_SAMPLED_VALUES // self._values, _MIN_SAMPLED))
        a, b = (
            self._config.data.augment(
                windows.random(min(max(len(windows), _MIN_SAMPLED), limit), rng)
            )
            for windows in self.training
        )
        return a, b

    def inputs(self, step: int, steps: int) -> StepInputs:
        """Return the inputs of a step, counted from zero, and seed its draws on the device.

        The next steps' windows are read meanwhile, on another thread.
        """
        self._ahead = {
            number: self._ahead.get(number) or self._pool.submit(self._draw, number)
            for number in range(step, step + _STEPS_AHEAD + 1)
        }
        seed, (a, b, pairs) = self._ahead[step].result()
        seed_torch(seed + self._ranks.rank, self._device)
        optimizer = self._config.optimizer
        schedule = [step, optimizer.rate_factor(step, steps), optimizer.average_decay(steps)]
        return StepInputs(a, b, pairs, torch.tensor(schedule))

    def _draw(self, step: int) -> Drawn:
        """All processes draw one batch, and each reads its own part."""
        rng, ranks = np.random.default_rng([self._config.seed, step]), self._ranks
        seed, own = int(rng.integers(2**63)), self._config.data.share(ranks.size)
        share = slice(own * ranks.rank, own * (ranks.rank + 1))
        return seed, [
            windows.random(own * ranks.size, rng, share) if windows else torch.empty(0)
            for windows in (*self.training, self._pairs)
        ]
