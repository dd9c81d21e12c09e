"""Named tensors with a JSON header, in a safetensors file."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
from torch import Tensor

from ugac.io.outputs import write_bytes
from ugac.utils.errors import UgacError

_HEADER_KEY = "ugac"


def write_tensors(path: Path, tensors: Mapping[str, Tensor], header: Mapping[str, Any]) -> None:
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    metadata = {_HEADER_KEY: json.dumps(header)}
    if "format_version" in header:
        metadata["format_version"] = str(header["format_version"])
    write_bytes(path, safetensors.torch.save(plain, metadata))


def holds_tensors(path: Path) -> bool:
    """Tell a safetensors file, whatever its name, by the JSON that follows its first number."""
    try:
        with path.open("rb") as file:
            return file.read(10)[8:] == b'{"'
    except OSError:
        return False


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {})[_HEADER_KEY])
            # Copied, so that nothing stays mapped to a file that training replaces.
            return {name: file.get_tensor(name).clone() for name in file.keys()}, header  # noqa: SIM118
    except (OSError, safetensors.SafetensorError, KeyError, ValueError) as error:
        raise UgacError(
            f"{path}: is damaged, or was not written by ugac ({error}). Use an intact copy."
        ) from error
