"""Finding the images in a folder."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from ugac.errors import UgacError
from ugac.io import SUFFIXES
from ugac.io.summary import IMAGES, SIGMA, holds_translations


@dataclass(frozen=True)
class Listing:
    images: list[Path]  # sorted
    skipped: list[Path]  # visible files of other kinds

    def skipped_note(self) -> str:
        if not self.skipped:
            return ""
        return (
            f"Skipped {len(self.skipped)} file(s) that are not PNG, JPEG or TIFF, "
            f"such as {self.skipped[0]}."
        )


def find_images(folder: Path, leave_out: Callable[[Path], bool] = lambda _: False) -> Listing:
    """List a folder's images at any depth, through links, past hidden files and `leave_out`.

    Translations count only in `folder` itself, not in result folders below it; σ maps never do.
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
        outputs = {SIGMA} if Path(parent) == folder else {SIGMA, IMAGES}
        for name in sorted(set(folders) - outputs if holds_translations(Path(parent)) else folders):
            child = Path(parent, name)
            if not (name.startswith(".") or leave_out(child) or child.resolve() in seen):
                seen.add(child.resolve())
                wanted.append(name)
        folders[:] = wanted
        files += [Path(parent, name) for name in names if not name.startswith(".")]
    files.sort()
    found = Listing(
        [path for path in files if path.suffix.lower() in SUFFIXES],
        [path for path in files if path.suffix.lower() not in SUFFIXES],
    )
    if not found.images:
        others = f" (only others, such as {files[0].name})" if files else ""
        raise UgacError(f"{folder}: holds no PNG, JPEG or TIFF file{others}. Check the path.")
    return found
