"""NIfTI-1 and NIfTI-2, in one file. A fourth axis counts as channels."""

import gzip
import math
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from ugac.io.arrays import Array, allocate, bands, rearranged, stored
from ugac.io.geometry import Axes
from ugac.io.image import MAX_PIXELS, Content, Image, Output, Writer, as_numbers, check_size
from ugac.io.outputs import replacing
from ugac.io.paths import suffix_of, with_suffix
from ugac.utils.errors import CUT_SHORT, UgacError

_MAX_GZIP_RATIO = 1040
_MM_PER_UNIT = {1: 1000, 3: 0.001}  # metres and microns; others are taken as millimetres
_RAS_TO_DICOM = (-1, -1, 1)


def read(path: Path) -> Image:
    kind = type(nibabel.load(path))
    if not issubclass(kind, nibabel.Nifti1Image):
        raise UgacError("holds surface or connectivity data (CIFTI), not a volume. Remove it.")
    compressed = path.name.lower().endswith(".gz")
    with gzip.open(path) if compressed else path.open("rb") as stream:
        image = _read(path, kind.from_stream(stream), _MAX_GZIP_RATIO if compressed else 1)
        while compressed and stream.read(2**20):  # gzip checks its sum only at the very end
            pass
    return image


def _read(path: Path, file: Any, ratio: int) -> Image:
    proxy: Any = file.dataobj
    width, height, depth = (*proxy.shape, 1, 1)[:3]
    volumes, colours = math.prod(proxy.shape[3:]), min(len(proxy.dtype.names or "g"), 3)
    shape = depth, height, width, volumes * colours
    check_size(shape, MAX_PIXELS)
    if proxy.offset + math.prod(proxy.shape) * proxy.dtype.itemsize > ratio * path.stat().st_size:
        raise UgacError(CUT_SHORT)

    def values(index: Any) -> Any:
        read = proxy[index]
        if read.dtype.names:
            return structured_to_unstructured(read)[..., :colours].transpose(2, 1, 0, 3)
        scaled = (proxy.slope, proxy.inter) != (1, 0) and read.dtype.kind == "f"
        return as_numbers((read.astype(np.float32) if scaled else read).T[..., None])

    proxy = proxy.reshape((width, height, depth, volumes))
    # One volume after another, in the file's order, since gzip cannot seek.
    stack = allocate((volumes * depth, height, width, colours), values(np.s_[:1, :1, :1, 0]).dtype)
    for volume in range(volumes):
        for z, y, x in bands((depth, height, width, colours)):
            place = slice(volume * depth + z.start, volume * depth + z.stop)
            stack[place, y, x] = values((x, y, z, volume))

    mm = _MM_PER_UNIT.get(int(file.header["xyzt_units"]) & 7, 1)
    columns = file.affine[:3].T * _RAS_TO_DICOM * mm
    axes = Axes.of(columns[3], columns[2::-1], shape)

    def arranged(pixels: Any) -> Any:
        by_volume = pixels.reshape(volumes, depth, height, width, colours)
        return axes.to_patient(np.moveaxis(by_volume, 0, 3).reshape(shape))

    writer = NiftiWriter(file.header, axes, suffix_of(path))
    return Image(rearranged(stack, arranged), "NIfTI", writer, axes.grid, modality="")


@dataclass(frozen=True)
class NiftiWriter(Writer):
    header: Any
    axes: Axes
    suffix: str

    def write(self, stem: Path, pixels: Array, output: Output) -> None:
        self._write(stem, pixels, output.content)

    def sigma_files(self, stem: Path) -> list[Path]:
        return [with_suffix(stem, self.suffix)]

    def _write(self, stem: Path, pixels: Array, content: Content) -> None:
        pixels = rearranged(stored(pixels), self.axes.to_file)
        header = self._header(pixels, f"Synthetic: {content} by ugac".encode())
        compressed = self.suffix.lower().endswith(".gz")
        with (
            replacing(with_suffix(stem, self.suffix)) as raw,
            gzip.GzipFile("", "wb", 1, raw, mtime=0) if compressed else nullcontext(raw) as file,
        ):
            header.write_to(file)
            for channel in range(pixels.shape[3]):
                for region in bands(pixels.shape):
                    file.write(pixels[region][..., channel].tobytes())

    def _header(self, pixels: Array, description: bytes) -> Any:
        """Return a header with the source's geometry, and none of its text or extensions."""
        header = type(self.header)()
        shape, channels = self.header.get_data_shape(), pixels.shape[3]
        same = math.prod(shape[3:]) == channels
        header.set_data_shape(
            shape if same else (*pixels.shape[2::-1], channels)[: 3 + (channels > 1)]
        )
        header.set_data_dtype(pixels.dtype)
        header.set_slope_inter(1, 0)
        header["descrip"] = description
        header["pixdim"] = self.header["pixdim"]
        for field in header:
            if field.startswith(
                ("qform", "sform", "quatern", "qoffset", "srow", "xyzt", "dim_info")
            ):
                header[field] = self.header[field]
        return header
