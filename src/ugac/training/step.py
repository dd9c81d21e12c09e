"""One training step, with no Python state and no wait for the device, fit to be captured."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ugac.data.augmentation import warp
from ugac.methods.base import Batch, Method, Tensors
from ugac.training.averaging import Average
from ugac.training.config import RunConfig
from ugac.training.optimizer import Optimizer
from ugac.training.replay import Pool
from ugac.world import ALONE, World


class Inputs(NamedTuple):
    """All that differs from one step to the next."""

    a: Tensor
    b: Tensor
    pairs: Tensor  # for each slice, A's and B's channels; empty without pairs
    schedule: Tensor  # step, rate factor, averaging decay


class Step:
    def __init__(
        self, method: Method, config: RunConfig, dtype: torch.dtype, world: World = ALONE
    ) -> None:
        self.method, self.world = method, world
        self._data = config.data
        self.dtype = dtype
        self.device = next(method.parameters()).device
        self._optimizers = {
            "generators": Optimizer(method.generators, config.optimizer, dtype, world),
            "discriminators": Optimizer(method.discriminators, config.optimizer, dtype, world),
        }
        crop = config.data.crop
        self._pools = {
            name: Pool(config.pool, (slab.planes, crop, crop), self.device)
            for name, slab in method.replayed.items()
        }
        self.shipped = nn.ModuleDict({str(k): net for k, net in method.translators().items()})
        self.average = Average(self.shipped.state_dict())
        self._statistics = [buffer for buffer in method.buffers() if buffer.is_floating_point()]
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
            "average": self.average.sums,
            **{f"optimizer.{name}": opt.state() for name, opt in self._optimizers.items()},
            **{
                f"pool.{n}": {"images": p.images, "filled": p.filled}
                for n, p in self._pools.items()
            },
            "step": {"failures_in_a_row": self.failures_in_a_row},
        }
        return {f"{group}.{k}": t for group, tensors in groups.items() for k, t in tensors.items()}

    def __call__(self, inputs: Inputs) -> Tensors:
        """Update both sets of networks. Return the loss terms, and whether any was `skipped`."""
        rate_factor, decay = inputs.schedule[1:].unbind()
        batch = self._batch(inputs)
        statistics = (
            torch.cat([t.flatten() for t in self._statistics]) if self._statistics else None
        )

        phases = ("generators", "discriminators")
        out: Tensors = {}
        report: Tensors = {}
        verdicts = []
        for phase in reversed(phases) if self.method.discriminator_first else phases:
            with self.autocast():
                if self.method.separate_passes:
                    with torch.set_grad_enabled(phase == "generators"):
                        out = self._generate(batch)
                elif not out:
                    out = self._generate(batch)
                losses = self._losses(phase, batch, out)
            total = torch.stack(list(losses.values())).sum()
            verdicts.append(self._optimizers[phase].minimize(total, rate_factor))
            report |= {name: loss.detach() for name, loss in losses.items()}

        finite = verdicts[0] & verdicts[1]
        if statistics is not None:
            self._restore_statistics(statistics, unless=finite)
        self.average.update(decay)
        self.failures_in_a_row.add_(1).mul_(~finite)
        return report | {"skipped": (~finite).float()}

    def _batch(self, inputs: Inputs) -> Batch:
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
        for parameter in self._optimizers["discriminators"].parameters:
            parameter.requires_grad_(phase == "discriminators")
        if phase == "generators":
            return self._generator_losses(batch, out)
        shown = {name: tensor.detach() for name, tensor in out.items()}
        shown |= {name: pool.mix(shown[name]) for name, pool in self._pools.items()}
        return self._discriminator_losses(batch, shown)

    def _restore_statistics(self, before: Tensor, unless: Tensor) -> None:
        """Batch norm updates its statistics in the forward pass, before a step is judged."""
        now = torch.cat([t.flatten() for t in self._statistics])
        kept = torch.where(unless, now, before).split([t.numel() for t in self._statistics])
        shaped = [new.view_as(old) for new, old in zip(kept, self._statistics, strict=True)]
        torch._foreach_copy_(self._statistics, shaped)

    def autocast(self) -> torch.autocast:
        # CUDA graphs do not allow autocast's cache of weights.
        mixed = self.dtype != torch.float32
        return torch.autocast(self.device.type, torch.bfloat16, mixed, cache_enabled=False)
