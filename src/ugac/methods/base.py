"""What the trainer asks of a method, and what several methods share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple, cast

import torch
from torch import Tensor, nn

from ugac.data.framing import Framing
from ugac.data.normalization import DIRECTIONS, Direction
from ugac.data.sampling import CropSampler
from ugac.nets import DiscriminatorSettings, GeneratorSettings
from ugac.nets.discriminators import Discriminator
from ugac.nets.generator import Generator, Slab
from ugac.utils.progress import Display
from ugac.utils.settings import Settings

Tensors = dict[str, Tensor]
Preset = Literal["scan", "photo", "paper"]
Size = Literal["small", "full"]


class Batch(NamedTuple):
    """One step's input. Images are N×planes×H×W, nominally in [0, 1]."""

    a: Tensor
    b: Tensor  # unrelated to `a`
    progress: Tensor  # a scalar: the share of the run that is done
    pairs: tuple[Tensor, Tensor] | None = None  # aligned A and B, where the user has some


@dataclass(frozen=True)
class NetworkSpec:
    """What a method builds its networks from."""

    a: Slab
    b: Slab
    generator: GeneratorSettings
    discriminator: DiscriminatorSettings
    crop: int  # the side of the training windows
    batch: int
    framing: Framing
    quantitative: tuple[bool, bool] = (False, False)  # whether A's and B's units are physical


@dataclass(frozen=True)
class Preparation:
    """What a method may look at before its first step."""

    samplers: Mapping[str, CropSampler]  # `a`, `b`, and `pairs` if there are any
    steps: int  # about how many will follow
    dtype: torch.dtype
    display: Display

    def sample(self, name: str, limit: int, reduce: Callable[[Tensor], Tensor]) -> Tensor:
        """Return what `reduce` makes of a sample of windows, which it gets a few at a time."""
        return torch.cat([reduce(part) for part in self.samplers[name].spread(limit)])


class Method(nn.Module, ABC):
    """Networks and loss terms. The trainer owns everything else.

    `generate` and the two loss functions are compiled and captured. So they keep shapes and keys
    constant, never read a tensor's value in Python, and draw random numbers with torch.
    """

    Loss: ClassVar[type[Settings]]  # the `loss` section of the settings
    heads: bool = False  # its generators estimate α and β
    own_networks: ClassVar[bool] = False  # the paper's preset leaves its networks alone
    searched: ClassVar[tuple[str, ...]] = ()  # the weights in `Loss` that a benchmark may tune
    imitates: ClassVar[tuple[str, ...]] = ()  # perturbations with a relative in its training
    reads_views: ClassVar[bool] = False  # it gets whole views, and cuts its own windows
    discriminator_first: ClassVar[bool] = False
    separate_passes: ClassVar[bool] = False  # each update gets a `generate` of its own

    generators: nn.ModuleDict
    discriminators: nn.ModuleDict
    replayed: dict[str, Slab]  # outputs that the discriminators see mixed with past ones

    @abstractmethod
    def __init__(self, spec: NetworkSpec, loss: Any) -> None:
        super().__init__()

    @staticmethod
    @abstractmethod
    def defaults(preset: Preset, size: Size) -> dict[str, Any]:
        """Return the settings that differ from the general ones."""

    @staticmethod
    def defaults_for_framing(framing: Framing, size: Size) -> dict[str, Any]:
        """Return the dotted settings that follow from the data."""
        return {}

    @staticmethod
    def defaults_with_pairs(preset: Preset) -> dict[str, Any] | None:
        """Return the dotted settings that true pairs change; None if it cannot use any."""
        return None

    def prepare(self, given: Preparation) -> None:
        """Do all that comes before the first step, and keep the results in the module's state.

        One process does so, with seeded random numbers. Checkpoints then hold the results.
        """

    def specialize(self) -> None:
        """Read from the prepared or restored state what decides the form of a step."""

    def doubts(self) -> list[str]:
        """Return, as sentences, what its preparation could not settle and users must know."""
        return []

    @abstractmethod
    def generate(self, batch: Batch) -> Tensors:
        """Run the generator passes that both updates need."""

    @abstractmethod
    def generator_losses(self, batch: Batch, out: Tensors) -> Tensors:
        """Return weighted scalar terms by name."""

    @abstractmethod
    def discriminator_losses(self, batch: Batch, out: Tensors) -> Tensors:
        """Return weighted scalar terms by name; `out` arrives detached."""

    def translators(self) -> dict[Direction, Generator]:
        """Return the networks to ship, for the directions that the method trains."""
        return {name: self.generator(name) for name in DIRECTIONS if name in self.generators}

    def generator(self, direction: Direction) -> Generator:
        return cast(Generator, self.generators[direction])

    def discriminator(self, name: str) -> Discriminator:
        return cast(Discriminator, self.discriminators[name])


class BidirectionalMethod(Method):
    """A generator and a discriminator for each direction."""

    discriminator_weight: ClassVar[float] = 1.0

    def __init__(self, spec: NetworkSpec) -> None:
        nn.Module.__init__(self)
        a, b = spec.a, spec.b
        self.generators = nn.ModuleDict(
            {
                "a_to_b": spec.generator.build(a, b, heads=self.heads),
                "b_to_a": spec.generator.build(b, a, heads=self.heads),
            }
        )
        self.discriminators = nn.ModuleDict(
            {
                "a": spec.discriminator.build(a, spec.crop),
                "b": spec.discriminator.build(b, spec.crop),
            }
        )
        self.replayed = {"fake_a": a, "fake_b": b}

    def generate(self, batch: Batch) -> Tensors:
        return {
            "fake_b": self.generator("a_to_b")(batch.a).mean,
            "fake_a": self.generator("b_to_a")(batch.b).mean,
        }

    def adversarial_loss(self, out: Tensors) -> Tensor:
        a, b = self.discriminator("a"), self.discriminator("b")
        return a.loss(out["fake_a"], 1) + b.loss(out["fake_b"], 1)

    def discriminator_losses(self, batch: Batch, out: Tensors) -> Tensors:
        a, b = self.discriminator("a"), self.discriminator("b")
        return {
            "discriminator_a": self.discriminator_weight
            * a.discriminator_loss(batch.a, out["fake_a"]),
            "discriminator_b": self.discriminator_weight
            * b.discriminator_loss(batch.b, out["fake_b"]),
        }
