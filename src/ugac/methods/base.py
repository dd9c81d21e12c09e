"""What the trainer asks of a method."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple, cast

from torch import Tensor, nn

from ugac.domain import DIRECTIONS, Direction
from ugac.nets import DiscriminatorSettings, GeneratorSettings
from ugac.nets.discriminators import Discriminator
from ugac.nets.generator import Generator, Slab
from ugac.settings import Settings

Tensors = dict[str, Tensor]
Preset = Literal["scan", "photo", "paper"]
Size = Literal["small", "full"]


class Batch(NamedTuple):
    """One step's input. Images are N×planes×H×W, nominally in [0, 1]."""

    a: Tensor
    b: Tensor  # unrelated to `a`
    step: Tensor  # a scalar, counted from zero
    pairs: tuple[Tensor, Tensor] | None = None  # aligned A and B, where the user has some


@dataclass(frozen=True)
class Blueprint:
    """What a method builds its networks from."""

    a: Slab
    b: Slab
    generator: GeneratorSettings
    discriminator: DiscriminatorSettings
    side: int  # of the training windows
    batch: int
    calibrated: tuple[bool, bool] = (False, False)  # whether A's and B's units are


class Method(nn.Module, ABC):
    """Networks and loss terms. The trainer owns everything else.

    `generate` and the two loss functions are compiled and captured. So they keep shapes and keys
    constant, never read a tensor's value in Python, and draw random numbers with torch.
    """

    Loss: ClassVar[type[Settings]]  # the `loss` section of the settings
    heads: ClassVar[bool] = False  # its generators estimate α and β
    own_networks: ClassVar[bool] = False  # the paper's preset leaves its networks alone
    searched: ClassVar[tuple[str, ...]] = ()  # the weights in `Loss` that a benchmark may tune
    imitates: ClassVar[tuple[str, ...]] = ()  # perturbations with a relative in its training
    discriminator_first: ClassVar[bool] = False
    separate_passes: ClassVar[bool] = False  # each update gets a `generate` of its own

    generators: nn.ModuleDict
    discriminators: nn.ModuleDict
    replayed: dict[str, Slab]  # outputs that the discriminators see mixed with past ones

    @abstractmethod
    def __init__(self, blueprint: Blueprint, loss: Any) -> None:
        super().__init__()

    @staticmethod
    @abstractmethod
    def defaults(preset: Preset, size: Size) -> dict[str, Any]:
        """Return the settings that differ from the general ones."""

    @staticmethod
    def defaults_with_pairs(preset: Preset) -> dict[str, Any] | None:
        """Return the dotted settings that true pairs change; None if it cannot use any."""
        return None

    def observe(self, sample: Callable[[], tuple[Tensor, Tensor]]) -> None:
        """Before the first step, fill buffers with statistics of the windows of A and of B."""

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
