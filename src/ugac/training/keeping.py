"""Keeping a run's best weights."""

from collections.abc import Mapping

import torch
from torch import Tensor

from ugac.methods.base import Tensors
from ugac.training.checkpoint import load_state
from ugac.training.checkup import Health

# A score without pairs is rough, and later weights are better more often than not.
_TOLERANCE = 0.9
_COLLAPSE = 0.6


class Keeper:
    """Holds the latest weights whose score came near the best so far, and their `health`."""

    def __init__(self, weights: Mapping[str, Tensor]) -> None:
        self.weights = {name: torch.zeros_like(t, device="cpu") for name, t in weights.items()}
        self._notes = {
            name: torch.zeros((), dtype=torch.float64)
            for name in ("step", "structure", "distance", "faults", "best", "passed_over")
        }

    def state(self) -> Tensors:
        return self._notes | {f"weights.{name}": t for name, t in self.weights.items()}

    @property
    def step(self) -> int:
        return int(self._notes["step"])

    @property
    def health(self) -> Health:
        notes = self._notes
        return Health(notes["structure"].item(), notes["distance"].item(), int(notes["faults"]))

    @property
    def passed_over(self) -> bool:
        """Tell whether the weights last offered were worse than the kept ones."""
        return bool(self._notes["passed_over"])

    def offer(self, step: int, weights: Mapping[str, Tensor], health: Health) -> None:
        best = self._notes["best"].item()
        if self.step and bool(health.faults) != bool(self.health.faults):
            taken, best = not health.faults, best if health.faults else 0
        else:
            taken = health.score >= _TOLERANCE * best
        self._notes["passed_over"].fill_(not taken)
        if taken:
            load_state(self.weights, weights)
            notes = vars(health) | {"step": step, "best": max(best, health.score)}
            for name, value in notes.items():
                self._notes[name].fill_(value)

    def collapsed(self, health: Health) -> bool:
        """Tell whether a run has fallen from sound weights too far to go on from where it is."""
        kept = self.health
        return not kept.faults and (bool(health.faults) or health.score < _COLLAPSE * kept.score)
