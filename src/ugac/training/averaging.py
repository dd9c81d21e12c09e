"""An exponential moving average of weights."""

from collections.abc import Mapping

import torch
from torch import Tensor


class Average:
    """A decaying sum of live tensors. It starts at zero, which keeps the initial weights out."""

    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        self._live = {name: t.detach() for name, t in tensors.items() if t.is_floating_point()}
        self._live["mass"] = next(iter(self._live.values())).new_ones(())
        self.sums = {name: torch.zeros_like(tensor) for name, tensor in self._live.items()}

    def update(self, decay: Tensor) -> None:
        """Add the live values; a `decay` of zero keeps nothing else."""
        sums = list(self.sums.values())
        torch._foreach_mul_(sums, decay)
        torch._foreach_add_(sums, list(self._live.values()))

    def restart(self) -> None:
        """Forget all but the live values."""
        self.update(self.sums["mass"].new_zeros(()))

    def values(self) -> dict[str, Tensor]:
        mass = self.sums["mass"]
        return {name: total / mass for name, total in self.sums.items() if name != "mass"}
