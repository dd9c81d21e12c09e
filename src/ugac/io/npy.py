"""NumPy's .npy files, whose axes have no names."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ugac.io.arrays import Array, Converted, DiskArray, Pixels, in_file_order, rearranged
from ugac.io.image import MAX_PIXELS, Image, Output, as_numbers, check_size
from ugac.io.no_data import with_nan
from ugac.io.outputs import replacing
from ugac.io.paths import with_suffix
from ugac.io.volumes import is_rgb
from ugac.utils.errors import UgacError

MAX_UNNAMED_CHANNELS = 16  # a longer last axis is taken for columns
_MAX_LEADING_CHANNELS = 4


def read(path: Path) -> Image:
    shape = np.load(path, mmap_mode="r").shape
    if not 2 <= len(shape) <= 4:
        raise UgacError(f"has the shape {shape}. Save one image or volume, with its channels last.")
    axes = {2: "YX", 4: "ZYXC"}.get(len(shape)) or _three_axes(shape)

    def mapped() -> Pixels:
        array = np.load(path, mmap_mode="r")
        missing = [axis for axis in "ZYXC" if axis not in axes]
        order = [[*axes, *missing].index(axis) for axis in "ZYXC"]
        return array.reshape(*shape, *[1] * len(missing)).transpose(order)

    check_size(mapped().shape, MAX_PIXELS)
    pixels = Converted(rearranged(DiskArray(mapped), np.asarray), as_numbers)
    return Image(pixels, ".npy", NumpyWriter(axes), colour=is_rgb(pixels))


def _three_axes(shape: tuple[int, ...]) -> str:
    if shape[2] <= min(MAX_UNNAMED_CHANNELS, shape[0]):
        return "YXC"
    return "CYX" if shape[0] <= _MAX_LEADING_CHANNELS else "ZYX"


@dataclass(frozen=True)
class NumpyWriter:
    axes: str

    def write(self, stem: Path, pixels: Array, output: Output) -> None:
        axes = self.axes.replace("C", "") if output.is_sigma else self.axes
        pixels = with_nan(pixels, output.no_data)
        self._write(stem, pixels, f"{axes}C" if "C" not in axes and pixels.shape[3] > 1 else axes)

    def _write(self, stem: Path, pixels: Array, axes: str) -> None:
        shape = tuple(pixels.shape["ZYXC".index(axis)] for axis in axes)
        header = {"descr": pixels.dtype.str, "fortran_order": False, "shape": shape}
        planes = [(0, c) for c in range(pixels.shape[3])] if axes == "CYX" else None
        with replacing(with_suffix(stem, ".npy")) as file:
            np.lib.format.write_array_header_1_0(file, header)
            for band in in_file_order(pixels, planes):
                file.write(band.tobytes())
