"""The methods, by name."""

from ugac.errors import UgacError
from ugac.methods.base import Method
from ugac.methods.ugac import Ugac
from ugac.methods.ugac_plus import UgacPlus

METHODS: dict[str, type[Method]] = {"ugac-plus": UgacPlus, "ugac": Ugac}


def method_named(name: object) -> type[Method]:
    if not isinstance(name, str) or name not in METHODS:
        raise UgacError(f"there is no method {name!r}. Choose one of: {', '.join(METHODS)}.")
    return METHODS[name]
