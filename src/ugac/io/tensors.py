"""Named tensors with a JSON header, in a safetensors file."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from ugac.io.outputs import write_bytes
from ugac.utils.errors import UgacError

_HEADER_KEY, _CHECKSUM_KEY = "ugac", "sha256"


def checksum(tensors: Mapping[str, Tensor], header: str) -> str:
    digest = hashlib.sha256(header.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {tuple(tensor.shape)}".encode())
        if tensor.numel():
            digest.update(
                tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data
            )
    return digest.hexdigest()


def write_tensors(path: Path, tensors: Mapping[str, Tensor], header: Mapping[str, Any]) -> None:
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    metadata = {_HEADER_KEY: json.dumps(header)}
    metadata[_CHECKSUM_KEY] = checksum(plain, metadata[_HEADER_KEY])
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
            metadata = file.metadata() or {}
            # Copied, so that nothing stays mapped to a file that training replaces.
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        header, stated = metadata[_HEADER_KEY], metadata.get(_CHECKSUM_KEY)
        if stated is not None and stated != checksum(tensors, header):  # older files state none
            raise UgacError(f"{path}: is damaged: its checksum does not match. Use an intact copy.")
        return tensors, json.loads(header)
    except (OSError, safetensors.SafetensorError, KeyError, ValueError) as error:
        raise UgacError(
            f"{path}: is damaged, or was not written by ugac ({error}). Use an intact copy."
        ) from error
