"""Arrays in files, and the choice between memory and a temporary file."""

import math
import mmap
import os
import tempfile
import weakref
from collections.abc import Callable, Iterator
from itertools import product
from threading import Lock

import numpy as np
from numpy.typing import DTypeLike

from ugac.arrays import Array, Pixels, Region, blocks, whole
from ugac.errors import UgacError

MOST_IN_MEMORY = 2**25  # bytes of one array that is read or written
_MOST_MAPPED = 2**25
_SHARED_FILE_BYTES = 2**30


class DiskArray:
    """Maps its file anew for each region, since pages that stay mapped count as memory in use."""

    def __init__(self, mapped: Callable[[], Pixels]) -> None:
        self.mapped = mapped
        view = mapped()
        self.shape, self.dtype = view.shape, view.dtype.newbyteorder("=")
        self._at_once = _MOST_MAPPED // view[0].nbytes, _MOST_MAPPED // view[0, 0].nbytes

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
        np.zeros(shape, dtype)
        if size <= MOST_IN_MEMORY
        else _TemporaryFile(size).take(shape, dtype)
    )


def stored(array: Array) -> Writable:
    """Copy an array into one from `allocate`."""
    return _copied(array, allocate(array.shape, array.dtype))


def rearranged(array: Writable, view: Callable[[Pixels], Pixels]) -> Writable:
    """Apply a function that only reshapes, transposes or flips; on disk, into reading order."""
    if not isinstance(array, DiskArray):
        return view(array)
    lazy = DiskArray(lambda: view(array.mapped()))
    return lazy if lazy.mapped().flags.c_contiguous else stored(lazy)


class Cache:
    """Holds many arrays: in memory up to a budget, and the rest in a few temporary files."""

    def __init__(self, memory_bytes: int = 2**30) -> None:
        self._memory_left = memory_bytes
        self._file: _TemporaryFile | None = None
        self._lock = Lock()

    def keep(self, array: Array) -> Array:
        size = byte_count(array.shape, array.dtype)
        with self._lock:
            if in_memory := size <= self._memory_left:
                self._memory_left -= size
            else:
                if not self._file or self._file.used + size > self._file.size:
                    self._file = _TemporaryFile(max(size, _SHARED_FILE_BYTES))
                place = self._file.take(array.shape, array.dtype)
        return whole(array) if in_memory else _copied(array, place)


def byte_count(shape: tuple[int, ...], dtype: DTypeLike) -> int:
    return math.prod(shape) * np.dtype(dtype).itemsize


def _copied(source: Array, target: Writable) -> Writable:
    for region in blocks(source.shape):
        target[region] = source[region]
    return target
