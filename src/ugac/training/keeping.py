"""Keeping a run's best weights."""

from collections.abc import Mapping

import torch
from torch import Tensor

from ugac.methods.base import Tensors
from ugac.training.checkpoint import load_state
from ugac.training.checkup import Health

_COLLAPSE = 0.5


class Keeper:
    """Holds the weights that have scored best, and their `health`."""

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

    def offer(
        self, step: int, weights: Mapping[str, Tensor], health: Health, settled: bool
    ) -> bool:
        """Keep the weights if they are good; return whether the run has collapsed.

        Until a run has `settled`, its losses change too much for a score to set the bar.
        """
        kept, best = self.health, self._notes["best"].item()
        sound_before = self.step > 0 and not kept.faults
        collapsed = sound_before and (health.faults > 0 or health.score < _COLLAPSE * kept.score)
        if not sound_before and not health.faults:
            best = 0
        taken = not collapsed and health.score >= best
        self._notes["passed_over"].fill_(not taken)
        if taken:
            load_state(self.weights, weights)
            notes = vars(health) | {"step": step, "best": max(best, health.score * settled)}
            for name, value in notes.items():
                self._notes[name].fill_(value)
        return collapsed
