"""How the threads that translate files share a device.

A large image has the device to itself, while others are read and written. A small picture cannot
keep it busy. On a CPU each takes one core, and on a GPU they go in batches. The way depends only
on the image and the model, so that a result does not depend on what else is translated.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from threading import Lock
from typing import Any

import numpy as np
import torch

from ugac.inference.maps import Maps
from ugac.inference.tiling import PIXELS_IN_A_BATCH, TiledPredictor
from ugac.io.arrays import Array, Pixels, allocate, whole
from ugac.utils.errors import UgacError
from ugac.utils.threads import thread_pool, torch_threads

_MAX_THREADS = 16
_MAX_BATCH = 8
_PIXELS_FOR_ONE_CORE = 2**17  # over all passes


@dataclass(eq=False)
class _Picture:
    pixels: Pixels
    maps: Maps[Pixels] | None = None


class SharedDevice:
    """Serves the threads of one model and direction."""

    def __init__(self, device: torch.device) -> None:
        self._on_cpu, self._cores = device.type == "cpu", torch.get_num_threads()
        self._lock = Lock()
        self._waiting: list[_Picture] = []

    @contextmanager
    def pool(self) -> Iterator[ThreadPoolExecutor]:
        """Yield the threads, each of which computes on one core."""
        count = min(max(self._cores, 2), _MAX_THREADS) if self._on_cpu else 2 * _MAX_BATCH
        # `predict` changes the setting that new threads inherit, so it is restored afterwards.
        with torch_threads(1), thread_pool(count) as pool:
            yield pool

    def predict(
        self,
        predictor: TiledPredictor,
        scaled: Array,
        convert: Callable[[Maps[Pixels]], Maps[Pixels]],
    ) -> Maps[Any]:
        """Do `predictor.predict` from a thread of the `pool`."""
        depth, height, width, _ = scaled.shape
        pixels = height * width
        if depth == predictor.tta.slices == len(predictor.tiling.tiles(height, width)) == 1:
            if self._on_cpu and pixels * predictor.tta.passes <= _PIXELS_FOR_ONE_CORE:
                return predictor.predict(scaled, convert, allocate)
            if not self._on_cpu and (size := min(PIXELS_IN_A_BATCH // pixels, _MAX_BATCH)) > 1:
                return convert(self._in_batch(predictor, whole(scaled), size))
        with self._lock, torch_threads(self._cores):
            return predictor.predict(scaled, convert, allocate)

    def _in_batch(self, predictor: TiledPredictor, pixels: Pixels, size: int) -> Maps[Pixels]:
        """Whichever thread gets the device takes along the pictures that wait for it."""
        own = _Picture(pixels)
        self._waiting.append(own)
        with self._lock:
            self._waiting.remove(own)
            if own.maps is None:
                alike = (p for p in [*self._waiting] if p.pixels.shape == pixels.shape)
                batch = [own, *(picture for picture in alike if picture.maps is None)][:size]
                try:
                    _run(predictor, batch, size)
                except UgacError:  # which may be another picture's
                    _run(predictor, [own], size)
        assert own.maps
        return own.maps


def _run(predictor: TiledPredictor, batch: list[_Picture], size: int) -> None:
    """Fill the batch up to `size`, since kernels for another size would round differently."""
    pixels = [picture.pixels for picture in batch]
    maps = predictor(np.concatenate(pixels + pixels[:1] * (size - len(batch)))).present()
    for index, picture in enumerate(batch):
        picture.maps = Maps(**{name: values[index, None] for name, values in maps.items()})
