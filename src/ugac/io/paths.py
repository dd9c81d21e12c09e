"""Files' names: the formats' suffixes, and paths as callers give them."""

from collections.abc import Iterable
from os import PathLike
from os.path import expanduser
from pathlib import Path

from ugac.utils.errors import UgacError

AnyPath = str | PathLike[str]

PICTURES = (".png", ".jpg", ".jpeg", ".webp", ".bmp", ".gif", ".pgm", ".ppm", ".pbm", ".pnm")
TIFF = (".tif", ".tiff", ".btf", ".tf2", ".tf8", ".svs", ".ndpi", ".qptiff")
NIFTI = (".nii", ".nii.gz")
ANALYZE = (".hdr", ".img")
MGH = (".mgh", ".mgz")
ITK = (".mha", ".mhd", ".nrrd", ".nhdr")
DICOM = (".dcm", ".dicom", ".ima")
NUMPY = (".npy",)
SUFFIXES = (*PICTURES, *TIFF, *NIFTI, *ANALYZE, *MGH, *ITK, *DICOM, *NUMPY)
FORMATS = (
    "PNG, JPEG, WebP, BMP, GIF, PNM, TIFF, NIfTI, Analyze, MGH, MetaImage, NRRD, DICOM or .npy"
)


def as_path(given: AnyPath) -> Path:
    """Return a caller's path, with `~` as a shell reads it."""
    if not isinstance(given, str | PathLike):
        raise UgacError(f"a path is needed, but {type(given).__name__} was given. Name a file.")
    return Path(expanduser(given))  # noqa: PTH111 (it leaves an unknown ~name alone)


def as_paths(given: AnyPath | Iterable[AnyPath]) -> list[Path]:
    if isinstance(given, str) or not isinstance(given, Iterable):
        return [as_path(given)]
    return [as_path(path) for path in given]


def suffix_of(path: Path) -> str:
    """Return a known suffix as it is spelled, or else nothing: DICOM's names hold dots too."""
    return next((path.name[-len(s) :] for s in SUFFIXES if path.name.lower().endswith(s)), "")


def without_suffix(path: Path) -> Path:
    return path.with_name(path.name.removesuffix(suffix_of(path)) or path.name)


def with_suffix(stem: Path, suffix: str) -> Path:
    return stem.with_name(stem.name + suffix)
