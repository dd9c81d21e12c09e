"""Unpaired image-to-image translation with per-pixel uncertainty."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ugac.utils.errors import UgacError

if TYPE_CHECKING:
    from ugac.benchmarking.benchmark import benchmark
    from ugac.calibration.calibrate import calibrate
    from ugac.convert.cyclegan_import import import_model
    from ugac.convert.onnx_export import export
    from ugac.evaluation.evaluate import evaluate
    from ugac.ggd import GeneralizedGaussianHead, GeneralizedGaussianLoss
    from ugac.inference.translate import translate
    from ugac.inference.translator import Prediction, Translator, load
    from ugac.tools.demo import demo
    from ugac.tools.inspection import inspect
    from ugac.training.train import train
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
    "GeneralizedGaussianHead": "ugac.ggd",
    "GeneralizedGaussianLoss": "ugac.ggd",
    "Prediction": "ugac.inference.translator",
    "Translator": "ugac.inference.translator",
    "benchmark": "ugac.benchmarking.benchmark",
    "calibrate": "ugac.calibration.calibrate",
    "demo": "ugac.tools.demo",
    "evaluate": "ugac.evaluation.evaluate",
    "export": "ugac.convert.onnx_export",
    "import_model": "ugac.convert.cyclegan_import",
    "inspect": "ugac.tools.inspection",
    "load": "ugac.inference.translator",
    "train": "ugac.training.train",
    "translate": "ugac.inference.translate",
    "view": "ugac.viewer.launch",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'ugac' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
