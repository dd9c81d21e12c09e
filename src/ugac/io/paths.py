"""Files' names: the formats' suffixes, and paths as callers give them."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path

AnyPath = str | PathLike[str]

PICTURES = (".png", ".jpg", ".jpeg", ".webp", ".bmp", ".gif", ".pgm", ".ppm", ".pbm")
TIFF = (".tif", ".tiff", ".btf", ".svs")
NIFTI = (".nii", ".nii.gz")
DICOM = (".dcm", ".dicom", ".ima")
NUMPY = (".npy",)
SUFFIXES = (*PICTURES, *TIFF, *NIFTI, *DICOM, *NUMPY)
FORMATS = "PNG, JPEG, WebP, BMP, GIF, PNM, TIFF, NIfTI (.nii), DICOM or .npy"


def as_paths(given: AnyPath | Iterable[AnyPath]) -> list[Path]:
    return [Path(path) for path in ([given] if isinstance(given, str | PathLike) else given)]


def suffix_of(path: Path) -> str:
    """Return a known suffix as it is spelled, or else nothing: DICOM's names hold dots too."""
    return next((path.name[-len(s) :] for s in SUFFIXES if path.name.lower().endswith(s)), "")


def without_suffix(path: Path) -> Path:
    return path.with_name(path.name.removesuffix(suffix_of(path)) or path.name)


def with_suffix(stem: Path, suffix: str) -> Path:
    return stem.with_name(stem.name + suffix)
