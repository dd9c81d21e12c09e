"""The images of both domains, read and checked, and the windows that training draws of them."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from statistics import median
from typing import Self

import numpy as np

from ugac.data.alignment import misalignment
from ugac.data.channels import Channels
from ugac.data.conversion import to_domain
from ugac.data.fitting import ReadSettings, fit_domains
from ugac.data.foreground import content, well_filled
from ugac.data.framing import Framing
from ugac.data.image_stats import AllStats, filled_slices
from ugac.data.label_maps import MIN_CLASSES, label_colours
from ugac.data.layout import Sources
from ugac.data.normalization import Domain, Scaling
from ugac.data.pairs import match_pairs, scaled_pair
from ugac.data.reading import LoadedImage, read_all
from ugac.data.sampling import EMPTY_SHARE, MIN_CROP, CropSampler, ImageSlices
from ugac.data.splits import Split, split_pictures, split_slab, split_subjects
from ugac.data.subjects import EACH_FILE, Subjects, find_subjects, some_of
from ugac.io.arrays import Array, Cache, Pixels, in_file_order, spread
from ugac.utils.errors import UgacError, listing
from ugac.utils.progress import Display, plural

_MIN_FILLING = 0.1  # of a picture that is not empty, beside the usual
_PALETTE_WINDOWS = 128
_PALETTE_SIDE = 256

Palette = tuple[tuple[int, ...], ...]


@dataclass(frozen=True)
class DomainImages:
    """One domain's images, in its channels and units."""

    domain: Domain
    parts: list[ImageSlices]
    subjects: Subjects
    slice_gap_mm: float | None = None
    stats: AllStats = field(default_factory=dict)

    @property
    def images(self) -> list[Array]:
        return [part.image for part in self.parts]

    @cached_property
    def _surplus(self) -> set[int]:
        """Identify empty pictures, such as tiles of glass, beyond a small share of all."""
        domain = self.domain
        if domain.volumes or not domain.background:
            return set()
        kept = (domain.scale(stats.some_pixels) for stats in self.stats.values())
        level = domain.background_level
        full = well_filled(
            np.array([content(pixels, level).mean() for pixels in kept]), _MIN_FILLING
        )
        if full is None:
            return set()
        empty = np.flatnonzero(~full)
        spared = empty[spread(len(empty), round(EMPTY_SHARE * full.sum()))]
        return {id(self.parts[index].image) for index in np.setdiff1d(empty, spared)}

    def worth_drawing(self, parts: Sequence[ImageSlices]) -> list[ImageSlices]:
        """Return some of its parts without the surplus of empty ones, unless that is all."""
        return [part for part in parts if id(part.image) not in self._surplus] or list(parts)

    def palette(self, chosen: Scaling | None) -> Palette | None:
        """Return the classes' pixels, if the images are label maps or are `chosen` to be."""
        domain = self.domain
        if domain.channels == 1:
            return tuple((value,) for value in domain.classes) if domain.classes else None
        if (domain.channels, domain.dtype) != (3, "uint8") or chosen not in (None, "labels"):
            return None
        side = min(_PALETTE_SIDE, max(max(image.shape[1:3]) for image in self.images))
        windows = CropSampler(self.parts, max(side, MIN_CROP)).spread(_PALETTE_WINDOWS)
        images = [each for part in windows for each in part.permute(0, 2, 3, 1).short().numpy()]
        return tuple(label_colours(images, checked=chosen is None) or ()) or None


@dataclass(frozen=True)
class Dataset:
    """Both domains, and true pairs of their images."""

    a: DomainImages
    b: DomainImages
    pairs: list[ImageSlices]  # A's and B's channels stacked, and already scaled
    settings: ReadSettings = field(default_factory=ReadSettings)
    paired_files: Sequence[tuple[Path, Path]] = ()  # of each of `pairs`
    notes: Sequence[str] = ()  # on the pairs that were found

    @classmethod
    def read(
        cls,
        sources: Sources,
        pairs: Sources | None,
        display: Display,
        settings: ReadSettings = ReadSettings(),  # noqa: B008
        domains: tuple[Domain, Domain] | None = None,
    ) -> Self:
        """Read the files into domains that are fitted to them, or into those of a model."""
        cache = Cache()
        (a, b, *paired), problems = read_all([*sources, *(pairs or ())], cache, display)
        if problems:
            raise UgacError(listing(problems))
        all_stats = _stats_of([a, b])
        domains = domains or fit_domains(sources, all_stats, settings)
        read = {path: file for files in (a, b, *paired) for path, file in files.items()}
        if odd := [f"{path}: {text}" for path, f in read.items() for text in f.stats.warnings]:
            display.warn(listing(odd))
        subjects = find_subjects(sources, all_stats, settings.subject)
        first, second = (
            _collect(*side, cache) for side in zip((a, b), domains, subjects, strict=True)
        )
        if not pairs:
            scans = all(stats.grid for files in all_stats for stats in files.values())
            return cls(first, second, [], settings, (), _who_has_both(sources, subjects, scans))
        matching = match_pairs(pairs, _stats_of(paired), settings.subject)
        if not matching.pairs:
            raise UgacError(
                f"{pairs[0]} and {pairs[1]} share no file name and no subject. Name the pairs "
                "alike, or give --subject a pattern that finds what their paths share."
            )
        stacked = {
            (p, q): _stack_pair((paired[0][p], paired[1][q]), domains, cache)
            for p, q in matching.pairs.items()
        }
        sound = {files: pair for files, pair in stacked.items() if not isinstance(pair, str)}
        if unsound := [pair for pair in stacked.values() if isinstance(pair, str)]:
            if not sound:
                raise UgacError(listing(unsound))
            display.warn(f"These pairs are left out:\n{listing(unsound)}")
        return cls(first, second, [*sound.values()], settings, [*sound], [f"Found {matching}."])

    def palettes(self) -> tuple[Palette | None, Palette | None]:
        """Return A's and B's palette, where one is label maps and the other is photos."""
        domains = self.a.domain, self.b.domain
        if any(domain.volumes or domain.channels not in (1, 3) for domain in domains):
            return None, None
        a, b = self.a.palette(self.settings.scaling_a), self.b.palette(self.settings.scaling_b)
        return (None, None) if (a and b) or len(a or b or ()) < MIN_CLASSES else (a, b)

    def with_palettes(self, palettes: Sequence[Palette | None]) -> Self:
        a, b = (
            replace(side, domain=side.domain.model_copy(update={"palette": palette}))
            for side, palette in zip((self.a, self.b), palettes, strict=True)
        )
        return replace(self, a=a, b=b)

    def splits(self, held_out_share: float) -> tuple[Split, Split]:
        a, b = self.a, self.b
        return self._split(a, b, held_out_share), self._split(b, a, held_out_share)

    def _split(self, side: DomainImages, other: DomainImages, share: float) -> Split:
        subjects = [*side.subjects.of.values()], [*other.subjects.of.values()]
        if side.domain.volumes:
            whole = split_subjects(side.parts, *subjects, share)
            return whole or split_slab(side.parts, *subjects, share)
        whole = split_subjects(side.parts, *subjects, share) if self.settings.subject else None
        return whole or split_pictures(side.parts, share)

    def training_pairs(self, held_out_share: float) -> list[ImageSlices]:
        """Return the pairs, less what is held out of their files; but all, if that leaves none."""
        splits = self.splits(held_out_share)
        files = [[path.resolve() for path in side.subjects.of] for side in (self.a, self.b)]
        held = {own[i] for own, split in zip(files, splits, strict=True) for i in split.held_whole}
        rests = {files[0][i]: splits[0].training[i].slices for i in splits[0].held_slabs}
        kept = [
            ImageSlices(image, np.intersect1d(filled, rests.get(p.resolve(), filled)))
            for (image, filled), (p, q) in zip(self.pairs, self.paired_files, strict=False)
            if held.isdisjoint({p.resolve(), q.resolve()})
        ]
        return [pair for pair in kept if len(pair.slices)] or self.pairs

    @cached_property
    def framing(self) -> Framing:
        return Framing.of([(s.worth_drawing(s.parts), s.domain.scale) for s in (self.a, self.b)])

    def samplers(
        self, held_out_share: float, slices: int, side: int, centred: bool = False
    ) -> dict[str, CropSampler]:
        """Return samplers of windows by name: `a` and `b` to train on, any `pairs`, and
        `held_out_a` and `held_out_b`, which are training images where none can be spared."""
        found = {}
        for name, own, split in zip(
            "ab", (self.a, self.b), self.splits(held_out_share), strict=True
        ):
            for key, parts in (name, split.training), (f"held_out_{name}", split.held_out):
                drawn = own.worth_drawing(parts or split.training)
                found[key] = CropSampler(
                    drawn, side, own.domain.scale, slices, centred, self._background(own)
                )
        if self.pairs:
            pairs, background = (
                self.training_pairs(held_out_share),
                self._background(self.a, self.b),
            )
            found["pairs"] = CropSampler(pairs, side, np.asarray, slices, centred, background)
        return found

    def _background(self, *sides: DomainImages) -> Pixels | None:
        """Return the level that windows are to avoid. Objects and labels keep their frames."""
        if self.framing.objects or any(side.domain.holds_labels for side in sides):
            return None
        return np.concatenate([side.domain.background_level for side in sides])

    def views(
        self, held_out_share: float, slices: int, min_side: int = 0
    ) -> dict[str, CropSampler]:
        """Return such samplers of whole views."""
        framing = self.framing
        return self.samplers(held_out_share, slices, max(framing.side, min_side), framing.objects)

    def digest(self) -> str:
        """Identify the pixels and their order, wherever the files are."""
        digest = hashlib.sha256()
        for images in (self.a.images, self.b.images, [part.image for part in self.pairs]):
            kinds = [(*image.shape[image.shape[0] == 1 :], image.dtype.name) for image in images]
            digest.update(str(kinds).encode())
            for image in images:
                for band in in_file_order(image):
                    digest.update(np.ascontiguousarray(band).data)
        return digest.hexdigest()


def _stats_of(sides: Sequence[Mapping[Path, LoadedImage]]) -> list[AllStats]:
    return [{path: file.stats for path, file in files.items()} for files in sides]


def _who_has_both(sources: Sources, subjects: Sequence[Subjects], scans: bool) -> list[str]:
    """Point out the subjects of both domains. Pictures that are merely numbered alike are none."""
    first, second = subjects
    flat = all(path.parent == sources[0].folder for path in first.of)
    if sources[0].half is not None or (first.rule == EACH_FILE and flat and not scans):
        return []
    if not (both := sorted(set(first.of.values()) & set(second.of.values()))):
        return []
    return [
        f"Both domains hold {plural(len(both), 'subject')} ({some_of(both)}). Where their images "
        f"are aligned, --pairs '{sources[0]}' '{sources[1]}' trains on them as true pairs."
    ]


def _collect(
    files: Mapping[Path, LoadedImage], domain: Domain, subjects: Subjects, cache: Cache
) -> DomainImages:
    parts, gaps, problems = [], [], []
    for file in files.values():
        assert file.image
        try:
            own = to_domain(file.image, domain)
        except UgacError as error:
            problems.append(f"{file.path}: {error}")
            continue
        copied = own.axes or own.pixels.shape[1:3] != own.size  # and so it needs a place
        pixels = cache.keep(own.pixels) if copied else own.pixels
        parts.append(ImageSlices(pixels, filled_slices(pixels) if own.axes else file.stats.filled))
        if grid := own.axes.grid if own.axes else file.stats.grid:
            gaps.append(grid.spacing_mm[0])
    if problems:
        raise UgacError(listing(problems))
    return DomainImages(
        domain, parts, subjects, median(gaps) if gaps else None, *_stats_of([files])
    )


def _stack_pair(
    files: tuple[LoadedImage, LoadedImage], domains: tuple[Domain, Domain], cache: Cache
) -> ImageSlices | str:
    """Return a pair with its channels stacked, or else why it is none."""
    try:
        a, b = scaled_pair(files, domains)
    except UgacError as error:
        return str(error)
    if apart := misalignment(a, b):
        return f"{files[0].path} and {files[1].path} {apart}. Register them."
    both = cache.keep(Channels([a, b]))
    first, second = (file.stats for file in files)
    as_read = first.grid == second.grid and (
        not first.grid or domains[0].plane in (None, first.grid.plane)
    )
    return ImageSlices(both, first.filled if as_read else filled_slices(a))
