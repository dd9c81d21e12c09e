"""Standing in for each volume with a few of its slices, under paths such as scan.nii/#12."""

from collections.abc import Mapping
from pathlib import Path

from ugac.arrays import Array, Pixels, slices, spread, whole
from ugac.data.sampling import Part
from ugac.io.folders import relative_name

Images = dict[Path, Pixels]  # each S×H×W×C

_SLICES_OF_A_VOLUME = 16
_REACH = 2  # a slice's neighbours vote on it, and read their own neighbours


def chosen_slices(part: Part) -> Pixels:
    return part.slices[spread(len(part.slices), _SLICES_OF_A_VOLUME)]


def sliced(
    a: Mapping[Path, Part], b: Mapping[Path, Part], named: Mapping[Path, Path]
) -> tuple[Images, Images, dict[Path, Path]]:
    """Turn each volume into a few named slices, and its partner into the same ones."""

    def cut(path: Path, image: Array, chosen: Pixels) -> Images:
        if image.shape[0] == 1:
            return {path: whole(image)}
        return {path / f"#{z}": slices(image, z - _REACH, z + _REACH + 1).copy() for z in chosen}

    first: Images = {}
    second: Images = {}
    pairs: dict[Path, Path] = {}
    aligned = {p: q for p, q in named.items() if a[p].image.shape[0] == b[q].image.shape[0]}
    for path, part in a.items():
        first |= (own := cut(path, part.image, chosen_slices(part)))
        if path in aligned:
            second |= (truths := cut(aligned[path], b[aligned[path]].image, chosen_slices(part)))
            pairs |= zip(own, truths, strict=True)
    for path in sorted(b.keys() - set(aligned.values())):
        second |= cut(path, b[path].image, chosen_slices(b[path]))
    return first, second, pairs


def case_name(path: Path, folder: Path | None = None) -> str:
    """Return a picture's or a slice's name: its path within `folder`, or else its file's alone."""
    is_slice = path.name.startswith("#") and not path.exists()
    file = path.parent if is_slice else path
    return relative_name(file, folder or file.parent).as_posix() + path.name * is_slice
