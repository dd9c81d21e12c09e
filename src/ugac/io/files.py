"""Finding the images in a folder, and reading a file of any format."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from os.path import abspath, commonpath
from pathlib import Path

from ugac.io.arrays import MAX_IN_MEMORY, byte_count, in_memory
from ugac.io.formats import decode, files_of, kind_of
from ugac.io.image import Image
from ugac.io.no_data import split_nan
from ugac.io.paths import FORMATS, with_suffix, without_suffix
from ugac.io.summary import BOUNDS, IMAGES, SIGMA, holds_translations
from ugac.io.text import decoded
from ugac.utils.errors import UgacError, listing, unreadable

_SYNTHETIC = re.compile(r"_desc-[A-Za-z0-9]*[Ss]ynthetic")  # as translate names a BIDS file
_WILDCARD = re.compile(r"[*?[]")
_SIDECARS = (".json", ".bval", ".bvec")
_LISTS = (".txt", ".lst", ".list")

Series = dict[Path, tuple[Path, ...]]  # the files of each DICOM volume, by the volume's name


def read_image(path: Path, parts: Sequence[Path] = (), level: int = 0) -> Image:
    """Decode a file, or the DICOM series of these `parts`; of a slide's pyramid, this `level`.

    The error's message leaves the path to the caller.
    """
    try:
        image = split_nan(decode(path, parts, level))
        if byte_count(image.pixels.shape, image.pixels.dtype) > MAX_IN_MEMORY:
            return image
        no_data = None if image.no_data is None else in_memory(image.no_data)
        return replace(image, pixels=in_memory(image.pixels), no_data=no_data)
    except UgacError:
        raise
    except MemoryError as error:
        raise UgacError("does not fit in memory. Save it as a tiled TIFF, or split it.") from error
    except Exception as error:  # decoders raise many types on a damaged file
        raise unreadable(error) from error


@dataclass(frozen=True)
class Listing:
    images: list[Path]  # sorted; a DICOM series counts as one
    series: Series
    skipped: dict[Path, str]  # each with what it is
    root: Path = Path()  # the folder that the images are named within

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
    listed, further = set(files), {}
    for path in sorted(listed):
        if path.name.startswith("."):
            skipped[path] = "hidden file(s)"
        elif (kind := kind_of(path)) is None:
            skipped[path] = "file(s) of another format"
        elif kind == "dicom":
            dicom.append(path)
        elif (own := files_of(path))[0] == path or own[0] not in listed:
            images.append(path)
            further[path] = own
    for image in images:  # what belongs to an image is not lost by being skipped
        sidecars = (with_suffix(without_suffix(image), suffix) for suffix in _SIDECARS)
        for path in (*sidecars, *further[image]):
            skipped.pop(path, None)
    if not dicom:
        return Listing(images, {}, skipped)
    from ugac.io.dicom.series import group

    grouping = group(dicom)
    skipped |= grouping.skipped
    return Listing(sorted([*images, *grouping.single, *grouping.series]), grouping.series, skipped)


def names_many(path: Path) -> bool:
    """Tell a folder, a pattern or a text file of paths from a single image."""
    return path.is_dir() or _is_pattern(path) or _is_list(path)


def find_images(source: Path, leave_out: Callable[[Path], bool] = lambda _: False) -> Listing:
    """List one image, or those of a folder, a pattern such as `**/*.nii` or a text file of paths.

    Folders are searched at any depth, through links, past hidden folders and `leave_out`.
    What `translate` wrote counts only where `source` lies within it, and the translations also
    where `source` is a result folder that holds no other image.
    """
    if _is_list(source):
        entries = [_expand(entry, leave_out) for entry in _entries(source)]
        root = Path(commonpath([folder for folder, _ in entries]))
        files = {path for _, paths in entries for path in paths}
        made = {path for path in files if any(_is_result(p, root) for p in path.parents)}
    elif names_many(source) or source.is_file():
        (root, files), made = _expand(source, leave_out), set()
    else:
        cause = "is no ordinary file" if source.exists() else "does not exist"
        raise UgacError(
            f"{source}: {cause}. Give an image, a folder, a quoted pattern or a .txt file of paths."
        )
    found = sort_out(files - made)
    if not found.images and holds_translations(source) and (source / IMAGES).is_dir():
        found = sort_out(_walk(source / IMAGES, leave_out))
    copied = {path for path in found.images if _SYNTHETIC.search(path.name)}
    if len(copied) < len(found.images) and not any(map(holds_translations, [root, root.parent])):
        found, made = (
            replace(found, images=[p for p in found.images if p not in copied]),
            made | copied,
        )
    found.skipped.update(dict.fromkeys(sorted(made), "result(s) of ugac translate"))
    if not found.images:
        verb = "matches" if _is_pattern(source) else "holds" if names_many(source) else "is"
        raise UgacError(
            f"{source}: {verb} no {FORMATS} image. {found.skipped_note() or 'Check the path.'}"
        )
    return replace(found, root=root)


def _is_pattern(path: Path) -> bool:
    return bool(_WILDCARD.search(str(path))) and not os.path.lexists(path)


def _is_list(path: Path) -> bool:
    return path.suffix.lower() in _LISTS and path.is_file()


def _entries(text_file: Path) -> list[Path]:
    """Return a list's paths, which start at its own folder or else at the current one."""
    try:
        text = decoded(text_file.read_bytes())
    except OSError as error:
        raise UgacError(f"{text_file}: {unreadable(error)}") from error
    entries, problems = [], []
    for number, line in enumerate(map(str.strip, text.splitlines()), 1):
        if line and not line.startswith("#"):
            given = os.path.expanduser(line)  # noqa: PTH111
            places = (Path(abspath(base / given)) for base in (text_file.parent, Path()))  # noqa: PTH100
            if found := next(filter(_names_any, places), None):
                entries.append(found)
            else:
                problems.append(f"{text_file}, line {number}: {line[:200]!r} does not exist.")
    if problems or not entries:
        cause = listing(problems) or f"{text_file}: is empty."
        raise UgacError(f"{cause} Give one image, folder or pattern on each line.")
    return entries


def _names_any(path: Path) -> bool:
    return bool(_expand(path, lambda _: False)[1]) if _is_pattern(path) else os.path.lexists(path)


def _expand(path: Path, leave_out: Callable[[Path], bool]) -> tuple[Path, set[Path]]:
    """Return the folder that a file, folder or pattern starts at, and all of its files."""
    if not _is_pattern(path):
        return (path, _walk(path, leave_out)) if path.is_dir() else (path.parent, {path})
    root = next(parent for parent in path.parents if not _is_pattern(parent))
    parts = path.relative_to(root).parts
    fixed = parts[: parts.index("**")] if "**" in parts else parts

    def is_off_path(folder: Path) -> bool:
        names = folder.relative_to(root).parts
        return leave_out(folder) or not all(map(fnmatch, names, fixed, strict=False))

    def matches(file: Path) -> bool:
        name = file.relative_to(root)
        return any(part.full_match(Path(*parts)) for part in (name, *name.parents[:-1]))

    return root, set(filter(matches, _walk(root, is_off_path) if root.is_dir() else ()))


def _walk(root: Path, leave_out: Callable[[Path], bool]) -> set[Path]:
    def refuse(error: OSError) -> None:
        raise UgacError(f"{error.filename}: cannot be listed ({error.strerror}). Check its access.")

    files: set[Path] = set()
    seen = {root.resolve()}
    for parent, folders, names in root.walk(on_error=refuse, follow_symlinks=True):
        wanted = []
        for child in sorted(parent / name for name in folders if not name.startswith(".")):
            unwanted = leave_out(child) or _is_result(child, root) or _holds_bids_copies(child)
            if not (unwanted or child.resolve() in seen):
                seen.add(child.resolve())
                wanted.append(child.name)
        folders[:] = wanted
        files.update(parent / name for name in names)
    return files


def _holds_bids_copies(folder: Path) -> bool:
    """Tell the folders in which a BIDS data set keeps other forms of its images."""
    named = folder.name in ("derivatives", "sourcedata")
    return named and folder.with_name("dataset_description.json").exists()


def _is_result(folder: Path, root: Path) -> bool:
    """Tell a folder below `root` that `translate` wrote."""
    is_output = folder.name in (IMAGES, SIGMA, *BOUNDS)
    return is_output and root in folder.parents and holds_translations(folder.parent)


def relative_name(image: Path, folder: Path) -> Path:
    """Return an image's path within a folder; a series that is the folder takes its name."""
    return image.relative_to(folder) if image != folder else Path(folder.resolve().name)
