"""Writing derived DICOM: a file for each source file, in its place and its study."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.pixels import set_pixel_data

from ugac.io.arrays import Array, Pixels, extremes, rearranged, slices
from ugac.io.dicom import headers
from ugac.io.dicom.headers import Attributes, Template, decimals
from ugac.io.geometry import Axes
from ugac.io.image import Output
from ugac.io.outputs import replacing
from ugac.io.paths import suffix_of, with_suffix
from ugac.io.tiff import TiffWriter
from ugac.io.volumes import is_rgb

_TOP = 2**16 - 1


@dataclass(frozen=True)
class _Storage:
    """How a series' real values are stored: integers exactly, and floats in 16 bits."""

    dtype: np.dtype[Any]
    slope: float = 1
    intercept: float = 0
    padding: int | None = None  # the stored value for no data, one below all others

    @classmethod
    def of(cls, pixels: Array, *, padded: bool, byte: bool, signed: bool) -> Self:
        """`byte` and `signed` say whether the file's class allows such samples."""
        if pixels.dtype == np.uint8 and byte and not padded:
            return cls(pixels.dtype)
        least, most = extremes(pixels)
        word, padding = np.dtype(np.uint16), 0 if padded else None
        if pixels.dtype.kind == "f" or most - least + padded > _TOP:
            slope = float(decimals([(most - least) / (_TOP - padded) or 1])[0])
            return cls(word, slope, float(decimals([least - padded * slope])[0]), padding)
        least -= padded
        if pixels.dtype.kind == "i" and signed and least >= -(2**15) and most < 2**15:
            return cls(np.dtype(np.int16), padding=int(least) if padded else None)
        return cls(word, 1, 0 if least >= 0 and most <= _TOP and not padded else least, padding)

    def stored(self, values: Pixels, no_data: Pixels | None) -> Pixels:
        limits = np.iinfo(self.dtype)
        levels = np.rint((values.astype(np.float64) - self.intercept) / self.slope)
        if no_data is not None:
            levels[no_data] = self.padding
        return levels.clip(limits.min, limits.max).astype(self.dtype)


@dataclass(frozen=True)
class DicomWriter:
    templates: Sequence[Template]
    axes: Axes
    series: bool
    placed: bool  # the frames are the slices of one volume, with a place in the patient
    gap: float | None  # between those slices, in mm
    # For a source that lacks them, and the same in all that is derived from it.
    _study: str = field(default_factory=lambda: uid.generate_uid(None))
    _reference: str = field(default_factory=lambda: uid.generate_uid(None))

    def write(self, stem: Path, pixels: Array, output: Output) -> None:
        pixels, grey = rearranged(pixels, self.axes.to_file), pixels.shape[3] == 1
        mask = None if output.no_data is None else rearranged(output.no_data, self.axes.to_file)
        if not (grey or is_rgb(pixels)) or (output.is_sigma and not self.placed):
            TiffWriter().write(stem, pixels, replace(output, no_data=mask))
            return
        mask = mask if grey else None  # DICOM has no padding for colour
        single = len(self.templates[0].frames) == 1
        scan = headers.SCANS.get(output.modality) if single and grey and self.placed else None
        storage = _Storage.of(pixels, padded=mask is not None, byte=not scan, signed=single)
        rescale: Attributes = {}
        if grey:
            slope, intercept = decimals((storage.slope, storage.intercept))
            unit = "HU" if output.modality == "CT" and not output.is_sigma else "US"
            rescale = {"RescaleSlope": slope, "RescaleIntercept": intercept, "RescaleType": unit}
        common = headers.new_series(output) | rescale | {"StudyInstanceUID": self._study}
        common |= {"FrameOfReferenceUID": self._reference} if self.placed else {}
        if not single:  # its class must tell; films often show the patient's name
            common["BurnedInAnnotation"] = "NO" if self.placed else "YES"
        common |= {} if scan else {"PatientOrientation": None}

        for template, path in zip(self.templates, self._files(stem), strict=True):
            if single:
                own = headers.single_frame(template.frames[0], self.gap, scan)
            else:
                bits, channels = 8 * storage.dtype.itemsize, pixels.shape[3]
                own = headers.multi_frame(template.frames, self.gap, bits, channels, rescale)
            file = headers.dataset(common | template.attributes(output.content) | own)
            if storage.padding is not None:
                kind = "SS" if storage.dtype.kind == "i" else "US"
                file.add_new("PixelPaddingValue", kind, storage.padding)
            frames = [
                storage.stored(
                    slices(pixels, z, z + 1), None if mask is None else slices(mask, z, z + 1)
                )
                for z in template.slots
            ]
            _save(file, np.concatenate(frames), path)

    def _files(self, stem: Path) -> list[Path]:
        if self.series:
            return [stem / template.name for template in self.templates]
        return [with_suffix(stem, suffix_of(Path(self.templates[0].name)))]


def _save(file: Dataset, frames: Pixels, path: Path) -> None:
    file.file_meta = FileMetaDataset()
    kind, frames = ("RGB", frames) if frames.shape[3] == 3 else ("MONOCHROME2", frames[..., 0])
    frames = frames[0] if len(frames) == 1 else frames
    set_pixel_data(file, frames, kind, 8 * frames.itemsize, generate_instance_uid=False)
    with replacing(path) as stream:
        file.save_as(stream, enforce_file_format=True)
