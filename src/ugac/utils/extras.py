"""The optional dependencies."""

from importlib.util import find_spec

from ugac.utils.errors import UgacError

_MODULES = {
    "photos": ("transformers",),
    "realism": ("transformers",),
    "onnx": ("onnx", "onnxruntime", "onnxscript"),
    "viewer": ("fastapi", "uvicorn"),
    "hub": ("huggingface_hub",),
    "tensorboard": ("tensorboard",),
}


def installed(extra: str) -> bool:
    return all(map(find_spec, _MODULES[extra]))


def install_command(extra: str) -> str:
    return f"pip install 'ugac[{extra}]'"


def require(extra: str, purpose: str) -> None:
    if not installed(extra):
        raise UgacError(f"{purpose} needs optional packages. Run: {install_command(extra)}")
