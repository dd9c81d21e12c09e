"""The maps that a model makes of an image."""

from collections.abc import Callable
from dataclasses import dataclass

IMAGE_MAPS = "image", "lower", "upper"  # these have the target's channels; σ and its parts have one


@dataclass(frozen=True)
class Maps[T]:
    """A translation, and what is known of its error, as tensors or arrays. See `Prediction`."""

    image: T
    sigma: T | None = None
    alpha: T | None = None
    beta: T | None = None
    aleatoric: T | None = None
    epistemic: T | None = None
    lower: T | None = None
    upper: T | None = None
    cues: T | None = None  # what an error model reads

    def present(self) -> dict[str, T]:
        return {name: values for name, values in vars(self).items() if values is not None}

    def apply[U](self, function: Callable[[T], U]) -> Maps[U]:
        return self.apply_named(lambda _, values: function(values))

    def apply_named[U](self, function: Callable[[str, T], U]) -> Maps[U]:
        return Maps(**{name: function(name, values) for name, values in self.present().items()})

    def outputs(self) -> Maps[T]:
        """Keep the maps that go into files."""
        return Maps(self.image, self.sigma, lower=self.lower, upper=self.upper)
