"""Which held-out files count, and which of them are aligned pairs."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TypeVar

import numpy as np

from ugac.evaluation.slicing import Images, case_name
from ugac.image import Pixels
from ugac.metrics.alignment import look_unrelated

_BLANK_SHARE = 0.05  # of the contrast of the domain's fuller images

Key = TypeVar("Key")


class Pairing:
    """Sorts both domains' images. `paired` overrules the test of whether namesakes are pairs."""

    def __init__(
        self,
        first: Images,
        second: Images,
        named: Mapping[Path, Path],
        paired: bool | None,
        run: int,
    ) -> None:
        """`named` matches namesakes, and `run` is how many slices in a row come from one volume."""
        self.notes: list[str] = []
        self.problems: list[str] = []
        self._run = run
        self.first, self.second = self._without_blanks(first, second, named)
        named = {p: q for p, q in named.items() if p in self.first}
        self.pairs = {p: q for p, q in named.items() if first[p].shape[:3] == second[q].shape[:3]}

        if paired is None and (doubt := self._doubt()):
            self.notes.append(doubt)
            self.pairs = {}
            return
        self.problems = [
            f"{p} and {q} differ in size. Pairs must be aligned."
            for p, q in named.items()
            if p not in self.pairs
        ]
        if self.pairs and (lone := [path for path in self.first if path not in self.pairs]):
            self.notes.append(
                f"{len(lone)} input(s), such as {case_name(lone[0])}, have no partner, and "
                "count only where no truth is needed."
            )

    def _without_blanks(
        self, first: Images, second: Images, named: Mapping[Path, Path]
    ) -> tuple[Images, Images]:
        """Leave out empty slices, on which a copy's boundless PSNR would outweigh all others."""
        blank_first, blank_second = blank(first), blank(second)
        both = {p: q for p, q in named.items() if p in blank_first and q in blank_second}
        gone_first = blank_first - named.keys() | both.keys()
        gone_second = blank_second - set(named.values()) | set(both.values())
        if gone := sorted([*gone_first, *gone_second]):
            self.notes.append(
                f"{len(gone)} blank image(s), such as {case_name(gone[0])}, are left out."
            )
        return (
            {path: image for path, image in first.items() if path not in gone_first},
            {path: image for path, image in second.items() if path not in gone_second},
        )

    def _doubt(self) -> str:
        first, second, pairs = self.first, self.second, self.pairs
        if not pairs:
            one, other = (case_name(next(iter(images))) for images in (first, second))
            return (
                f"No images match in name and size (the first are {one} and {other}), so the "
                "folders count as unpaired."
            )
        if 2 * len(pairs) < min(len(first), len(second)):
            cause = f"Only {len(pairs)} images match in name and size"
        elif look_unrelated(_middles(first, pairs), _middles(second, pairs.values()), self._run):
            cause = "Images of the same name share no more edges than others do"
        else:
            return ""
        return f"{cause}, so the folders count as unpaired. If they are pairs, pass --paired."


def _middles(images: Images, paths: Iterable[Path]) -> list[Pixels]:
    return [images[path][len(images[path]) // 2] for path in paths]


def blank(images: Mapping[Key, Pixels]) -> set[Key]:
    spreads = {path: float(image.max()) - float(image.min()) for path, image in images.items()}
    least = _BLANK_SHARE * np.quantile(list(spreads.values()), 0.9)
    return {path for path, spread in spreads.items() if spread < least}
