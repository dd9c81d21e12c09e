"""Reading one DICOM file, or the files of a series, in real units."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pydicom
from pydicom import Dataset, uid
from pydicom.pixels import apply_color_lut, apply_modality_lut, iter_pixels

from ugac.io.arrays import ALL, Pixels, Writable, allocate, rearranged, slices
from ugac.io.dicom import jpeg
from ugac.io.dicom.headers import Template
from ugac.io.dicom.series import Frame, frames_of, other_content, read_header
from ugac.io.dicom.stacking import Stacking
from ugac.io.dicom.writer import DicomWriter
from ugac.io.image import MAX_PIXELS, Image, as_numbers, check_size
from ugac.utils.errors import CUT_SHORT, UgacError, unreadable

_MAX_FRAMES = 100_000
_MODALITIES = ("CT", "MR", "PT", "NM", "US", "CR", "DX", "MG", "XA", "RTDOSE", "SM")

jpeg.register()


def read(files: Sequence[Path], *, series: bool) -> Image:
    headers, own_frames = [], []
    for path in files:
        with _naming(path, series):
            headers.append(_image_header(path))
            own_frames.append(frames_of(headers[-1]))
    frames = [frame for own in own_frames for frame in own]
    stacking = Stacking.of(frames)
    places = iter(stacking.slots)
    # Any other code could be free text, and goes into the model file.
    modality = next((code for code in _MODALITIES if code == headers[0].get("Modality")), "OT")
    dtype = _rescaled_type(frames, modality)

    stack: Writable | None = None
    padding: Writable | None = None
    templates = []
    for path, header, own in zip(files, headers, own_frames, strict=True):
        slots = [next(places) for _ in own]
        templates.append(Template.of(path, header, own, slots))
        with _naming(path, series):
            for (stored, padded), frame, slot in zip(_decoded(path), own, slots, strict=False):
                values = _rescaled(stored, frame, dtype) if dtype else stored
                if stack is None:
                    check_size((stacking.depth, *values.shape), MAX_PIXELS)
                    stack = allocate((stacking.depth, *values.shape), values.dtype)
                stack[slice(slot, slot + 1), ALL, ALL] = values[None]
                if padded is not None:
                    padding = allocate((*stack.shape[:3], 1), bool) if padding is None else padding
                    padding[slice(slot, slot + 1), ALL, ALL] = padded[None]
    assert stack is not None

    for missing, nearest in stacking.stand_ins():
        for array in (stack,) if padding is None else (stack, padding):
            array[slice(missing, missing + 1), ALL, ALL] = slices(array, nearest, nearest + 1)

    axes = stacking.axes(stack.shape)
    patient = str(headers[0].get("PatientID") or "")
    return Image(
        rearranged(stack, axes.to_patient),
        "DICOM series" if series else "DICOM",
        DicomWriter(templates, axes, series, stacking.placed, stacking.gap),
        axes.grid,
        modality,
        hashlib.sha256(patient.encode()).hexdigest() if patient else None,
        no_data=None if padding is None else rearranged(padding, axes.to_patient),
        colour=stack.shape[3] == 3,
        warnings=stacking.warnings,
    )


@contextmanager
def _naming(path: Path, series: bool) -> Iterator[None]:
    """Say which of a series' files is at fault."""
    try:
        yield
    except Exception as error:
        cause = error if isinstance(error, UgacError) else unreadable(error)
        raise UgacError(f"its file {path.name} {cause}" if series else str(cause)) from error


def _image_header(path: Path) -> Dataset:
    header = read_header(path)
    if content := other_content(header):
        raise UgacError(f"holds no image, but {content}. Remove it.")
    if not all(header.get(name) for name in ("Rows", "Columns", "BitsAllocated")):
        raise UgacError("is not DICOM, or its header lacks the image's size. Replace or remove it.")
    if "TotalPixelMatrixColumns" in header:
        raise UgacError("is a slide whose frames are tiles. Convert it to a tiled TIFF.")
    if "MOSAIC" in (header.get("ImageType") or ()):
        raise UgacError("is a mosaic of a volume's slices. Convert it to NIfTI with dcm2niix.")
    if int(header.get("NumberOfFrames") or 1) > _MAX_FRAMES:
        raise UgacError(f"is past the limit of {_MAX_FRAMES:,} frames. Split it.")
    check_size((header.Rows, header.Columns, header.get("SamplesPerPixel") or 1))
    return header


def _decoded(path: Path) -> Iterator[tuple[Pixels, Pixels | None]]:
    """Yield each frame as H×W×C, and where it is padded.

    It is RGB, or grey with zero for black, and not yet rescaled.
    """
    file = pydicom.dcmread(path, force=True)
    if not file.file_meta.get("TransferSyntaxUID"):
        implicit, little = file.original_encoding
        explicit = uid.ExplicitVRLittleEndian if little else uid.ExplicitVRBigEndian
        file.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if implicit else explicit
    count = int(file.get("NumberOfFrames") or 1)
    data = file.get("PixelData") or file.get("FloatPixelData") or file.get("DoubleFloatPixelData")
    least = count * file.Rows * file.Columns * file.BitsAllocated // 8
    if not data:
        raise UgacError("has a header but no pixels, so it may be cut short. Replace or remove it.")
    syntax = file.file_meta.TransferSyntaxUID
    if not syntax.is_compressed and len(data) < least:
        raise UgacError(CUT_SHORT)
    plugin = jpeg.PLUGIN if jpeg.is_available(syntax) else ""
    for frame in iter_pixels(file, decoding_plugin=plugin):
        padded, bits = _padded(frame, file), file.get("BitsStored")
        if file.PhotometricInterpretation == "PALETTE COLOR":
            frame = apply_color_lut(frame, file)[..., :3]
            frame = (frame >> 8 if frame.max() > 255 else frame).astype(np.uint8)
        elif file.get("ModalityLUTSequence"):
            frame, bits = (
                apply_modality_lut(frame, file),
                file.ModalityLUTSequence[0].LUTDescriptor[2],
            )
        if file.PhotometricInterpretation == "MONOCHROME1" and file.get("Modality") != "CT":
            frame = ~frame if frame.dtype.kind == "i" else 2**bits - 1 - frame
        yield as_numbers(np.atleast_3d(frame)), padded
        count -= 1
    if count > 0:
        raise UgacError(CUT_SHORT)


def _padded(frame: Pixels, file: Dataset) -> Pixels | None:
    value, limit = file.get("PixelPaddingValue"), file.get("PixelPaddingRangeLimit")
    if not isinstance(value, int) or frame.ndim != 2 or frame.dtype.kind == "f":
        return None
    # Scanners write either as signed or unsigned, whichever the pixels are.
    ends = np.array([value, limit if isinstance(limit, int) else value])
    ends = ends.astype(np.int16 if frame.dtype.kind == "i" else np.uint16)
    padded = (frame >= ends.min()) & (frame <= ends.max())
    among_real_values = frame.min() < ends.min() and frame.max() > ends.max()  # so a stale tag
    return padded[..., None] if padded.any() and not among_real_values else None


def _rescaled_type(frames: Sequence[Frame], modality: str) -> type[np.generic] | None:
    """Return the type of the real values; None where those are the stored ones."""
    if all((frame.slope, frame.intercept) == (1, 0) for frame in frames):
        return None
    whole = all(frame.slope % 1 == frame.intercept % 1 == 0 for frame in frames)
    return np.int16 if whole and modality == "CT" else np.float32


def _rescaled(stored: Pixels, frame: Frame, dtype: type[np.generic]) -> Pixels:
    values = stored * frame.slope + frame.intercept
    return (values.clip(-(2**15), 2**15 - 1) if dtype == np.int16 else values).astype(dtype)
