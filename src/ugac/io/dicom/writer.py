"""Writing derived DICOM: a file for each source file, in its place and its study."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.pixels import set_pixel_data

from ugac.arrays import Array, Pixels, extremes, slices
from ugac.arrays.disk import rearranged, stored
from ugac.image import Content
from ugac.io.anatomy import Axes
from ugac.io.atomic import replacing, writing
from ugac.io.dicom.derived import SERIES_OFFSETS, Template, decimals, derived_headers, sequence_of
from ugac.io.dicom.series import group
from ugac.io.names import suffix_of, with_suffix
from ugac.io.tiff_writer import TiffWriter

# By the target's modality: its class, and the attributes that the class requires.
_SCANS: dict[str | None, tuple[str, dict[str, Any]]] = {
    "CT": (uid.CTImageStorage, {"KVP": None, "AcquisitionNumber": None}),
    "MR": (
        uid.MRImageStorage,
        {"ScanningSequence": "RM", "SequenceVariant": "NONE"}
        | dict.fromkeys(("ScanOptions", "MRAcquisitionType", "EchoTime", "EchoTrainLength")),
    ),
}
_MULTI_FRAME = {
    (1, 1): uid.MultiFrameGrayscaleByteSecondaryCaptureImageStorage,
    (2, 1): uid.MultiFrameGrayscaleWordSecondaryCaptureImageStorage,
    (1, 3): uid.MultiFrameTrueColorSecondaryCaptureImageStorage,
}


class DicomWriter:
    def __init__(
        self, templates: Sequence[Template], axes: Axes, *, series: bool, placed: bool
    ) -> None:
        self._templates, self._axes, self._series = templates, axes, series
        self._placed = placed and all(frame.spacing for t in templates for frame in t.frames)
        self._derived: list[Dataset] = []  # the image's headers, to which σ refers

    def write_image(
        self, stem: Path, pixels: Array, modality: str | None, content: Content = "translation"
    ) -> None:
        pixels = rearranged(stored(pixels), self._axes.to_file)
        channels, is_byte = pixels.shape[3], pixels.dtype == np.uint8
        self._derived = derived_headers(self._templates, content, placed=self._placed)
        if channels != 1 and not (channels == 3 and is_byte):
            TiffWriter().write_image(stem, pixels, modality)
            return
        least, most = extremes(pixels)
        self._remove_earlier(stem)
        for template, header, path in zip(
            self._templates, self._derived, self._files(stem), strict=True
        ):
            values, header.Modality = _frames(pixels, template), modality or "OT"
            if len(values) == 1 and channels == 1 and self._placed and modality in _SCANS:
                header.SOPClassUID, required = _SCANS[modality]
                header.update(sequence_of(required)[0])
                values = values.astype(np.int16) if is_byte else values
            values, slope, intercept = _in_16_bits(values, least, most)
            if len(values) > 1:
                header.SOPClassUID = _MULTI_FRAME[values.itemsize, channels]
            if channels == 1:
                header.RescaleSlope, header.RescaleIntercept = decimals((slope, intercept))
                header.RescaleType = "HU" if modality == "CT" else "US"
            file = Dataset(dict(header.items()))
            file.file_meta = FileMetaDataset()
            frames = values[0] if len(values) == 1 else values
            kind = "RGB" if channels == 3 else "MONOCHROME2"
            frames = frames if channels == 3 else frames[..., 0]
            set_pixel_data(file, frames, kind, 8 * values.itemsize, generate_instance_uid=False)
            _save(file, path)

    def write_sigma(self, stem: Path, pixels: Array, content: Content) -> None:
        """Write float32 parametric maps; those need a place in the patient, so else a TIFF."""
        pixels = rearranged(stored(pixels), self._axes.to_file)
        if not self._placed:
            TiffWriter().write_sigma(stem, pixels, content)
            return
        from ugac.io.dicom.sigma_map import sigma_map

        self._remove_earlier(stem)
        series, most = uid.generate_uid(None), extremes(pixels)[1]
        for template, header, path in zip(
            self._templates, self._derived, self._files(stem), strict=True
        ):
            number, sigma = (
                template.series_number + SERIES_OFFSETS[content],
                _frames(pixels, template),
            )
            _save(sigma_map(header, sigma[..., 0], series, number, most, content), path)

    def sigma_files(self, stem: Path) -> list[Path]:
        return self._files(stem) if self._placed else TiffWriter().sigma_files(stem)

    def _remove_earlier(self, stem: Path) -> None:
        """Clear a series of the same name, whose surplus slices would pass for this one's."""
        files = [path for path in stem.glob("[!.]*") if path.is_file()] if self._series else []
        for parts in group(files).series.values():
            for path in parts:
                with writing(path):
                    path.unlink()

    def _files(self, stem: Path) -> list[Path]:
        if self._series:
            return [stem / template.name for template in self._templates]
        return [with_suffix(stem, suffix_of(Path(self._templates[0].name)))]


def _frames(pixels: Array, template: Template) -> Pixels:
    return np.concatenate([slices(pixels, slot, slot + 1) for slot in template.slots])


def _in_16_bits(values: Pixels, least: float, most: float) -> tuple[Pixels, float, float]:
    """Return stored values, slope and intercept, for a volume with those extremes."""
    if values.dtype == np.uint8:
        return values, 1, 0
    if values.dtype.kind in "ui" and most - least < 2**16:
        if least >= -(2**15) and most < 2**15 and len(values) == 1 and values.dtype.kind == "i":
            return values.astype(np.int16), 1, 0
        slope, intercept = 1.0, 0.0 if least >= 0 and most < 2**16 else least
    else:
        slope, intercept = map(float, decimals(((most - least) / (2**16 - 1) or 1, least)))
    levels = np.rint((values.astype(np.float64) - intercept) / slope)
    return levels.clip(0, 2**16 - 1).astype(np.uint16), slope, intercept


def _save(file: Dataset, path: Path) -> None:
    with replacing(path) as stream:
        file.save_as(stream, enforce_file_format=True)
