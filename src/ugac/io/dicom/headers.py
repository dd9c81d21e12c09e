"""The headers of derived DICOM: what is taken over from the source, and what each class needs."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

from pydicom import Dataset, uid
from pydicom.tag import Tag
from pydicom.valuerep import format_number_as_ds

from ugac.io.dicom.series import Frame, whole_number
from ugac.io.image import Content, Output

Attributes = dict[str, Any]

# All else describes how the source was acquired or shown, and would be untrue of its translation.
_KEPT = (
    *("PatientName", "PatientID", "PatientBirthDate", "PatientSex", "PatientPosition"),
    *("StudyInstanceUID", "StudyDate", "StudyTime", "StudyID", "AccessionNumber"),
    *("ReferringPhysicianName", "PositionReferenceIndicator"),
)
_KEPT_IF_GIVEN = (
    *("IssuerOfPatientID", "StudyDescription", "BodyPartExamined", "Laterality", "ImageLaterality"),
    *("FrameOfReferenceUID", "PatientOrientation", "GantryDetectorTilt", "BurnedInAnnotation"),
    *("ImagerPixelSpacing", "PixelAspectRatio"),
    *("PatientIdentityRemoved", "DeidentificationMethod", "DeidentificationMethodCodeSequence"),
    *("LossyImageCompression", "LossyImageCompressionRatio", "LossyImageCompressionMethod"),
)
_ALWAYS_LOSSY = uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit
_SERIES_OFFSETS: dict[Content, int] = {
    "translation": 5000,
    "calibrated sigma": 6000,
    "uncalibrated sigma": 6000,
    "lower bound": 7000,
    "upper bound": 8000,
}

# By the target's modality: its class, and the attributes that the class requires.
SCANS: dict[str | None, Attributes] = {
    "CT": {"SOPClassUID": uid.CTImageStorage, "KVP": None, "AcquisitionNumber": None},
    "MR": {"SOPClassUID": uid.MRImageStorage, "ScanningSequence": "RM", "SequenceVariant": "NONE"}
    | dict.fromkeys(
        ("ScanOptions", "MRAcquisitionType", "RepetitionTime", "EchoTime", "EchoTrainLength")
    ),
}
_MULTI_FRAME = {
    (8, 1): uid.MultiFrameGrayscaleByteSecondaryCaptureImageStorage,
    (16, 1): uid.MultiFrameGrayscaleWordSecondaryCaptureImageStorage,
    (8, 3): uid.MultiFrameTrueColorSecondaryCaptureImageStorage,
}


@dataclass(frozen=True)
class Template:
    """What a derived file takes over from its source."""

    name: str
    kept: Attributes
    source: tuple[str | None, str | None]  # its class and instance
    series_number: int
    frames: Sequence[Frame]
    slots: Sequence[int]  # the frames' places among the volume's slices

    @classmethod
    def of(cls, path: Path, header: Dataset, frames: Sequence[Frame], slots: Sequence[int]) -> Self:
        kept = {name: header.get(name) for name in _KEPT}
        kept |= {name: header.get(name) for name in _KEPT_IF_GIVEN if header.get(name)}
        kept["InstanceNumber"] = whole_number(header, "InstanceNumber")
        if header.file_meta.get("TransferSyntaxUID") in _ALWAYS_LOSSY:
            kept["LossyImageCompression"] = "01"
        for shared in header.get("SharedFunctionalGroupsSequence") or ():
            for anatomy in shared.get("FrameAnatomySequence") or ():
                kept.setdefault("ImageLaterality", anatomy.get("FrameLaterality"))
        # The standard allows each of these only where the other attribute does not tell the same.
        if "ImageLaterality" in kept:
            side = kept.pop("Laterality", None)
            kept["ImageLaterality"] = kept["ImageLaterality"] or side
        elif "BodyPartExamined" not in kept or "Laterality" in header:
            kept.setdefault("Laterality", None)
        if frames[0].spacing or "ImagerPixelSpacing" in kept:
            kept.pop("PixelAspectRatio", None)
        source = header.get("SOPClassUID"), header.get("SOPInstanceUID")
        return cls(path.name, kept, source, whole_number(header, "SeriesNumber"), frames, slots)

    def attributes(self, content: Content) -> Attributes:
        own = {
            name: value for name, value in self.kept.items() if value or name != "StudyInstanceUID"
        }
        own["SOPInstanceUID"] = uid.generate_uid(None)
        own["SeriesNumber"] = (self.series_number + _SERIES_OFFSETS[content]) % 2**31
        if all(self.source):
            names = "ReferencedSOPClassUID", "ReferencedSOPInstanceUID"
            own["SourceImageSequence"] = [dataset(dict(zip(names, self.source, strict=True)))]
        return own


def new_series(output: Output) -> Attributes:
    now = datetime.now()
    return {
        "SpecificCharacterSet": "ISO_IR 192",
        "Modality": output.modality or "OT",
        "SeriesInstanceUID": uid.generate_uid(None),
        "SeriesDescription": f"SYNTHETIC {output.content} (ugac)",
        "ImageType": ["DERIVED", "SECONDARY", "SYNTHETIC"],
        "SyntheticData": "YES",
        "DerivationDescription": f"{output.description}. Not for diagnosis."[:1024],
        "Manufacturer": "ugac",
        "SoftwareVersions": version("ugac"),
        "ContentDate": f"{now:%Y%m%d}",
        "ContentTime": f"{now:%H%M%S}",
    }


def single_frame(frame: Frame, gap: float | None, scan: Attributes | None) -> Attributes:
    """Return the class and the geometry of a CT or MR slice, or else of a secondary capture."""
    geometry = {name: v for named in _groups(frame, gap).values() for name, v in named.items()}
    capture = {"SOPClassUID": uid.SecondaryCaptureImageStorage, "ConversionType": "SYN"}
    return geometry | (scan or capture)


def multi_frame(
    frames: Sequence[Frame], gap: float | None, bits: int, channels: int, rescale: Attributes
) -> Attributes:
    """Return the class and the geometry of a secondary capture of several frames."""
    attributes = {
        "SOPClassUID": _MULTI_FRAME[bits, channels],
        "ConversionType": "SYN",
        "FrameIncrementPointer": Tag("PageNumberVector"),
        "PageNumberVector": list(range(1, len(frames) + 1)),
    } | ({"PresentationLUTShape": "IDENTITY"} if channels == 1 else {})
    each = [_groups(frame, gap) for frame in frames]
    if not all("PlanePosition" in own for own in each):  # functional groups would require it
        return attributes | each[0].get("PixelMeasures", {})
    shared = {
        macro: named
        for macro, named in each[0].items()
        if macro != "PlanePosition" and all(own.get(macro) == named for own in each)
    }
    rest = [{macro: own[macro] for macro in own.keys() - shared} for own in each]
    if rescale:
        shared["PixelValueTransformation"] = rescale

    def nested(groups: dict[str, Attributes]) -> Dataset:
        return dataset({f"{macro}Sequence": [dataset(named)] for macro, named in groups.items()})

    return attributes | {
        "SharedFunctionalGroupsSequence": [nested(shared)],
        "PerFrameFunctionalGroupsSequence": [*map(nested, rest)],
    }


def _groups(frame: Frame, gap: float | None) -> dict[str, Attributes]:
    """Return a frame's geometry, by the functional groups that multi-frame files keep it in."""
    groups: dict[str, Attributes] = {}
    if frame.position and frame.orientation:
        groups["PlanePosition"] = {"ImagePositionPatient": decimals(frame.position)}
        groups["PlaneOrientation"] = {"ImageOrientationPatient": decimals(frame.orientation)}
    if frame.spacing:
        thickness = frame.thickness or gap
        groups["PixelMeasures"] = {
            "PixelSpacing": decimals(frame.spacing),
            "SliceThickness": decimals([thickness]) if thickness else None,
        } | ({"SpacingBetweenSlices": decimals([gap])} if gap else {})
    return groups


def dataset(attributes: Attributes) -> Dataset:
    item = Dataset()
    for name, value in attributes.items():
        setattr(item, name, value)
    return item


def decimals(numbers: Sequence[float]) -> list[str]:
    return [format_number_as_ds(float(number)) for number in numbers]
