"""The folder layouts that training accepts."""

from dataclasses import dataclass
from pathlib import Path

from ugac.errors import UgacError
from ugac.io.folders import find_images

_FOLDER_PAIRS = (("traina", "trainb"), ("train/a", "train/b"), ("a", "b"))
_NOT_FOR_TRAINING = ("val", "test", "pairs")


@dataclass(frozen=True)
class Source:
    """Where one domain's images are. `half` is 0 (left) or 1 (right) for side-by-side files."""

    folder: Path
    files: list[Path]
    half: int | None = None
    note: str = ""


def find_sources(first: Path, second: Path | None = None) -> tuple[Source, Source]:
    """Return the domains A and B of two folders, or of one data set's folder."""
    if second is not None:
        a, b = first.resolve(), second.resolve()
        if a.is_relative_to(b) or b.is_relative_to(a):
            raise UgacError(f"{first} and {second} overlap. Give one folder for each domain.")
        return _source(first), _source(second)
    if not first.is_dir():
        raise UgacError(f"{first}: is not a folder. Give a data set's folder, or two folders.")
    for names in _FOLDER_PAIRS:
        folder_a, folder_b = (_subfolder(first, name) for name in names)
        if folder_a and folder_b:
            return _source(folder_a, in_dataset=True), _source(folder_b, in_dataset=True)
    if train := _subfolder(first, "train"):
        both = _source(train, in_dataset=True)
        return Source(train, both.files, 0, both.note), Source(train, both.files, 1)
    raise UgacError(
        f"{first}: holds neither trainA/ and trainB/, nor A/ and B/, nor side-by-side images "
        "in train/. Arrange it so, or give the two domains' folders."
    )


def pair_files(first: Path, second: Path) -> tuple[Source, Source]:
    """Match two folders' images by relative path, ignoring the extension."""
    sides = []
    for folder in (first, second):
        named: dict[Path, Path] = {}
        for path in find_images(folder).images:
            twin = named.setdefault(path.relative_to(folder).with_suffix(""), path)
            if twin != path:
                raise UgacError(f"{twin} and {path} have the same name. Keep one of them.")
        sides.append(named)
    a, b = sides
    if lone := sorted(a.keys() ^ b.keys()):
        path, other = (a[lone[0]], second) if lone[0] in a else (b[lone[0]], first)
        raise UgacError(f"{path}: has no partner of the same name in {other}. Add or remove it.")
    return Source(first, list(a.values())), Source(second, [b[name] for name in a])


def _source(folder: Path, in_dataset: bool = False) -> Source:
    def held_back(child: Path) -> bool:
        # pix2pix keeps its splits inside the domains: A/train, A/val.
        is_split = child.name.lower().startswith(_NOT_FOR_TRAINING)
        return in_dataset and child.parent == folder and is_split

    found = find_images(folder, held_back)
    return Source(folder, found.images, note=found.skipped_note())


def _subfolder(folder: Path, relative: str) -> Path | None:
    """Find a lower-case relative path below `folder`, whatever its case on disk."""
    for name in relative.split("/"):
        matches = [p for p in sorted(folder.iterdir()) if p.name.lower() == name and p.is_dir()]
        if not matches:
            return None
        folder = matches[0]
    return folder
