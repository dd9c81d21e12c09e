"""Unpaired image-to-image translation with per-pixel uncertainty."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ugac.errors import UgacError

if TYPE_CHECKING:
    from ugac.exchange.exporting import export
    from ugac.exchange.importing import import_model
    from ugac.inference.batch import translate
    from ugac.inference.translator import Prediction, Translator, load
    from ugac.inspection import inspect
    from ugac.nets.parts import GeneralizedGaussianHead, GeneralizedGaussianLoss
    from ugac.showcase.demo import demo
    from ugac.studies.benchmark import benchmark
    from ugac.studies.calibrate import calibrate
    from ugac.studies.evaluate import evaluate
    from ugac.training.run import train
    from ugac.viewer.launch import view

__all__ = [
    "GeneralizedGaussianHead",
    "GeneralizedGaussianLoss",
    "Prediction",
    "Translator",
    "UgacError",
    "benchmark",
    "calibrate",
    "demo",
    "evaluate",
    "export",
    "import_model",
    "inspect",
    "load",
    "train",
    "translate",
    "view",
]

# Imported on first use, so that `ugac --help` does not wait for PyTorch.
_HOMES = {
    "GeneralizedGaussianHead": "ugac.nets.parts",
    "GeneralizedGaussianLoss": "ugac.nets.parts",
    "Prediction": "ugac.inference.translator",
    "Translator": "ugac.inference.translator",
    "benchmark": "ugac.studies.benchmark",
    "calibrate": "ugac.studies.calibrate",
    "demo": "ugac.showcase.demo",
    "evaluate": "ugac.studies.evaluate",
    "export": "ugac.exchange.exporting",
    "import_model": "ugac.exchange.importing",
    "inspect": "ugac.inspection",
    "load": "ugac.inference.translator",
    "train": "ugac.training.run",
    "translate": "ugac.inference.batch",
    "view": "ugac.viewer.launch",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'ugac' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
