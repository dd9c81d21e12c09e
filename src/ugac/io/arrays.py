"""D×H×W×C arrays, in memory or on disk. A picture has one slice."""

import errno
import math
import mmap
import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from threading import Lock
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ugac.utils.errors import UgacError

Pixels = NDArray[Any]
Region = tuple[slice, slice, slice]  # of slices, rows and columns, each with a positive step

ALL = slice(None)
_BAND_VALUES = 2**22
_BLOCK_SLICES = 128

MAX_IN_MEMORY = 2**25  # bytes of one array that is read or written
_MAX_MAPPED = 2**25
_SHARED_FILE_BYTES = 2**30


class Array(Protocol):
    """A NumPy array, or anything else that hands out regions of one."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype[Any]: ...

    def __getitem__(self, region: Region, /) -> Pixels: ...


@dataclass(frozen=True)
class Converted:
    """An array whose pixels are converted, each by itself, as they are read."""

    source: Array
    convert: Callable[[Pixels], Pixels]

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return (*self.source.shape[:3], self._probe().shape[3])

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        return self._probe().dtype

    def __getitem__(self, region: Region) -> Pixels:
        return self.convert(self.source[region])

    def _probe(self) -> Pixels:
        return self.convert(np.zeros((1, 1, 1, self.source.shape[3]), self.source.dtype))


@dataclass(frozen=True)
class Frames:
    """The volumes of a 4-D series. Read as one array, they are its channels."""

    parts: Sequence[Array]

    @property
    def shape(self) -> tuple[int, ...]:
        *sides, channels = self.parts[0].shape
        return (*sides, channels * len(self.parts))

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.parts[0].dtype

    def __getitem__(self, region: Region) -> Pixels:
        return np.concatenate([part[region] for part in self.parts], axis=3)


def frames_of(array: Array) -> Sequence[Array]:
    return array.parts if isinstance(array, Frames) else [array]


def whole(array: Array) -> Pixels:
    return array[ALL, ALL, ALL]


def in_memory(array: Array) -> Array:
    """Read an array whole; a series stays one."""
    if isinstance(array, Frames):
        return replace(array, parts=[whole(part) for part in array.parts])
    return whole(array)


def slices(array: Array, start: int, stop: int, rows: slice = ALL, columns: slice = ALL) -> Pixels:
    """Read a stretch of slices; past either end of the array, the last one repeats."""
    indices = np.arange(start, stop).clip(0, array.shape[0] - 1)
    read = array[slice(indices[0], indices[-1] + 1), rows, columns]
    return read if len(read) == len(indices) else read[indices - indices[0]]


def slab(array: Array, z: int, context: int, rows: slice = ALL, columns: slice = ALL) -> Pixels:
    """Read the `context` neighbouring slices that have slice `z` in their middle."""
    return slices(array, z - context // 2, z + context // 2 + 1, rows, columns)


def spread(total: int, limit: int) -> Pixels:
    """Return up to `limit` indices below `total`: the middles of as many equal stretches."""
    count = min(total, limit)
    return (2 * np.arange(count) + 1) * total // max(2 * count, 1)


def as_planes(slab: Pixels) -> Pixels:
    """Turn S×H×W×C neighbouring slices into H×W×(S·C), as the networks take them."""
    return np.concatenate(list(slab), axis=2) if len(slab) > 1 else slab[0]


def bands(shape: tuple[int, ...]) -> Iterator[Region]:
    """Cut an array into regions of bounded size that follow each other in memory."""
    _, height, width, channels = shape
    rows = max(_BAND_VALUES // (width * channels), 1)
    return _regions(shape, (max(rows // height, 1), rows, width))


def blocks(shape: tuple[int, ...]) -> Iterator[Region]:
    """Cut an array into regions of bounded size that are short along every axis."""
    depth = min(shape[0], _BLOCK_SLICES)
    side = max(math.isqrt(_BAND_VALUES // (depth * shape[3])), 1)
    return _regions(shape, (depth, side, side))


def _regions(shape: tuple[int, ...], sides: tuple[int, int, int]) -> Iterator[Region]:
    spans = (
        [slice(start, min(start + side, size)) for start in range(0, size, side)]
        for size, side in zip(shape[:3], sides, strict=True)
    )
    return ((z, y, x) for z, y, x in product(*spans))


def sample(array: Array, max_values: int = _BAND_VALUES) -> Pixels:
    """Return a small array whole, and an even grid of a large one's pixels."""
    axes = 2 if array.shape[0] == 1 else 3
    step = slice(None, None, max(round((math.prod(array.shape) / max_values) ** (1 / axes)), 1))
    return array[step, step, step]


def extremes(array: Array) -> tuple[float, float]:
    """Return the least and the greatest value; NaN if there is one."""
    # `map` lets go of each band before it reads the next.
    each = map(lambda band: (band.min(), band.max()), map(array.__getitem__, bands(array.shape)))  # noqa: C417
    ends = np.array(list(each))
    return float(ends.min()), float(ends.max())


def in_file_order(
    array: Array, planes: Iterable[tuple[int, int]] | None = None
) -> Iterator[Pixels]:
    """Yield bands as a file lays them out: interleaved, or as these planes of slice and channel."""
    if planes is None:
        yield from map(array.__getitem__, bands(array.shape))
        return
    for z, channel in planes:
        for _, rows, columns in bands((1, *array.shape[1:])):
            yield array[slice(z, z + 1), rows, columns][..., channel]


class DiskArray:
    """Maps its file anew for each region, since pages that stay mapped count as memory in use."""

    def __init__(self, mapped: Callable[[], Pixels]) -> None:
        self.mapped = mapped
        view = mapped()
        self.shape, self.dtype = view.shape, view.dtype.newbyteorder("=")
        self._at_once = _MAX_MAPPED // view[0].nbytes, _MAX_MAPPED // view[0, 0].nbytes

    def __getitem__(self, region: Region) -> Pixels:
        pixels = np.empty(self.mapped()[region].shape, self.dtype)
        for here, there in self._parts(region):
            pixels[there] = self.mapped()[here]
        return pixels

    def __setitem__(self, region: Region, pixels: Pixels) -> None:
        for here, there in self._parts(region):
            self.mapped()[here] = pixels[there]

    def _parts(self, region: Region) -> Iterator[tuple[Region, tuple[slice, slice]]]:
        """Cut a region into parts that each span a bounded stretch of the file."""
        cuts = []
        for size, span, most in zip(self.shape, region, self._at_once, strict=False):
            wanted = range(size)[span]
            count = max(most // wanted.step, 1)
            places = (slice(start, start + count) for start in range(0, len(wanted), count))
            cuts.append([(slice(wanted[p].start, wanted[p].stop, wanted.step), p) for p in places])
        for (z, to_z), (y, to_y) in product(*cuts):
            yield (z, y, region[2]), (to_z, to_y)


Writable = Pixels | DiskArray


class _TemporaryFile:
    """Zeros that have no name, so that no image outlives even a killed process."""

    def __init__(self, size: int) -> None:
        self.size, self.used = size, 0
        try:
            if size > shutil.disk_usage(tempfile.gettempdir()).free:  # without filling it first
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
            weakref.finalize(self, self._file.close)
            self._file.truncate(size)
            if hasattr(os, "posix_fallocate"):  # a full disk would otherwise end in SIGBUS
                os.posix_fallocate(self._file.fileno(), 0, size)
        except OSError as error:
            raise UgacError(
                f"needs {size / 1e9:.1f} GB in {tempfile.gettempdir()} ({error.strerror}). "
                "Free some space, or point TMPDIR to a larger disk."
            ) from error

    def take(self, shape: tuple[int, ...], dtype: DTypeLike) -> DiskArray:
        start, size = self.used, byte_count(shape, dtype)
        self.used += size + -size % mmap.ALLOCATIONGRANULARITY

        def mapped() -> Pixels:
            pages = mmap.mmap(self._file.fileno(), size, offset=start)
            return np.frombuffer(pages, dtype).reshape(shape)

        return DiskArray(mapped)


def allocate(shape: tuple[int, ...], dtype: DTypeLike) -> Writable:
    """Return zeros: in memory if they are few, else in a temporary file."""
    size = byte_count(shape, dtype)
    return (
        np.zeros(shape, dtype) if size <= MAX_IN_MEMORY else _TemporaryFile(size).take(shape, dtype)
    )


def stored(array: Array) -> Writable:
    """Copy an array into one from `allocate`."""
    return _copied(array, allocate(array.shape, array.dtype))


def rearranged(array: Array, view: Callable[[Pixels], Pixels]) -> Writable:
    """Apply a function that only reshapes, transposes or flips; on disk, into reading order."""
    held = array if isinstance(array, np.ndarray | DiskArray) else stored(array)
    if not isinstance(held, DiskArray):
        return view(held)
    lazy = DiskArray(lambda: view(held.mapped()))
    return lazy if lazy.mapped().flags.c_contiguous else stored(lazy)


class Cache:
    """Holds many arrays: in memory up to a budget, and the rest in a few temporary files."""

    def __init__(self, memory_bytes: int = 2**30) -> None:
        self._memory_left = memory_bytes
        self._file: _TemporaryFile | None = None
        self._lock = Lock()

    def keep(self, array: Array) -> Array:
        if isinstance(array, Frames):
            return replace(array, parts=[self.keep(part) for part in array.parts])
        size = byte_count(array.shape, array.dtype)
        with self._lock:
            if fits := size <= self._memory_left:
                self._memory_left -= size
            else:
                if not self._file or self._file.used + size > self._file.size:
                    self._file = _TemporaryFile(max(size, _SHARED_FILE_BYTES))
                place = self._file.take(array.shape, array.dtype)
        return whole(array) if fits else _copied(array, place)


def byte_count(shape: tuple[int, ...], dtype: DTypeLike) -> int:
    return math.prod(shape) * np.dtype(dtype).itemsize


def _copied(source: Array, target: Writable) -> Writable:
    for region in blocks(source.shape):
        target[region] = source[region]
    return target
