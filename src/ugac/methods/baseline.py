"""What the published methods share: their setup, and the scale at which they see the images."""

from typing import Any, cast

from torch import Tensor

from ugac.data.framing import Framing
from ugac.data.normalization import DIRECTIONS, Direction
from ugac.data.sampling import CROP_MULTIPLE
from ugac.methods.base import Method, NetworkSpec, Size
from ugac.nets.generator import Generator
from ugac.nets.shrunken import Shrunken
from ugac.utils.errors import UgacError

# The baselines' authors' images span [−1, 1] and ours [0, 1]. Their weights and noise levels keep
# their published values, so distances are scaled by this, and noise by its inverse.
SPAN = 2

_AUTHORS_SIDE = 256
_OBJECT_SIDES = {"small": 64, "full": _AUTHORS_SIDE}  # an object is shrunk to less than twice this
_THUMBNAIL_SIDE = 128


class Baseline(Method):
    """A published method. It trains on crops that are already shrunk by `generator.shrink`."""

    @classmethod
    def defaults_for_framing(cls, framing: Framing, size: Size) -> dict[str, Any]:
        """Show an object whole. A part of a head does not tell which tissue is which."""
        if not framing.objects:
            return {}
        shrink = max(framing.side // _OBJECT_SIDES[size], 1)
        crop = min(framing.side // shrink // CROP_MULTIPLE * CROP_MULTIPLE, _AUTHORS_SIDE)
        settings = {
            "generator.shrink": shrink,
            "data.crop": crop,
            "data.flip_horizontal": framing.flip_horizontal,
            "data.flip_vertical": framing.flip_vertical,
        }
        return settings | cls.defaults_for_thumbnails(size) if crop < _THUMBNAIL_SIDE else settings

    @classmethod
    def defaults_for_thumbnails(cls, size: Size) -> dict[str, Any]:
        """Return the settings for whole objects that have far fewer pixels than the authors' 256.

        Their networks would see all of such an object at once, and the generator would fool the
        discriminator with one memorized image. Smaller networks learn a copy first, so each method
        also weakens the terms that would hold them to it.
        """
        networks = {"generator.levels": 1, "generator.blocks": 2, "discriminator.layers": 2}
        return networks | ({"data.batch": 1, "optimizer.rate": 1e-3} if size == "small" else {})

    def generator(self, direction: Direction) -> Generator:
        shipped = super().generator(direction)
        return shipped.network if isinstance(shipped, Shrunken) else shipped

    def translators(self) -> dict[Direction, Generator]:
        names = [name for name in DIRECTIONS if name in self.generators]
        return {name: cast(Generator, self.generators[name]) for name in names}


def l1(first: Tensor, second: Tensor) -> Tensor:
    return SPAN * (first - second).abs().mean()


def require_equal_channels(spec: NetworkSpec) -> None:
    if spec.a != spec.b:
        raise UgacError(
            f"the identity term needs equal channels, but A has {spec.a.channels} and B has "
            f"{spec.b.channels}. Leave loss.identity_weight at 0."
        )


def authors_setup(size: Size) -> dict[str, Any]:
    """Return ResNet-9, its PatchGAN and its optimizer; the small size learns in fewer steps."""
    small = size == "small"
    return {
        "generator.kind": "resnet",
        "discriminator.init": "normal",
        "data.batch": 2 if small else 1,
        "pool": 50,
        "optimizer.rate": 1.5e-3 if small else 2e-4,
        "optimizer.betas": (0.5, 0.999),
        "optimizer.schedule": "linear",
        "optimizer.warmup_steps": 100 if small else 0,
    }
