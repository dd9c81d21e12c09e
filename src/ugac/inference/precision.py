"""True float32. By default, cuDNN's convolutions round it to TF32, which has three digits."""

from threading import Lock
from typing import Any

from torch import backends


class _TrueFloat32:
    """Holds PyTorch's global switches while any thread is within, then gives the caller's back."""

    def __init__(self) -> None:
        libraries: tuple[Any, ...] = backends.cudnn, backends.cuda, backends.mkldnn
        cudnn, cuda, mkldnn = libraries
        self._switches = cudnn.conv, cuda.matmul, mkldnn.conv, mkldnn.matmul
        self._lock, self._users = Lock(), 0
        self._callers: list[str] = []

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._callers = [switch.fp32_precision for switch in self._switches]
                for switch in self._switches:
                    switch.fp32_precision = "ieee"
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                for switch, precision in zip(self._switches, self._callers, strict=True):
                    switch.fp32_precision = precision


true_float32 = _TrueFloat32()
