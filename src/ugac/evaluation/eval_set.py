"""The held-out images that answers are scored on. Each stays whole, and on its own voxels."""

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import compress
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor

from ugac.data.alignment import misalignment, on_grid_of
from ugac.data.conversion import in_plane
from ugac.data.fingerprints import among, fingerprints
from ugac.data.foreground import content, is_blank
from ugac.data.image_stats import filled_slices
from ugac.data.layout import LABEL
from ugac.data.normalization import Domain
from ugac.data.reading import kept
from ugac.data.subjects import Subjects
from ugac.evaluation.held_out import Companions, HeldOut, Side, image_of
from ugac.evaluation.metrics import look_unrelated
from ugac.evaluation.series import by_volume, unfolded
from ugac.io.arrays import Array, Pixels, slab, spread
from ugac.io.image import Image
from ugac.utils.errors import UgacError, about, listing

_MAX_PIXELS = 2**26
SLICES_OF_A_VOLUME = 16
_BLANK_SHARE = 0.05  # of the contrast of the domain's fuller images
_COMPARED_PAIRS = 64


def some[Item](items: Sequence[Item], limit: int) -> list[Item]:
    """Return at most so many, spread evenly."""
    return [items[index] for index in spread(len(items), limit)]


@dataclass(frozen=True, eq=False)
class EvalImage:
    """A file in a domain's plane. Indexing hands out a slice as H×W×C, in the networks' range."""

    path: Path
    name: str
    subject: str
    image: Image
    domain: Domain
    scaled: Array

    @classmethod
    def of(cls, side: Side, path: Path, domain: Domain) -> Self:
        with about(path):
            image = by_volume(partial(in_plane, domain=domain), image_of(side.files[path]))
            if math.prod(image.pixels.shape[1:3]) > _MAX_PIXELS:
                raise UgacError(f"is past the limit of {_MAX_PIXELS:,} pixels to score. Crop it.")
            scaled = unfolded(image, domain).scaled
        return cls(path, side.name(path), side.subjects.of[path], image, domain, scaled)

    def in_domain(self, domain: Domain) -> EvalImage:
        if domain == self.domain:
            return self
        scaled = unfolded(self.image, domain).scaled
        return replace(self, domain=domain, scaled=scaled)

    def __getitem__(self, z: int) -> Pixels:
        return slab(self.scaled, z, 1)[0]

    def has_data(self, z: int) -> Pixels:
        return ~_marked([self.image.no_data], z, self.size)

    @property
    def depth(self) -> int:
        return self.scaled.shape[0]

    @property
    def size(self) -> tuple[int, ...]:
        return self.scaled.shape[1:3]

    @cached_property
    def chosen(self) -> list[int]:
        """Return the slices that stand for a volume."""
        return some(filled_slices(self.scaled).tolist(), SLICES_OF_A_VOLUME)

    def for_network(self) -> Array:
        """Return it at the domain's pixel size."""
        return unfolded(self.image, self.domain, resample=True).scaled

    @cached_property
    def network_size(self) -> tuple[int, ...]:
        return self.for_network().shape[1:3]

    @cached_property
    def fingerprints(self) -> Tensor:
        return fingerprints(self.for_network(), np.array(self.chosen))


def _marked(masks: Iterable[Array | None], z: int, size: tuple[int, ...]) -> Pixels:
    """Tell where any of the masks is not zero in a slice, of whichever volume of a series."""
    marked = np.zeros(size, bool)
    for mask in masks:
        if mask is not None:
            marked |= slab(mask, z % mask.shape[0], 1)[0].any(axis=2)
    return marked


@dataclass(frozen=True, eq=False)
class Case:
    """An input, and what belongs to it on its voxels."""

    input: EvalImage
    no_data: list[Array | None]
    mask: Array | None = None
    outputs: list[Array] = field(default_factory=list)  # of other tools, in the networks' range
    target: EvalImage | None = None  # its aligned partner, as that file is
    truths: Array | None = None

    def truth(self, z: int) -> Pixels:
        assert self.truths is not None
        return slab(self.truths, z, 1)[0]

    def counted(self, z: int) -> Pixels:
        """Tell where a slice is scored: where both sides hold data, within any mask."""
        has_data = ~_marked(self.no_data, z, self.input.size)
        return has_data if self.mask is None else has_data & _marked([self.mask], z, has_data.shape)

    def foreground(self, z: int) -> Pixels:
        """Tell where a pair's slice is scored and either side shows something, if anywhere."""
        assert self.target
        sides = (self.input[z], self.input.domain), (self.truth(z), self.target.domain)
        first, second = (content(image, domain.background_level) for image, domain in sides)
        shown = (first | second) & self.counted(z)
        return shown if shown.any() else self.counted(z)

    def filled_in(self, outputs: Pixels, z: int, truth: Pixels) -> Pixels:
        """Put the truth where there is no data, which a window around a pixel may reach."""
        missing = _marked(self.no_data, z, self.input.size)
        return np.where(missing[..., None], truth, outputs) if missing.any() else outputs

    @cached_property
    def scored(self) -> list[int]:
        return [z for z in range(self.input.depth) if self.counted(z).any()]

    @cached_property
    def chosen(self) -> list[int]:
        """Return the scored slices that stand for a volume."""
        filled = set(filled_slices(self.input.scaled).tolist())
        return some([z for z in self.scored if z in filled] or self.scored, SLICES_OF_A_VOLUME)

    @property
    def middle(self) -> int:
        return self.chosen[len(self.chosen) // 2]


@dataclass(frozen=True)
class EvalSet:
    files: HeldOut
    domains: tuple[Domain, Domain]  # of inputs and targets
    cases: list[Case]  # the pairs first
    targets: list[EvalImage]  # the real images of that domain; the pairs' first
    all_targets: list[EvalImage]  # before any were set aside
    notes: list[str]  # how the files were understood
    problems: list[str]  # files that had to be left out
    origin: str = ""  # which part of a data set they are, where the user did not say

    @classmethod
    def of(cls, files: HeldOut, domains: tuple[Domain, Domain], paired: bool | None = None) -> Self:
        """`paired` overrules the test of whether namesakes are pairs."""
        builder = _Builder(files, domains, paired)
        partners = [case.target for case in builder.cases if case.target]
        targets = list(dict.fromkeys([*partners, *builder.targets.values()]))
        cases = sorted(builder.cases, key=lambda case: case.target is None)
        return cls(files, domains, cases, targets, targets, builder.notes, builder.problems)

    @cached_property
    def pairs(self) -> list[Case]:
        return [case for case in self.cases if case.target]

    @cached_property
    def subjects(self) -> Subjects:
        """Return those of the pairs or, without any, of the inputs."""
        inputs = [case.input for case in self.pairs or self.cases]
        return replace(self.files.inputs.subjects, of={own.path: own.subject for own in inputs})

    @cached_property
    def misaligned(self) -> list[str]:
        """Return a sentence for each pair whose images plainly do not lie on each other."""
        return [
            f"{case.input.name} and its truth {fault}."
            for case in self.pairs
            if case.truths is not None and (fault := misalignment(case.input.scaled, case.truths))
        ]

    def swapped(self, domains: tuple[Domain, Domain] | None = None) -> EvalSet:
        """Return the set with its targets as inputs, in their own domain or in these."""
        files = replace(
            self.files,
            inputs=self.files.inputs.only({case.input.path for case in self.cases}),
            targets=self.files.targets.only({target.path for target in self.targets}),
        )
        return EvalSet.of(files.swapped(), domains or self.domains[::-1], bool(self.pairs))

    def thinned(self, limit: int | None) -> Self:
        """Keep at most so many inputs, spread evenly; pairs before others."""
        if limit is None:
            return self
        pairs = some(self.pairs, limit)
        others = some(self.cases[len(self.pairs) :], limit - len(pairs))
        return self.only({*pairs, *others}, some(self.lone_targets, limit - len(pairs)))

    @property
    def lone_targets(self) -> list[EvalImage]:
        return self.targets[len(self.pairs) :]

    def only(self, cases: Collection[Case], lone_targets: Sequence[EvalImage]) -> Self:
        kept = [case for case in self.cases if case in cases]
        partners = [case.target for case in kept if case.target]
        return replace(self, cases=kept, targets=[*partners, *lone_targets])

    def seen_files(self, known: Tensor | None) -> list[str]:
        """Name the files that are among the known: pictures, and volumes with most slices."""
        if known is None:
            return []
        # Where there are pairs, accuracy rests on them alone.
        targets = self.targets[: len(self.pairs)] or self.targets
        images = [*(case.input for case in self.pairs or self.cases), *targets]
        prints = [image.fingerprints for image in images]
        found = np.split(among(torch.cat(prints), known), np.cumsum(list(map(len, prints)))[:-1])
        seen = (image.name for image, own in zip(images, found, strict=True) if own.mean() > 0.5)
        return list(dict.fromkeys(seen))


def are_unrelated(pairs: Sequence[Case]) -> bool:
    compared = some(pairs, _COMPARED_PAIRS)
    return look_unrelated([(case.input[case.middle], case.truth(case.middle)) for case in compared])


def _names_its_subject(pair: Case) -> bool:
    """Tell a match by a label such as sub-01, or by DICOM's patient, from one of numbering."""
    assert pair.target
    patient = pair.input.image.subject
    return bool(LABEL.search(pair.input.name) or (patient and patient == pair.target.image.subject))


def blank_files(side: Side) -> set[Path]:
    contrasts = np.array([np.ptp(file.stats.extremes) for file in side.files.values()])
    return set(compress(side.files, is_blank(contrasts, _BLANK_SHARE)))


def _as_deep(array: Array, own: EvalImage) -> Array:
    """Return what lies on an input's voxels, provided that it has as many volumes."""
    if array.shape[0] != own.depth:
        found, wanted = (n // own.image.pixels.shape[0] for n in (array.shape[0], own.depth))
        raise UgacError(f"has {found} volume(s), but its input has {wanted}. Give both as many.")
    return array


class _Builder:
    """Brings the files into their domains, and each input's companions onto its voxels."""

    def __init__(self, files: HeldOut, domains: tuple[Domain, Domain], paired: bool | None) -> None:
        self._files, self._domains = files, domains
        self.notes = [
            side.source.note for side in (files.inputs, files.targets) if side.source.note
        ]
        self.notes += [
            f"{side.name(path)} {warning}"
            for side in (files.inputs, files.targets)
            for path, file in side.files.items()
            for warning in file.stats.warnings
        ]
        self.problems = list(files.problems)
        namesakes = {} if paired is False else files.namesakes
        inputs, self.targets = map(
            self._in_domain, self._without_blanks(namesakes), domains, strict=True
        )
        lone = [case for image in inputs.values() if (case := self._case(image))]
        if not lone or not self.targets:
            raise UgacError(listing(self.problems))

        pairs, unfit = {}, []
        for case in lone:
            if target := self.targets.get(namesakes.get(case.input.path, Path())):
                try:
                    pairs[case] = self._paired(case, target)
                except UgacError as error:
                    unfit.append(f"{target.path}: {error}")
        if paired and not pairs:
            raise UgacError(listing(unfit) or f"{self._no_namesakes()}. Name the pairs alike.")
        if paired is None and (doubt := self._doubt(list(pairs.values()), len(lone), unfit)):
            self.notes.append(doubt)
            pairs, unfit = {}, []
        self.problems += unfit
        self.cases = [pairs.get(case, case) for case in lone]
        if pairs and (others := [case.input.name for case in lone if case not in pairs]):
            self.notes.append(
                f"{len(others)} input(s), such as {others[0]}, have no partner, and are left out "
                "of the accuracy scores."
            )

    def _without_blanks(self, namesakes: dict[Path, Path]) -> tuple[Side, Side]:
        """Leave out empty images, on which a copy's boundless PSNR would outweigh all others."""
        inputs, targets = self._files.inputs, self._files.targets
        first, second = blank_files(inputs), blank_files(targets)
        first, second = (
            {path for path in first if path not in namesakes or namesakes[path] in second},
            second - {target for path, target in namesakes.items() if path not in first},
        )
        if gone := sorted([*first, *second]):
            self.notes.append(f"{len(gone)} blank image(s), such as {gone[0].name}, are left out.")
        return inputs.only(inputs.files.keys() - first), targets.only(targets.files.keys() - second)

    def _in_domain(self, side: Side, domain: Domain) -> dict[Path, EvalImage]:
        images = {}
        for path in side.files:
            try:
                images[path] = EvalImage.of(side, path, domain)
            except UgacError as error:
                self.problems.append(str(error))
        return images

    def _case(self, own: EvalImage) -> Case | None:
        masks, target = self._files.masks, self._domains[1]
        try:
            outputs = []
            for folder in self._files.outputs:
                path, image = self._companion(own, folder, labels=target.scaling == "labels")
                with about(path):
                    outputs.append(_as_deep(unfolded(image, target).scaled, own))
            mask = self._companion(own, masks, labels=True)[1] if masks else None
            no_data = [own.image.no_data, mask.no_data if mask else None]
            case = Case(own, no_data, mask.pixels if mask else None, outputs)
            if not case.scored:
                raise UgacError(f"{own.path}: holds no data within its mask. Remove it.")
        except UgacError as error:
            self.problems.append(str(error))
            return None
        return case

    def _companion(self, own: EvalImage, folder: Companions, *, labels: bool) -> tuple[Path, Image]:
        if not (file := folder.of.get(own.path)):
            raise UgacError(f"{own.path}: has no file in {folder.given}. Add one, or remove it.")
        with about(file.path):
            return file.path, self._onto(own, image_of(file), labels=labels)

    def _onto(self, own: EvalImage, image: Image, *, labels: bool) -> Image:
        """Bring an image onto an input's voxels. Memory cannot hold all of a study's copies."""

        def placed(volume: Image) -> Image:
            moved = on_grid_of(volume, own.image, labels=labels)
            return moved if moved.pixels is volume.pixels else kept(moved, self._files.cache)

        return by_volume(placed, image)

    def _paired(self, case: Case, target: EvalImage) -> Case:
        image = self._onto(case.input, target.image, labels=target.domain.scaling == "labels")
        truths = target.scaled
        if image.pixels is not target.image.pixels:
            truths = unfolded(image, target.domain, checked=False).scaled
        truths = _as_deep(truths, case.input)
        pair = replace(case, target=target, truths=truths, no_data=[*case.no_data, image.no_data])
        if not pair.scored:
            raise UgacError(
                "holds no data where its partner does. Register the two, or remove both."
            )
        return pair

    def _doubt(self, pairs: Sequence[Case], inputs: int, unfit: Sequence[str]) -> str:
        if not pairs:
            cause = f"The folders count as unpaired. {unfit[0]}" if unfit else None
            return cause or f"{self._no_namesakes()}, so the folders count as unpaired."
        few = 2 * len(pairs) < min(inputs, len(self.targets))
        if few and not all(map(_names_its_subject, pairs)):
            cause = f"Only {len(pairs)} of {inputs} inputs have a partner in name and size"
        elif are_unrelated(pairs):
            cause = "Images of the same name share no more edges than others do"
        else:
            return ""
        return f"{cause}, so the folders count as unpaired. If they are pairs, pass --paired."

    def _no_namesakes(self) -> str:
        sides = self._files.inputs, self._files.targets
        one, other = (side.name(next(iter(side.files))) for side in sides)
        return f"No images match in name or subject (the first are {one} and {other})"
