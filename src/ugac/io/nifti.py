"""NIfTI-1 and -2, and nibabel's two other formats of volumes: Analyze (.hdr/.img) and MGH.

A fourth axis holds the volumes of a series, and a fifth the channels of each.
"""

import gzip
import math
import shutil
import struct
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from nibabel.freesurfer.mghformat import MGHHeader
from numpy.lib.recfunctions import structured_to_unstructured

from ugac.io.arrays import (
    Array,
    Converted,
    Pixels,
    Writable,
    allocate,
    bands,
    frames_of,
    in_file_order,
    rearranged,
)
from ugac.io.geometry import Axes
from ugac.io.image import Image, Output, as_numbers
from ugac.io.no_data import split_alpha, with_alpha, with_nan
from ugac.io.outputs import replacing, write_bytes
from ugac.io.paths import suffix_of, with_suffix
from ugac.io.volumes import check_volumes, in_patient_order, is_rgb
from ugac.utils.errors import CUT_SHORT, UgacError

_MAX_GZIP_RATIO = 1040
_MM_PER_UNIT = {1: 1000, 3: 0.001}  # metres and microns; others are taken as millimetres
_RAS_TO_DICOM = (-1, -1, 1)
_VECTOR, _RGB_VECTOR = 1007, 2003  # NIfTI's intents
_MGH_COMMAND_TAG = 3
# The starts of the names of the header fields that place the voxels in space and time.
_GEOMETRY = (
    *("pixdim", "qform", "sform", "quatern", "qoffset", "srow", "xyzt", "dim_info", "toffset"),
    *("orient", "origin", "vox_units"),  # Analyze
    *("delta", "Mdc", "Pxyz_c", "goodRASFlag", "tr"),  # MGH
)


def read(path: Path) -> Image:
    file: Any = nibabel.load(path)
    if not issubclass(type(file), nibabel.AnalyzeImage | nibabel.MGHImage):
        raise UgacError("holds surface or connectivity data (CIFTI), not a volume. Remove it.")
    data, header, lazy = Path(file.file_map["image"].filename or path), file.header, file.dataobj
    width, height, depth, count = map(int, (*lazy.shape, 1, 1, 1)[:4])
    components = math.prod(lazy.shape[4:])
    shape = depth, height, width, components * len(lazy.dtype.names or "g")
    check_volumes(shape, count)
    end = lazy.offset + count * components * depth * height * width * lazy.dtype.itemsize
    if end > (_MAX_GZIP_RATIO if _is_compressed(data) else 1) * data.stat().st_size:
        raise UgacError(CUT_SHORT)

    units = int(header["xyzt_units"]) if "xyzt_units" in header else 0
    columns = file.affine[:3].T * _RAS_TO_DICOM * _MM_PER_UNIT.get(units & 7, 1)
    axes = Axes.of(columns[3], columns[2::-1], shape)
    with _opened(data, in_order=components == 1) as stream:
        layout = (width, height, depth, count, components), lazy.dtype, lazy.offset
        proxy = nibabel.arrayproxy.ArrayProxy(stream, (*layout, lazy.slope, lazy.inter), mmap=False)
        pixels = in_patient_order((_volume(proxy, t, shape) for t in range(count)), count, axes)

    mat = Path(file.file_map["mat"].filename or "") if "mat" in file.file_map else None
    matrix = mat.read_bytes() if mat and mat.is_file() else b""
    writer = NiftiWriter(header, axes, suffix_of(path), matrix)
    name = "MGH" if isinstance(header, MGHHeader) else "NIfTI" if "magic" in header else "Analyze"
    packed = bool(lazy.dtype.names)
    colour = count == 1 and (packed or is_rgb(pixels))
    image = Image(pixels, name, writer, axes.grid, modality="", colour=colour)
    return split_alpha(image) if colour and shape[3] == 4 else image


def _is_compressed(path: Path) -> bool:
    return path.name.lower().endswith((".gz", ".mgz"))


@contextmanager
def _opened(path: Path, *, in_order: bool) -> Iterator[Any]:
    """Open a file of voxels. gzip cannot seek back, so it is unpacked unless read `in_order`."""
    with gzip.open(path) if _is_compressed(path) else path.open("rb") as stream:
        if not _is_compressed(path):
            yield stream
        elif in_order:
            yield stream
            while stream.read(2**20):  # gzip checks its sum only at the very end
                pass
        else:
            with tempfile.TemporaryFile() as unpacked:
                shutil.copyfileobj(stream, unpacked)
                yield unpacked


def _volume(proxy: Any, index: int, shape: tuple[int, ...]) -> Writable:
    def values(place: Any) -> Pixels:
        read = proxy[place]
        if read.dtype.names:
            return structured_to_unstructured(read[..., 0]).transpose(2, 1, 0, 3)
        scaled = (proxy.slope, proxy.inter) != (1, 0) and read.dtype.kind == "f"
        return as_numbers((read.astype(np.float32) if scaled else read).transpose(2, 1, 0, 3))

    volume = None
    for z, y, x in bands(shape):
        band = values((x, y, z, index, slice(None)))
        if volume is None:
            volume = allocate(shape, band.dtype)
        volume[z, y, x] = band
    assert volume is not None
    return volume


@dataclass(frozen=True)
class NiftiWriter:
    header: Any
    axes: Axes
    suffix: str
    matrix: bytes = b""  # SPM's .mat file, which holds an Analyze image's geometry

    def write(self, stem: Path, pixels: Array, output: Output) -> None:
        header = self._header(output)
        if self.header.get_data_dtype().names and all(map(is_rgb, frames_of(pixels))):
            volumes = frames_of(with_alpha(pixels, output.no_data))
            header.set_data_dtype("RGB" if volumes[0].shape[3] == 3 else "RGBA")
            self._set_shape(header, len(volumes), 1)
        else:
            volumes = frames_of(with_nan(pixels, output.no_data))
            self._set_type(header, volumes[0].dtype)
            self._set_shape(header, len(volumes), volumes[0].shape[3])
            volumes = _channels(volumes)
        for field in filter(lambda name: name.startswith(_GEOMETRY), header):
            header[field] = self.header[field]
        with self._data_file(stem, header, output) as file:
            stored = header.get_data_dtype()
            for volume in volumes:
                for band in in_file_order(rearranged(volume, self.axes.to_file)):
                    file.write((band if stored.names else band.astype(stored)).tobytes())

    def _header(self, output: Output) -> Any:
        """Return a header of the source's kind, without its text or extensions."""
        header = type(self.header)()
        if "descrip" in header:
            header["descrip"] = output.description.encode()[:79]
            header.set_slope_inter(1, 0)
        return header

    def _set_type(self, header: Any, dtype: np.dtype[Any]) -> None:
        """Analyze and MGH lack some types, for which a wider one stands in."""
        if "magic" not in header and dtype.name not in ("uint8", "int16", "int32"):
            dtype = np.dtype(np.int32 if dtype.itemsize < 4 else np.float32)
        header.set_data_dtype(dtype)

    def _set_shape(self, header: Any, count: int, channels: int) -> None:
        """Keep the source's shape if it fits; channels take the fourth axis if that is free."""
        shape = tuple(self.header.get_data_shape())
        space, is_vector = (*shape, 1, 1)[:3], math.prod(shape[4:]) > 1
        if channels > 1 and (count > 1 or is_vector) and "magic" in header:
            header.set_data_shape((*space, count, channels))
            intent = int(self.header["intent_code"])
            header["intent_code"] = intent if intent == _RGB_VECTOR and channels == 3 else _VECTOR
        elif math.prod(shape[3:]) == count * channels:
            header.set_data_shape(shape)
        else:
            header.set_data_shape((*space, count * channels) if count * channels > 1 else space)

    @contextmanager
    def _data_file(self, stem: Path, header: Any, output: Output) -> Iterator[Any]:
        """Write all that surrounds the voxels, and yield the file for those."""
        path, is_pair = with_suffix(stem, self.suffix), self.suffix.lower() in (".hdr", ".img")
        cased = str.upper if self.suffix.isupper() else str.lower
        with (
            replacing(with_suffix(stem, cased(".img")) if is_pair else path) as raw,
            gzip.GzipFile("", "wb", 1, raw, mtime=0)
            if _is_compressed(path)
            else nullcontext(raw) as file,
        ):
            if isinstance(header, MGHHeader):
                header.writehdr_to(file)
                file.write(bytes(header.get_data_offset() - file.tell()))
            elif not is_pair:
                header.write_to(file)
            yield file
            if isinstance(header, MGHHeader):
                header.writeftr_to(file)
                text = output.description.encode() + b"\0"
                file.write(struct.pack(">iq", _MGH_COMMAND_TAG, len(text)) + text)
        if is_pair:
            with replacing(with_suffix(stem, cased(".hdr"))) as file:
                header.write_to(file)
        if self.matrix:
            write_bytes(with_suffix(stem, cased(".mat")), self.matrix, durable=False)


def _channels(volumes: Sequence[Array]) -> list[Array]:
    """Return every channel of every volume by itself, in a file's order."""
    return [
        Converted(volume, partial(np.take, indices=[channel], axis=3))
        for channel, volume in product(range(volumes[0].shape[3]), volumes)
    ]
