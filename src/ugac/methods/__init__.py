"""The methods, by name."""

from ugac.methods.base import Method
from ugac.methods.cut import Cut, FastCut
from ugac.methods.cyclegan import CycleGan, GuessCycleGan, NoisyCycleGan
from ugac.methods.distancegan import DistanceGan
from ugac.methods.gcgan import GcGan
from ugac.methods.ugac import Ugac
from ugac.methods.ugac_plus import UgacPlus
from ugac.methods.ugac_plus.label_method import UgacPlusForLabels
from ugac.methods.unit import Unit
from ugac.utils.errors import UgacError

METHODS: dict[str, type[Method]] = {
    "ugac-plus": UgacPlus,
    "ugac": Ugac,
    "cyclegan": CycleGan,
    "noisy-cyclegan": NoisyCycleGan,
    "guess-cyclegan": GuessCycleGan,
    "distancegan": DistanceGan,
    "gcgan": GcGan,
    "unit": Unit,
    "cut": Cut,
    "fastcut": FastCut,
}
FOR_LABEL_MAPS: dict[str, type[Method]] = {"ugac-plus": UgacPlusForLabels}  # they predict classes


def method_named(name: object, *, label_maps: bool = False) -> type[Method]:
    """Return a method; for data with `label_maps`, any variant that it has for those."""
    if not isinstance(name, str) or name not in METHODS:
        raise UgacError(f"there is no method {name!r}. Choose one of: {', '.join(METHODS)}.")
    return (METHODS | FOR_LABEL_MAPS if label_maps else METHODS)[name]
