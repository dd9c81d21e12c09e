"""One training step, with no Python state and no wait for the device, fit to be captured."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ugac.data.augmentation import warp
from ugac.methods.base import Batch, Method, Tensors
from ugac.training.config import RunConfig
from ugac.training.optimizer import Optimizer
from ugac.utils.devices import autocast
from ugac.utils.distributed import SINGLE, Ranks

MAX_FAILURES_IN_A_ROW = 3


class EMA:
    """An exponential moving average. It starts at zero, which keeps the initial weights out."""

    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        self._live = {name: t.detach() for name, t in tensors.items() if t.is_floating_point()}
        self._live["mass"] = next(iter(self._live.values())).new_ones(())
        self.sums = {name: torch.zeros_like(tensor) for name, tensor in self._live.items()}

    def update(self, decay: Tensor) -> None:
        """Add the live values; a `decay` of zero keeps nothing else."""
        sums = list(self.sums.values())
        torch._foreach_mul_(sums, decay)
        torch._foreach_add_(sums, list(self._live.values()))

    def values(self) -> dict[str, Tensor]:
        mass = self.sums["mass"]
        return {name: total / mass for name, total in self.sums.items() if name != "mass"}


class ImagePool:
    """The history pool, which shows a discriminator past translations among the new ones.

    Until full it stores each image; then it swaps each, with chance ½, for a stored one. All of it
    runs on the device without branches, so that a CUDA graph can hold it.
    """

    def __init__(self, size: int, shape: tuple[int, int, int], device: torch.device) -> None:
        self.images = torch.zeros(size, *shape, device=device)
        self.filled = torch.zeros((), dtype=torch.int64, device=device)

    def mix(self, fakes: Tensor) -> Tensor:
        size = len(self.images)
        if len(fakes) > size:
            return torch.cat([self.mix(part) for part in fakes.split(size)]) if size else fakes
        count, device = len(fakes), fakes.device
        order = torch.arange(size, device=device)
        # Distinct slots: the empty ones first and in order, then stored ones at random.
        rank = torch.where(order >= self.filled, order - size, torch.rand(size, device=device))
        slots = rank.argsort()[:count]
        finite = fakes.isfinite().all()
        empty = (slots >= self.filled).view(-1, 1, 1, 1)
        swap = (torch.rand(count, 1, 1, 1, device=device) < 0.5) & ~empty & finite
        stored = self.images.index_select(0, slots)
        self.images.index_copy_(0, slots, torch.where(swap | (empty & finite), fakes, stored))
        self.filled.add_(empty.sum() * finite)
        return torch.where(swap, stored, fakes)


class StepInputs(NamedTuple):
    """All that differs from one step to the next."""

    a: Tensor
    b: Tensor
    pairs: Tensor  # for each slice, A's and B's channels; empty without pairs
    schedule: Tensor  # progress, rate factor, averaging decay


class TrainStep:
    def __init__(
        self, method: Method, config: RunConfig, dtype: torch.dtype, ranks: Ranks = SINGLE
    ) -> None:
        self.method, self.ranks = method, ranks
        self._data = config.data
        self.dtype = dtype
        self.device = next(method.parameters()).device
        self.optimizers = {
            "generators": Optimizer(method.generators, config.optimizer, dtype),
            "discriminators": Optimizer(method.discriminators, config.optimizer, dtype),
        }
        crop = config.data.crop
        self._pools = {
            name: ImagePool(config.pool, (slab.planes, crop, crop), self.device)
            for name, slab in method.replayed.items()
        }
        self.shipped = nn.ModuleDict({str(k): net for k, net in method.translators().items()})
        self.ema = EMA(self.shipped.state_dict())
        self._statistics = [
            buffer
            for layer in method.modules()
            if isinstance(layer, nn.BatchNorm2d)
            for buffer in layer.buffers()
            if buffer.is_floating_point()
        ]
        self.failures_in_a_row = torch.zeros((), device=self.device)
        self.use_compiler(None)

    def use_compiler(self, compiler: Callable[..., Callable[..., Tensors]] | None) -> None:
        """Pass the method's three functions through `compiler`; None runs them as they are."""
        method = self.method
        functions: tuple[Callable[..., Tensors], ...] = (
            method.generate,
            method.generator_losses,
            method.discriminator_losses,
        )
        self._generate, self._generator_losses, self._discriminator_losses = (
            compiler(function) if compiler else function for function in functions
        )

    def state(self) -> Tensors:
        """Return every tensor that a later step depends on, by name. These are the live ones."""
        groups = {
            "method": self.method.state_dict(),
            "average": self.ema.sums,
            **{f"optimizer.{name}": opt.state() for name, opt in self.optimizers.items()},
            **{
                f"pool.{n}": {"images": p.images, "filled": p.filled}
                for n, p in self._pools.items()
            },
            "step": {"failures_in_a_row": self.failures_in_a_row},
        }
        return {f"{group}.{k}": t for group, tensors in groups.items() for k, t in tensors.items()}

    def __call__(self, inputs: StepInputs) -> Tensors:
        """Update both sets of networks. Return the loss terms, and whether any was `skipped`."""
        rate_factor, decay = inputs.schedule[1:].unbind()
        batch = self._batch(inputs)
        statistics = (
            torch.cat([t.flatten() for t in self._statistics]) if self._statistics else None
        )

        phases = ("generators", "discriminators")
        out: Tensors = {}
        report: Tensors = {}
        taken = []
        for phase in reversed(phases) if self.method.discriminator_first else phases:
            with autocast(self.device, self.dtype):
                if self.method.separate_passes:
                    with torch.set_grad_enabled(phase == "generators"):
                        out = self._generate(batch)
                elif not out:
                    out = self._generate(batch)
                losses = self._losses(phase, batch, out)
            total = torch.stack(list(losses.values())).sum()
            if total.requires_grad:
                taken.append(self.optimizers[phase].minimize(total, rate_factor, self.ranks))
            report |= {name: loss.detach() for name, loss in losses.items()}

        finite = torch.stack(taken).all()
        if statistics is not None:
            self._restore_statistics(statistics, unless=finite)
        self.ema.update(decay)
        # At its limit the count stays, since the host looks at it only now and then.
        failures = self.failures_in_a_row
        failures.add_(~finite).mul_(~finite | (failures >= MAX_FAILURES_IN_A_ROW))
        return report | {"skipped": (~finite).float()}

    def _batch(self, inputs: StepInputs) -> Batch:
        a, b, pairs = inputs[:3]
        if len(pairs) and self._data.pair_warp:  # a few pairs are soon memorized otherwise
            pairs = warp(pairs, self._data.pair_warp)
        a, b, pairs = (self._data.augment(x) if len(x) else x for x in (a, b, pairs))
        aligned = None
        if len(pairs):
            both, channels = (
                pairs.unflatten(1, (self._data.slices, -1)),
                a.shape[1] // self._data.slices,
            )
            first, second = (x.flatten(1, 2).clone() for x in both.tensor_split([channels], 2))
            aligned = first, second
        return Batch(a, b, inputs.schedule[0].clone(), aligned)

    def _losses(self, phase: str, batch: Batch, out: Tensors) -> Tensors:
        # Frozen for the generators' update, or its backward pass would compute their gradients too.
        for parameter in self.optimizers["discriminators"].parameters:
            parameter.requires_grad_(phase == "discriminators")
        if phase == "generators":
            return self._generator_losses(batch, out)
        shown = {name: tensor.detach() for name, tensor in out.items()}
        shown |= {name: pool.mix(shown[name]) for name, pool in self._pools.items()}
        return self._discriminator_losses(batch, shown)

    def _restore_statistics(self, before: Tensor, unless: Tensor) -> None:
        """Batch norm updates its statistics in the forward pass, before a step is found finite."""
        now = torch.cat([t.flatten() for t in self._statistics])
        kept = torch.where(unless, now, before).split([t.numel() for t in self._statistics])
        shaped = [new.view_as(old) for new, old in zip(kept, self._statistics, strict=True)]
        torch._foreach_copy_(self._statistics, shaped)


def copy_state(state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor.to("cpu", copy=True) for name, tensor in state.items()}


def load_state(state: Mapping[str, Tensor], values: Mapping[str, Tensor]) -> None:
    """Copy in place, because a captured step keeps reading the same memory."""
    with torch.no_grad():
        for name, tensor in state.items():
            tensor.copy_(values[name])
