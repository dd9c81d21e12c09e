"""Finding the pairs among two domains' files, and bringing a pair into its domains."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ugac.data.alignment import on_grid_of
from ugac.data.conversion import to_domain
from ugac.data.foreground import either_lacks_data
from ugac.data.image_stats import AllStats
from ugac.data.layout import Sources, match_keys, may_share_subject, partners
from ugac.data.normalization import Domain
from ugac.data.reading import LoadedImage
from ugac.data.subjects import find_subjects
from ugac.io.arrays import Array
from ugac.utils.errors import UgacError, about
from ugac.utils.progress import plural


@dataclass(frozen=True)
class Matching:
    pairs: dict[Path, Path]
    lone: tuple[list[Path], list[Path]]  # A's and B's files without a partner

    def __str__(self) -> str:
        rest = [
            f"{len(files)} of {name} (such as {files[0].name})"
            for name, files in zip("AB", self.lone, strict=True)
            if files
        ]
        without = f"; without a partner: {' and '.join(rest)}" if rest else ""
        return plural(len(self.pairs), "pair") + without


def match_pairs(
    sources: Sources, all_stats: Sequence[AllStats], pattern: str | None = None
) -> Matching:
    """Match two domains' files by their paths, and the rest by a subject that has one of each."""
    a, b = all_stats
    pairs = {p: q for p, q in partners(*sources).items() if p in a and q in b}
    first, second = find_subjects(sources, all_stats, pattern)
    pairs = match_keys(first.of, second.of, pairs)
    scans = all(stats.grid for files in all_stats for stats in files.values())
    if len(a) == len(b) == 1 and scans and may_share_subject(*a, *b):
        pairs = dict(zip(a, b, strict=True))  # their headers will tell
    matched = set(pairs.values())
    lone = [p for p in a if p not in pairs], [q for q in b if q not in matched]
    return Matching({p: pairs[p] for p in a if p in pairs}, lone)


def scaled_pair(files: Sequence[LoadedImage], domains: Sequence[Domain]) -> tuple[Array, Array]:
    """Return a pair on one grid, in the networks' range; background where either has no data."""
    first, second = (file.image for file in files)
    assert first and second
    with about(files[1].path):
        moved = on_grid_of(second, first, labels=domains[1].scaling == "labels")
    no_data, scaled = either_lacks_data([first, moved]), []
    for file, own, placed, domain in zip(
        files, (first, second), (first, moved), domains, strict=True
    ):
        with about(file.path):
            # The gain is that of the whole scan, as it is in training and translation.
            convert = to_domain(
                own, domain.model_copy(update={"plane": None}), resample=False
            ).convert
            scaled.append(
                to_domain(replace(placed, no_data=no_data), domain, convert=convert).scaled
            )
    if scaled[0].shape[:3] != scaled[1].shape[:3]:
        raise UgacError(
            f"{files[0].path} and {files[1].path} differ in size at their domains' pixel sizes. "
            "Check the units in their headers."
        )
    return scaled[0], scaled[1]
