"""Finding the images in a folder, and reading a file of any format."""

import logging
import os
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ugac.io import npy, pictures, tiff
from ugac.io.arrays import MAX_IN_MEMORY, byte_count, extremes, whole
from ugac.io.image import Image, check_finite
from ugac.io.paths import DICOM, FORMATS, NIFTI, NUMPY, suffix_of
from ugac.io.summary import BOUNDS, IMAGES, SIGMA, holds_translations
from ugac.io.tiff import continues_another
from ugac.utils.errors import UgacError, unreadable

_DICOM_MARK = slice(128, 132)

# They log what they then raise, or what the readers check.
for _library in ("tifffile", "imagecodecs"):
    logging.getLogger(_library).addHandler(logging.NullHandler())

Series = dict[Path, tuple[Path, ...]]  # the files of each DICOM volume, by the volume's name


def read_image(path: Path, parts: Sequence[Path] = ()) -> Image:
    """Decode a file, or the DICOM series of these `parts`.

    The error's message leaves the path to the caller.
    """
    try:
        image = _decode(path, parts)
        pixels = image.pixels
        if byte_count(pixels.shape, pixels.dtype) <= MAX_IN_MEMORY:
            image = replace(image, pixels=whole(pixels))
        if pixels.dtype.kind == "f":
            check_finite(np.array(extremes(image.pixels)))
    except UgacError, MemoryError:
        raise
    except Exception as error:  # decoders raise many types on a damaged file
        raise unreadable(error) from error
    return image


def is_dicom(path: Path) -> bool:
    """Tell by the suffix or, where that is none of the known ones, by the content."""
    if suffix := suffix_of(path):
        return suffix.lower() in DICOM
    try:
        with path.open("rb") as file:
            return file.read(_DICOM_MARK.stop)[_DICOM_MARK] == b"DICM"
    except OSError:
        return False


def _decode(path: Path, parts: Sequence[Path]) -> Image:
    # The medical libraries load only for their files.
    if parts or is_dicom(path):
        from ugac.io.dicom import reader

        return reader.read(parts or [path], series=bool(parts))
    suffix = suffix_of(path).lower()
    if suffix in NIFTI:
        from ugac.io import nifti

        return nifti.read(path)
    if suffix in NUMPY:
        return npy.read(path)
    with path.open("rb") as file:
        is_tiff = file.read(2) in (b"II", b"MM")
    return tiff.read(path) if is_tiff else pictures.read(path)


@dataclass(frozen=True)
class Listing:
    images: list[Path]  # sorted; a DICOM series counts as one
    series: Series
    skipped: dict[Path, str]  # each with what it is

    def skipped_note(self) -> str:
        examples = {reason: path.name for path, reason in reversed(self.skipped.items())}
        counts = Counter(self.skipped.values())
        parts = [
            f"{count} {reason} (such as {examples[reason]})" for reason, count in counts.items()
        ]
        return f"Skipped: {'; '.join(parts)}." if parts else ""


def sort_out(files: Iterable[Path]) -> Listing:
    """Tell images from stray files, and join DICOM slices into their series."""
    images, dicom, skipped = [], [], {}
    for path in sorted(files):
        if path.name.startswith("."):
            skipped[path] = "hidden file(s)"
        elif is_dicom(path):
            dicom.append(path)
        elif continues_another(path):
            skipped[path] = "further file(s) of an OME-TIFF set"
        elif suffix_of(path):
            images.append(path)
        else:
            skipped[path] = "file(s) of another format"
    if not dicom:
        return Listing(images, {}, skipped)
    from ugac.io.dicom.series import group

    grouping = group(dicom)
    skipped |= grouping.skipped
    return Listing(sorted([*images, *grouping.single, *grouping.series]), grouping.series, skipped)


def find_images(folder: Path, leave_out: Callable[[Path], bool] = lambda _: False) -> Listing:
    """List a folder's images at any depth, through links, past hidden folders and `leave_out`.

    Translations count only in `folder` itself, not in result folders below it. σ maps and
    intervals never do.
    """
    if not folder.is_dir():
        cause = "is a file, not a folder" if folder.exists() else "does not exist"
        raise UgacError(f"{folder}: {cause}. Give a folder of images.")

    def refuse(error: OSError) -> None:
        raise UgacError(f"{error.filename}: cannot be listed ({error.strerror}). Check its access.")

    files: list[Path] = []
    seen = {folder.resolve()}
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        wanted = []
        outputs = {SIGMA, *BOUNDS} if Path(parent) == folder else {SIGMA, *BOUNDS, IMAGES}
        for name in sorted(set(folders) - outputs if holds_translations(Path(parent)) else folders):
            child = Path(parent, name)
            if not (name.startswith(".") or leave_out(child) or child.resolve() in seen):
                seen.add(child.resolve())
                wanted.append(name)
        folders[:] = wanted
        files += [Path(parent, name) for name in names]
    found = sort_out(files)
    if not found.images:
        raise UgacError(
            f"{folder}: holds no {FORMATS} image. {found.skipped_note() or 'Check the path.'}"
        )
    return found


def relative_name(image: Path, folder: Path) -> Path:
    """Return an image's path within a folder; a series that is the folder takes its name."""
    return image.relative_to(folder) if image != folder else Path(folder.resolve().name)
