"""The inputs of each step.

All that is random in a step follows from the seed and the step's number. So a resumed run draws
what an unbroken one would, and a checkpoint needs no generator state.
"""

from collections.abc import Callable
from concurrent.futures import Future
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ugac.data.dataset import Dataset
from ugac.data.framing import shrink
from ugac.methods import method_named
from ugac.nets.shrunken import shrink_of
from ugac.training.config import RunConfig
from ugac.training.step import StepInputs
from ugac.utils.devices import seed_torch
from ugac.utils.distributed import SINGLE, Ranks
from ugac.utils.threads import thread_pool

_STEPS_AHEAD = 2

Drawn = tuple[int, list[Tensor]]  # a seed, and the windows of A, of B and of the pairs


class BatchLoader:
    def __init__(
        self, dataset: Dataset, config: RunConfig, device: torch.device, ranks: Ranks = SINGLE
    ) -> None:
        self._config, self._ranks = config, ranks
        self._pool = thread_pool(_STEPS_AHEAD)
        self._ahead: dict[int, Future[Drawn]] = {}
        self._device = device
        data = config.data
        if method_named(config.method).reads_views:
            self.samplers = dataset.views(data.held_out, data.slices, min_side=data.crop)
            self._prepared: Callable[[Tensor], Tensor] = lambda views: views
        else:
            side = data.crop * shrink_of(config.generator)
            self.samplers = dataset.samplers(data.held_out, data.slices, side)
            self._prepared = partial(shrink, side=data.crop)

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
        schedule = [
            step / steps,
            optimizer.rate_factor(step, steps),
            optimizer.average_decay(steps),
        ]
        return StepInputs(a, b, pairs, torch.tensor(schedule))

    def _draw(self, step: int) -> Drawn:
        """All processes draw one batch, and each reads its own part."""
        rng, ranks = np.random.default_rng([self._config.seed, step]), self._ranks
        seed, own = int(rng.integers(2**63)), self._config.data.share(ranks.size)
        share = slice(own * ranks.rank, own * (ranks.rank + 1))
        return seed, [
            self._prepared(windows.random(own * ranks.size, rng, share))
            if windows
            else torch.empty(0)
            for windows in map(self.samplers.get, ("a", "b", "pairs"))
        ]
