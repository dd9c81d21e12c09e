"""The default method. `method.py` describes its stages."""

from ugac.methods.ugac_plus.method import UgacPlus

__all__ = ["UgacPlus"]
