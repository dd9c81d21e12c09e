"""Adam and Muon on flat buffers, with an update that passes over non-finite gradients.

PyTorch's own Muon takes one 2D matrix at a time, and neither of its optimizers can skip an update
on every device without the host waiting for the verdict, which a CUDA graph rules out.
"""

import math
from itertools import groupby
from typing import Annotated, Literal

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat
from torch import Tensor, nn

from ugac.nets.local import HiddenConv
from ugac.utils.distributed import SINGLE, Ranks
from ugac.utils.settings import Settings

Share = Annotated[float, Field(ge=0, lt=1)]

_HALVING_STEPS = 100_000
_MUON_MOMENTUM = 0.8
# From Keller Jordan's Muon: five steps of this quintic bring all singular values near one.
_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)


class OptimizerSettings(Settings):
    rate: PositiveFloat = 4e-4
    """Adam's peak learning rate."""
    betas: tuple[Share, Share] = (0.5, 0.99)
    """Adam's two decay rates."""
    muon_rate: NonNegativeFloat = 0.0
    """Muon's peak learning rate for the hidden layers of `local`. 0 leaves them to Adam."""
    weight_decay: NonNegativeFloat = 0.0
    """The L2 penalty, which is added to the gradient as in PyTorch's Adam."""
    warmup_steps: NonNegativeInt = 100
    """The steps of linear warm-up. It takes at most a tenth of the run."""
    schedule: Literal["cosine", "linear", "halving"] = "cosine"
    """How the learning rate decays. `halving` halves it every 100,000 steps."""
    steady_share: Share = 0.5
    """The share of the run before `linear` starts to decay."""
    average_share: Share = 0.1
    """The time constant of the weights' EMA, as a share of the run. 0 turns the EMA off."""

    def rate_factor(self, step: int, steps: int) -> float:
        """Return the linear warm-up times the decay, for a step counted from zero."""
        warmup = min(self.warmup_steps, steps // 10)
        decay = {
            "cosine": (1 + math.cos(math.pi * step / steps)) / 2,
            "linear": min(1, (1 - step / steps) / (1 - self.steady_share)),
            "halving": 0.5 ** (step // _HALVING_STEPS),
        }
        return min(1, (step + 1) / max(warmup, 1)) * decay[self.schedule]

    def average_decay(self, steps: int) -> float:
        return 1 - 1 / max(self.average_share * steps, 1)


class Optimizer:
    def __init__(self, network: nn.Module, settings: OptimizerSettings, dtype: torch.dtype) -> None:
        self._settings = settings
        self._matrix_dtype = dtype
        hidden = {
            f"{name}.weight"
            for name, module in network.named_modules()
            if isinstance(module, HiddenConv) and settings.muon_rate
        }
        # Adam's tensors first, then Muon's by shape, so that each group is one stretch of memory.
        named = sorted(
            network.named_parameters(), key=lambda item: item[1].shape if item[0] in hidden else ()
        )
        self._names = [name for name, _ in named]
        self.parameters = [parameter for _, parameter in named]
        shapes = [parameter.shape for name, parameter in named if name in hidden]
        self._groups = [
            (len(list(same)), shape[0], shape[1:].numel()) for shape, same in groupby(shapes)
        ]

        total = sum(parameter.numel() for parameter in self.parameters)
        self._adam_size = total - sum(shape.numel() for shape in shapes)
        like = self.parameters[0].detach()
        self._gradient, self.momentum = like.new_zeros(total), like.new_zeros(total)
        self._square = like.new_zeros(self._adam_size)
        self._count = like.new_zeros(())
        self._gradients = self._views(self._gradient)

    def state(self) -> dict[str, Tensor]:
        means = zip(self._names, self._views(self.momentum), strict=True)
        squares = zip(self._names, self._views(self._square), strict=False)
        return {
            "count": self._count,
            **{f"mean.{name}": view for name, view in means},
            **{f"square.{name}": view for name, view in squares},
        }

    def minimize(self, loss: Tensor, rate_factor: Tensor, ranks: Ranks = SINGLE) -> Tensor:
        """Take one step down `loss`, or change nothing if it is not finite. Return which it was."""
        gradients = torch.autograd.grad(loss, self.parameters, materialize_grads=True)
        with torch.no_grad():
            weights = [parameter.detach() for parameter in self.parameters]
            torch._foreach_copy_(self._gradients, gradients)
            if ranks.size > 1:
                self._gradient[:1].add_(0 * loss)  # so that all skip the step if one must
                ranks.all_mean(self._gradient)
            if decay := self._settings.weight_decay:
                torch._foreach_add_(self._gradients, weights, alpha=decay)
            # The sum of squares also overflows where Adam's second moment would.
            finite = (self._gradient.dot(self._gradient) + loss).isfinite()
            taken = finite.float()
            self._gradient.masked_fill_(~finite, 0)
            sizes = [self._adam_size, *(math.prod(group) for group in self._groups)]
            gradient, mean = self._gradient.split(sizes), self.momentum.split(sizes)
            # Each rule leaves its update where the gradient was.
            self._adam(gradient[0], mean[0], taken)
            for shape, *group in zip(self._groups, gradient[1:], mean[1:], strict=True):
                self._muon(group[0].view(shape), group[1].view(shape), taken)
            self._gradient.mul_(rate_factor * taken)
            torch._foreach_sub_(weights, self._gradients)
        return finite

    def _adam(self, gradient: Tensor, mean: Tensor, taken: Tensor) -> None:
        first, second = self._settings.betas
        count = self._count.add_(taken).clamp_min(1)
        mean.lerp_(gradient, (1 - first) * taken)
        self._square.lerp_(gradient.square_(), (1 - second) * taken)
        spread = torch.div(self._square, 1 - second**count, out=gradient).sqrt_().add_(1e-8)
        torch.div(mean, spread, out=gradient).mul_(self._settings.rate / (1 - first**count))

    def _muon(self, gradient: Tensor, mean: Tensor, taken: Tensor) -> None:
        mean.lerp_(gradient, (1 - _MUON_MOMENTUM) * taken)
        x = gradient.lerp(mean, _MUON_MOMENTUM)
        x = (x / (x.norm(dim=(1, 2), keepdim=True) + 1e-7)).to(self._matrix_dtype)
        a, b, c = _NEWTON_SCHULZ
        for _ in range(5):
            gram = x @ x.mT
            x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
        gradient.copy_(x).mul_(self._settings.muon_rate)

    def _views(self, flat: Tensor) -> list[Tensor]:
        """Lay the parameters' shapes and strides over `flat`, as far as it reaches."""
        views, offset = [], 0
        for parameter in self.parameters:
            if offset < len(flat):
                views.append(flat.as_strided(parameter.shape, parameter.stride(), offset))
            offset += parameter.numel()
        return views
