"""Reading PyTorch's weight files without running anything in them.

The published CycleGAN and CUT models predate PyTorch 1.6. Their format is five pickles and then
the raw storages, which `torch.load` reads only if it may run code.
"""

import math
import pickle
from collections import OrderedDict
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import torch
from torch import Tensor

_ZIP = b"PK\x03\x04"
_MAGIC_NUMBER = 0x1950A86A20F9469CFC6C
_DTYPES = {
    "FloatStorage": torch.float32,
    "DoubleStorage": torch.float64,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "LongStorage": torch.int64,
}


class HoldsCode(Exception):
    """The file asks for more than plain tensors."""


class _View(NamedTuple):
    storage: tuple[str, int]  # its key, and where this part of it starts
    offset: int
    size: tuple[int, ...]
    stride: tuple[int, ...]


def read_state(path: Path) -> object:
    """Return the saved object or, if it has one, its `state_dict`."""
    with path.open("rb") as file:
        if file.read(len(_ZIP)) != _ZIP:
            file.seek(0)
            return _read_unzipped(file, path.stat().st_size)
    try:
        return _unwrapped(torch.load(path, map_location="cpu", weights_only=True))
    except pickle.UnpicklingError as error:
        raise HoldsCode from error


def _unwrapped(state: object) -> object:
    return state.get("state_dict", state) if isinstance(state, Mapping) else state


class _Unpickler(pickle.Unpickler):
    """Builds only containers and descriptions of tensors. Nothing is imported."""

    def __init__(self, file: BinaryIO, dtypes: dict[str, torch.dtype]) -> None:
        super().__init__(file, encoding="latin1")  # of Python 2's strings
        self._dtypes = dtypes

    def find_class(self, module: str, name: str) -> Any:
        match module, name:
            case "collections", "OrderedDict":
                return OrderedDict
            case "torch._utils", "_rebuild_tensor" | "_rebuild_tensor_v2":
                return lambda *arguments: _View(*arguments[:4])
            case "torch._utils", "_rebuild_parameter":
                return lambda view, *_: view
            case "torch" | "torch.cuda", _ if name in _DTYPES:
                return name
        raise HoldsCode

    def persistent_load(self, saved: Any) -> tuple[str, int]:
        if saved[0] != "storage":
            raise HoldsCode
        _, kind, key, _, _, part = saved
        self._dtypes[key] = _DTYPES[kind]
        return key, part[1] if part else 0


def _read_unzipped(file: BinaryIO, file_bytes: int) -> object:
    dtypes: dict[str, torch.dtype] = {}
    if _Unpickler(file, dtypes).load() != _MAGIC_NUMBER:
        raise ValueError("not a PyTorch file")
    _version, _system, saved, keys = (_Unpickler(file, dtypes).load() for _ in range(4))
    storages = {}
    for key in keys:
        size = int.from_bytes(file.read(8), "little") * dtypes[key].itemsize
        if file.tell() + size > file_bytes:
            raise EOFError
        storages[key] = torch.empty(size, dtype=torch.uint8)
        storages[key].numpy().data[:] = file.read(size)

    def tensor(view: _View) -> Tensor:
        key, start = view.storage
        values = storages[key].view(dtypes[key])
        if math.prod(map(int, view.size)) > len(values):
            raise ValueError("a tensor is larger than its storage")
        return values.as_strided(view.size, view.stride, start + view.offset)  # checks its bounds

    state = _unwrapped(saved)
    if not isinstance(state, Mapping):
        return None
    return {name: tensor(each) if isinstance(each, _View) else each for name, each in state.items()}
