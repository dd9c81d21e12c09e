"""Files' names: the formats' suffixes, and paths as callers give them."""

from collections.abc import Iterable
from os import PathLike
from os.path import expanduser
from pathlib import Path

from ugac.utils.errors import UgacError

AnyPath = str | PathLike[str]

PICTURES = (".png", ".jpg", ".jpeg", ".webp", ".bmp", ".gif", ".pgm", ".ppm", ".pbm")
TIFF = (".tif", ".tiff", ".btf", ".svs")
NIFTI = (".nii", ".nii.gz")
DICOM = (".dcm", ".dicom", ".ima")
NUMPY = (".npy",)
SUFFIXES = (*PICTURES, *TIFF, *NIFTI, *DICOM, *NUMPY)
FORMATS = "PNG, JPEG, WebP, BMP, GIF, PNM, TIFF, NIfTI (.nii), DICOM or .npy"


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


def contrast_of(path: Path) -> str | None:
    """Return the BIDS suffix that ends a file's name, such as T1w in sub-01_T1w.nii.gz."""
    suffix = without_suffix(path).name.rpartition("_")[2]
    return suffix if suffix in BIDS_CONTRASTS else None


# The suffixes of images in the BIDS specification, and the usual one for CT.
BIDS_CONTRASTS = frozenset(
    """T1w T2w PDw T2starw FLAIR inplaneT1 inplaneT2 PDT2 UNIT1 angio FLASH T2star MP2RAGE MTS MTR
    MPM MEGRE MESE VFA IRT1 T1map T2map T2starmap R1map R2map R2starmap PDmap MTRmap MTsat T1rho
    MWFmap MTVmap Chimap S0map M0map bold cbv sbref dwi ADC FA asl m0scan pet ct CT
    TEM SEM uCT BF DF PC DIC FLUO CONF PLI CARS 2PE MPE SR NLO OCT SPIM""".split()  # noqa: SIM905
)
