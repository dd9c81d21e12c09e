"""Writing derived DICOM: a file for each source file, in its place and its study."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.pixels import set_pixel_data
from pydicom.valuerep import format_number_as_ds

from ugac.io.arrays import Array, Pixels, extremes, rearranged, slices, stored
from ugac.io.dicom.series import Frame, group, whole_number
from ugac.io.geometry import Axes
from ugac.io.image import Content, Output, Writer
from ugac.io.outputs import replacing, writing
from ugac.io.paths import suffix_of, with_suffix
from ugac.io.tiff import TiffWriter

# All else describes how the source was acquired or shown, and would be untrue of its translation.
_KEPT = (
    *("PatientName", "PatientID", "PatientBirthDate", "PatientSex", "PatientPosition"),
    *("StudyInstanceUID", "StudyDate", "StudyTime", "StudyID", "AccessionNumber"),
    *("ReferringPhysicianName", "PositionReferenceIndicator"),
)
_KEPT_IF_THERE = (
    *("IssuerOfPatientID", "StudyDescription", "BodyPartExamined", "Laterality"),
    *("FrameOfReferenceUID", "PatientOrientation", "BurnedInAnnotation"),
    *("PatientIdentityRemoved", "DeidentificationMethod", "ImagerPixelSpacing"),
)
SERIES_OFFSETS: dict[Content, int] = {
    "translation": 5000,
    "calibrated sigma": 6000,
    "uncalibrated sigma": 6000,
    "lower bound": 7000,
    "upper bound": 8000,
}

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


@dataclass(frozen=True)
class Template:
    """What a derived file takes over from its source."""

    name: str
    kept: dict[str, Any]
    source: tuple[str | None, str | None]  # its class and instance
    series_number: int
    frames: Sequence[Frame]
    slots: Sequence[int]  # the frames' places among the volume's slices

    @classmethod
    def of(cls, path: Path, header: Dataset, frames: Sequence[Frame], slots: Sequence[int]) -> Self:
        kept = {name: header.get(name) for name in _KEPT}
        kept |= {name: header.get(name) for name in _KEPT_IF_THERE if name in header}
        kept["InstanceNumber"] = whole_number(header, "InstanceNumber")
        source = header.get("SOPClassUID"), header.get("SOPInstanceUID")
        return cls(path.name, kept, source, whole_number(header, "SeriesNumber"), frames, slots)


def derived_headers(
    templates: Sequence[Template], content: Content, *, placed: bool
) -> list[Dataset]:
    """Return the headers of a new, synthetic series that lies where its source does."""
    now = datetime.now()
    series = {
        "SpecificCharacterSet": "ISO_IR 192",
        "SOPClassUID": uid.SecondaryCaptureImageStorage,
        "ConversionType": "SYN",
        "SeriesInstanceUID": uid.generate_uid(None),
        "SeriesDescription": f"SYNTHETIC {content} (ugac)",
        "ImageType": ["DERIVED", "SECONDARY", "SYNTHETIC"],
        "SyntheticData": "YES",
        "DerivationDescription": "Synthetic: translated by ugac. Not for diagnosis.",
        "Manufacturer": "ugac",
        "SoftwareVersions": version("ugac"),
        "ContentDate": f"{now:%Y%m%d}",
        "ContentTime": f"{now:%H%M%S}",
    }
    study, reference = uid.generate_uid(None), uid.generate_uid(None)
    headers = []
    for template in templates:
        (header,) = sequence_of(series | template.kept | _geometry(template.frames))
        header.StudyInstanceUID = header.StudyInstanceUID or study
        if placed:
            header.FrameOfReferenceUID = header.get("FrameOfReferenceUID") or reference
        header.SOPInstanceUID = uid.generate_uid(None)
        header.SeriesNumber = template.series_number + SERIES_OFFSETS[content]
        if all(template.source):
            names = "ReferencedSOPClassUID", "ReferencedSOPInstanceUID"
            header.SourceImageSequence = sequence_of(dict(zip(names, template.source, strict=True)))
        headers.append(header)
    return headers


def _geometry(frames: Sequence[Frame]) -> dict[str, Any]:
    def groups(frame: Frame) -> dict[str, dict[str, Any]]:
        thickness = (frame.thickness,) if frame.thickness else None
        values = {
            "PlanePosition": {"ImagePositionPatient": frame.position},
            "PlaneOrientation": {"ImageOrientationPatient": frame.orientation},
            "PixelMeasures": {"PixelSpacing": frame.spacing, "SliceThickness": thickness},
        }
        return {
            macro: {name: decimals(numbers) if numbers else None for name, numbers in named.items()}
            for macro, named in values.items()
            if any(named.values())
        }

    if len(frames) == 1:
        return {
            name: value for named in groups(frames[0]).values() for name, value in named.items()
        }
    each = [groups(frame) for frame in frames]
    shared = {
        macro: named
        for macro, named in each[0].items()
        if macro != "PlanePosition" and all(own.get(macro) == named for own in each)
    }

    def nested(named: dict[str, dict[str, Any]]) -> list[Dataset]:
        return sequence_of(
            {f"{macro}Sequence": sequence_of(values) for macro, values in named.items()}
        )

    rest = [{macro: own[macro] for macro in own.keys() - shared} for own in each]
    return {
        "NumberOfFrames": len(frames),
        "SharedFunctionalGroupsSequence": nested(shared),
        "PerFrameFunctionalGroupsSequence": [nested(own)[0] for own in rest],
    }


def sequence_of(attributes: dict[str, Any]) -> list[Dataset]:
    item = Dataset()
    for name, value in attributes.items():
        setattr(item, name, value)
    return [item]


def decimals(numbers: Sequence[float]) -> list[str]:
    return [format_number_as_ds(float(number)) for number in numbers]


class DicomWriter(Writer):
    def __init__(
        self, templates: Sequence[Template], axes: Axes, *, series: bool, placed: bool
    ) -> None:
        self._templates, self._axes, self._series = templates, axes, series
        self._placed = placed and all(frame.spacing for t in templates for frame in t.frames)
        self._derived: list[Dataset] = []  # the image's headers, to which σ refers

    def write(self, stem: Path, pixels: Array, output: Output) -> None:
        if output.is_sigma:
            self.write_sigma(stem, pixels, output.content)
        else:
            self.write_image(stem, pixels, output.modality, output.content)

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
