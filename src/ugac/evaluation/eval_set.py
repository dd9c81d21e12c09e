"""The held-out images that a model is scored on, and which of them are aligned pairs."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from ugac.data.dataset import LoadedImage, read_all
from ugac.data.fingerprints import among, fingerprints
from ugac.data.foreground import is_blank
from ugac.data.layout import Sources, partners
from ugac.data.normalization import Domain
from ugac.data.sampling import ImageSlices
from ugac.evaluation.metrics import look_unrelated
from ugac.io.arrays import Array, Cache, Pixels, slab, spread, whole
from ugac.io.files import relative_name
from ugac.utils.errors import UgacError, listing
from ugac.utils.progress import Display

_MAX_PIXELS = 2**26
_SLICES_OF_A_VOLUME = 16
_CONTEXT = 5  # a slice's neighbours vote on it, and read their own neighbours
_BLANK_SHARE = 0.05  # of the contrast of the domain's fuller images


class SliceId(NamedTuple):
    file: Path
    z: int | None = None  # None for a picture

    def __str__(self) -> str:
        return self.file.as_posix() if self.z is None else f"{self.file.as_posix()}#{self.z}"

    def within(self, folder: Path) -> SliceId:
        return SliceId(relative_name(self.file, folder), self.z)

    @property
    def name(self) -> str:
        return str(self.within(self.file.parent))


Images = dict[SliceId, Pixels]  # each S×H×W×C
Pairs = dict[SliceId, SliceId]


@dataclass(frozen=True)
class EvalImages:
    """One domain's slices. Indexing hands one out as H×W×C, in the networks' range."""

    domain: Domain
    images: list[Pixels]  # each S×H×W×C: a picture alone, or a slice among its neighbours
    ids: list[SliceId]  # with relative paths

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, index: int) -> Pixels:
        return self.slab(index, 1)[0]

    @cached_property
    def names(self) -> list[str]:
        return list(map(str, self.ids))

    def slab(self, index: int, context: int) -> Pixels:
        """Return a slice with so many around it, itself included."""
        image = self.images[index]
        return self.domain.scale(slab(image, len(image) // 2, context))

    def files(self) -> dict[str, list[int]]:
        """Return the indices of each file's slices."""
        files = defaultdict(list)
        for index, slice_id in enumerate(self.ids):
            files[slice_id.file.as_posix()].append(index)
        return files

    def subset(self, indices: Sequence[int]) -> EvalImages:
        images, ids = [self.images[i] for i in indices], [self.ids[i] for i in indices]
        return EvalImages(self.domain, images, ids)


@dataclass(frozen=True)
class EvalSet:
    """Inputs, and real images of the target domain. The first `pairs` of each are aligned."""

    inputs: EvalImages
    targets: EvalImages
    whole: tuple[EvalImages, EvalImages]  # both, before any were set aside
    pairs: int
    notes: list[str] = field(default_factory=list)  # how the files were understood
    problems: list[str] = field(default_factory=list)  # files that had to be left out
    patients: dict[str, str | None] = field(default_factory=dict)  # of the inputs' files, in DICOM

    @classmethod
    def read(
        cls,
        sources: Sources,
        domains: tuple[Domain, Domain],
        display: Display,
        paired: bool | None = None,
    ) -> Self:
        """Read inputs and targets. `paired` overrules the test of whether namesakes are pairs."""
        files, problems = read_all(sources, Cache(), display)
        a, b = (_in_domain(*side, problems) for side in zip(files, domains, strict=True))
        if not a or not b:
            raise UgacError(listing(problems))
        named = {} if paired is False else partners(*sources)
        named = {p: q for p, q in named.items() if p in a and q in b}
        apart = [p for p, q in named.items() if not files[0][p].stats.overlays(files[1][q].stats)]
        named = {p: q for p, q in named.items() if paired or p not in apart}
        run = max(len(_chosen_slices(part)) for part in a.values())
        pairing = _Pairing(*_sliced(a, b, named), paired, run)
        if paired and not pairing.pairs:
            raise UgacError(
                f"{sources[0].folder} and {sources[1].folder} hold no two images of one name and "
                "size. Rename the pairs, or leave out --paired."
            )
        sides = []
        for source, domain, images, leading in zip(
            sources,
            domains,
            (pairing.first, pairing.second),
            (pairing.pairs, pairing.pairs.values()),
            strict=True,
        ):
            order = list(dict.fromkeys([*leading, *images]))
            ids = [key.within(source.folder) for key in order]
            sides.append(EvalImages(domain, [images[key] for key in order], ids))
        notes = pairing.notes + [source.note for source in sources if source.note]
        if apart and not paired:
            notes.append(
                f"{len(apart)} scan(s), such as {apart[0].name}, do not overlay their namesakes."
            )
        problems = list(dict.fromkeys(problems + pairing.problems))
        patients = {
            relative_name(path, sources[0].folder).as_posix(): file.stats.subject
            for path, file in files[0].items()
        }
        both = sides[0], sides[1]
        return cls(*both, both, len(pairing.pairs), notes, problems, patients)

    def truth(self, index: int) -> Pixels | None:
        return self.targets[index] if index < self.pairs else None

    def swapped(self) -> Self:
        return replace(self, inputs=self.targets, targets=self.inputs, whole=self.whole[::-1])

    def exchanged(self) -> Self:
        """Return the set as if each folder had been given as the other domain."""
        inputs = replace(self.targets, domain=self.inputs.domain)
        targets = replace(self.inputs, domain=self.targets.domain)
        return replace(self, inputs=inputs, targets=targets, whole=(inputs, targets))

    def thinned(self, limit: int | None) -> Self:
        """Keep at most so many inputs, spread evenly."""
        total = max(len(self.inputs), len(self.targets))
        if limit is None or limit >= total:
            return self
        pool = max(self.pairs or min(len(self.inputs), len(self.targets)), limit)
        kept = set(spread(pool, limit).tolist())
        return self.where([index in kept for index in range(total)])

    def where(self, wanted: Sequence[bool]) -> Self:
        """Keep the inputs and targets of the wanted indices; `wanted` covers the longer side."""
        inputs, targets = (
            side.subset([i for i in range(len(side)) if wanted[i]])
            for side in (self.inputs, self.targets)
        )
        return replace(self, inputs=inputs, targets=targets, pairs=sum(wanted[: self.pairs]))


def _in_domain(
    files: Mapping[Path, LoadedImage], domain: Domain, problems: list[str]
) -> dict[Path, ImageSlices]:
    parts = {}
    for path, file in files.items():
        try:
            if math.prod(file.stats.shape[1:3]) > _MAX_PIXELS:
                raise UgacError(
                    f"{path}: is past the limit of {_MAX_PIXELS:,} pixels for scoring. Crop it."
                )
            parts[path] = ImageSlices(file.in_domain(domain), file.stats.filled)
        except UgacError as error:
            problems.append(str(error))
    return parts


def _chosen_slices(part: ImageSlices) -> Pixels:
    return part.slices[spread(len(part.slices), _SLICES_OF_A_VOLUME)]


def _sliced(
    a: Mapping[Path, ImageSlices], b: Mapping[Path, ImageSlices], named: Mapping[Path, Path]
) -> tuple[Images, Images, Pairs]:
    """Turn each volume into a few of its slices, and its partner into the same ones."""

    def cut(path: Path, image: Array, chosen: Pixels) -> Images:
        if image.shape[0] == 1:
            return {SliceId(path): whole(image)}
        return {SliceId(path, z): slab(image, z, _CONTEXT).copy() for z in chosen.tolist()}

    first: Images = {}
    second: Images = {}
    pairs: Pairs = {}
    aligned = {p: q for p, q in named.items() if a[p].image.shape[0] == b[q].image.shape[0]}
    for path, part in a.items():
        first |= (own := cut(path, part.image, _chosen_slices(part)))
        if path in aligned:
            second |= (truths := cut(aligned[path], b[aligned[path]].image, _chosen_slices(part)))
            pairs |= zip(own, truths, strict=True)
    for path in sorted(b.keys() - set(aligned.values())):
        second |= cut(path, b[path].image, _chosen_slices(b[path]))
    return first, second, pairs


class _Pairing:
    """Sorts both domains' images. `paired` overrules the test of whether namesakes are pairs."""

    def __init__(
        self,
        first: Images,
        second: Images,
        named: Pairs,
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
        if self.pairs and (lone := [key for key in self.first if key not in self.pairs]):
            self.notes.append(
                f"{len(lone)} input(s), such as {lone[0].name}, have no partner, and "
                "count only where no truth is needed."
            )

    def _without_blanks(self, first: Images, second: Images, named: Pairs) -> tuple[Images, Images]:
        """Leave out empty slices, on which a copy's boundless PSNR would outweigh all others."""
        blank_first, blank_second = (
            set(compress(side, are_blank(side.values()))) for side in (first, second)
        )
        both = {p: q for p, q in named.items() if p in blank_first and q in blank_second}
        gone_first = blank_first - named.keys() | both.keys()
        gone_second = blank_second - set(named.values()) | set(both.values())
        if gone := sorted([*gone_first, *gone_second], key=str):
            self.notes.append(f"{len(gone)} blank image(s), such as {gone[0].name}, are left out.")
        return (
            {key: image for key, image in first.items() if key not in gone_first},
            {key: image for key, image in second.items() if key not in gone_second},
        )

    def _doubt(self) -> str:
        first, second, pairs = self.first, self.second, self.pairs
        if not pairs:
            one, other = (next(iter(images)).name for images in (first, second))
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


def _middles(images: Images, keys: Iterable[SliceId]) -> list[Pixels]:
    return [images[key][len(images[key]) // 2] for key in keys]


def are_blank(images: Iterable[Pixels]) -> Pixels:
    return is_blank(np.array([float(x.max()) - float(x.min()) for x in images]), _BLANK_SHARE)


def fingerprints_of(side: EvalImages) -> Tensor:
    return torch.cat([fingerprints(image, np.array([len(image) // 2])) for image in side.images])


def seen_files(eval_set: EvalSet, known: Tensor | None) -> list[str]:
    """Name the files that are among the known: pictures, and volumes with most of their slices."""
    if known is None:
        return []
    seen = []
    for side in (eval_set.inputs, eval_set.targets):
        found = among(fingerprints_of(side), known)
        seen += [name for name, own in side.files().items() if found[own].mean() > 0.5]
    return list(dict.fromkeys(seen))
