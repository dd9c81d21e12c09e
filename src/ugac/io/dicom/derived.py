"""The header of a derived DICOM file: what it keeps of its source, and what is new."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

from pydicom import Dataset, uid
from pydicom.valuerep import format_number_as_ds

from ugac.image import Content
from ugac.io.dicom.frames import Frame, whole_number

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
