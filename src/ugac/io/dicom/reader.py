"""Reading one DICOM file, or the files of a series, in real units."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pydicom
from pydicom import Dataset, uid
from pydicom.pixels import apply_color_lut, apply_modality_lut, iter_pixels

from ugac.io.arrays import ALL, Pixels, Writable, allocate, rearranged
from ugac.io.dicom import jpeg
from ugac.io.dicom.series import Frame, frames_of, other_content, read_header, sweeps
from ugac.io.dicom.writer import DicomWriter, Template
from ugac.io.geometry import Axes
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
    parallel = all(frame.parallel_to(frames[0]) for frame in frames)
    runs = sweeps(frames) if parallel else [list(range(len(frames)))]
    order = [index for run in runs for index in run]
    places = iter(np.argsort(order).tolist())
    # Any other code could be free text, and goes into the model file.
    modality = next((code for code in _MODALITIES if code == headers[0].get("Modality")), "OT")
    dtype = _rescaled_type(frames, modality)

    stack: Writable | None = None
    templates = []
    for path, header, own in zip(files, headers, own_frames, strict=True):
        slots = [next(places) for _ in own]
        templates.append(Template.of(path, header, own, slots))
        with _naming(path, series):
            for stored, frame, slot in zip(_decoded(path), own, slots, strict=False):
                values = _rescaled(stored, frame, dtype) if dtype else stored
                if stack is None:
                    check_size((len(frames), *values.shape), MAX_PIXELS)
                    stack = allocate((len(frames), *values.shape), values.dtype)
                stack[slice(slot, slot + 1), ALL, ALL] = values[None]
    assert stack is not None

    gaps = _gaps([frames[index] for index in runs[0]]) if parallel else np.empty(0)
    axes = _axes(frames[order[0]], gaps, stack.shape) if parallel else Axes()
    uneven = ", unevenly spaced" if len(gaps) and gaps.max() > 1.5 * gaps.min() else ""
    patient = str(headers[0].get("PatientID") or "")
    return Image(
        rearranged(stack, axes.to_patient),
        ("DICOM series" if series else "DICOM") + uneven,
        DicomWriter(templates, axes, series=series, placed=parallel and len(runs) == 1),
        axes.grid,
        modality,
        hashlib.sha256(patient.encode()).hexdigest() if patient else None,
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
    if int(header.get("NumberOfFrames") or 1) > _MAX_FRAMES:
        raise UgacError(f"is past the limit of {_MAX_FRAMES:,} frames. Split it.")
    check_size((header.Rows, header.Columns, header.get("SamplesPerPixel") or 1))
    return header


def _decoded(path: Path) -> Iterator[Pixels]:
    """Yield each frame as H×W×C, as RGB or as grey with zero for black, not yet rescaled."""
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
        if file.PhotometricInterpretation == "PALETTE COLOR":
            frame = apply_color_lut(frame, file)[..., :3]
            frame = (frame >> 8 if frame.max() > 255 else frame).astype(np.uint8)
        elif "ModalityLUTSequence" in file:
            frame = apply_modality_lut(frame, file)
        elif file.PhotometricInterpretation == "MONOCHROME1" and file.get("Modality") != "CT":
            frame = ~frame if frame.dtype.kind == "i" else 2**file.BitsStored - 1 - frame
        yield as_numbers(np.atleast_3d(frame))
        count -= 1
    if count > 0:
        raise UgacError(CUT_SHORT)


def _rescaled_type(frames: Sequence[Frame], modality: str) -> type[np.generic] | None:
    """Return the type of the real values; None where those are the stored ones."""
    if all((frame.slope, frame.intercept) == (1, 0) for frame in frames):
        return None
    whole = all(frame.slope % 1 == frame.intercept % 1 == 0 for frame in frames)
    return np.int16 if whole and modality == "CT" else np.float32


def _rescaled(stored: Pixels, frame: Frame, dtype: type[np.generic]) -> Pixels:
    values = stored * frame.slope + frame.intercept
    return (values.clip(-(2**15), 2**15 - 1) if dtype == np.int16 else values).astype(dtype)


def _gaps(frames: Sequence[Frame]) -> Pixels:
    return np.diff([np.dot(frame.position or 0, frames[0].normal) for frame in frames])


def _axes(first: Frame, gaps: Pixels, shape: tuple[int, ...]) -> Axes:
    if not first.spacing or not first.orientation:
        return Axes()
    gap = np.median(gaps) if len(gaps) else first.thickness or 1
    across, down = np.reshape(first.orientation, (2, 3))
    steps = first.normal * gap, down * first.spacing[0], across * first.spacing[-1]
    return Axes.of(np.array(first.position), np.array(steps), shape)
